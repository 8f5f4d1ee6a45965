"""`squeeze` along a dynamic axis, where the rank of the result is not known until run time.

The trace keeps such an axis, and so must the ops that follow. An output can still lose it at the very end.
"""

from typing import Any

import torch

from torchlib.authoring import UnsupportedError, Value, from_pair, op, to_pair

_SQUEEZES = {
    getattr(packet, overload)
    for packet in (torch.ops.aten.squeeze, torch.ops.aten.squeeze_copy)
    for overload in ("default", "dim", "dims")
}


def doubtful_axes(node: torch.fx.Node) -> list[int]:
    """The axes of a squeeze's result that eager would drop if their size were 1."""
    if node.target not in _SQUEEZES:
        return []
    shape, dims = node.args[0].meta["val"].shape, (*node.args, node.kwargs.get("dim"))[1]
    named = range(len(shape)) if dims is None else [dims] if isinstance(dims, int) else dims
    is_named = [axis in named or axis - len(shape) in named for axis in range(len(shape))]
    fixed = [size if isinstance(size, int) else size.node.maybe_as_int() for size in shape]
    kept = [(size, asked) for size, asked in zip(fixed, is_named) if not (asked and size == 1)]
    return [axis for axis, (size, asked) in enumerate(kept) if asked and size is None]


def on_the_way_out(node: torch.fx.Node) -> list[torch.fx.Node] | None:
    """`node` and all that follows from it, if that is only elementwise functions of it and outputs."""
    followers = [node]
    for user in (user for user in node.users if user.op != "output"):
        is_unary = torch.Tag.pointwise in getattr(user.target, "tags", ()) and len(user.all_input_nodes) == 1
        if not is_unary or (further := on_the_way_out(user)) is None:
            return None
        followers += further
    return followers


def check_example(node: torch.fx.Node, axes: list[int]) -> None:
    if any(node.meta["val"].size(axis).node.hint == 1 for axis in axes):
        raise UnsupportedError(
            "it drops a dynamic axis that is 1 in the example, though the trace keeps it; "
            "make that axis static, or export from a larger example"
        )


def drop_ones(y: Any, axes: list[int]) -> Any:
    """Without those of `axes` that have size 1 at run time. It keeps the declared rank."""
    if not axes:
        return y
    if y.dtype.is_complex:
        return from_pair(drop_ones(to_pair(y), axes))
    shape = op.Shape(y)
    kept = (shape != 1) | [axis not in axes for axis in range(y.rank)]
    result: Value = op.Reshape(y, op.Compress(shape, kept), allowzero=1)
    result.dims = y.dims
    return result
