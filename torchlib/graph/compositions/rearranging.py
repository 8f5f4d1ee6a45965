"""Padding, triangles and searches, where the opset or ONNX Runtime lacks them."""

from typing import Any

import torch

from torchlib.graph import dtypes, opsets
from torchlib.graph.context import builder, op
from torchlib.graph.control import branch
from torchlib.graph.legalise import composition, native
from torchlib.graph.tensors import cast, full, iota, known
from torchlib.graph.value import INT64_MAX, Value, entries


@composition("Pad", distrust=dtypes.ALL)
def _pad(x: Value, pads: Value, fill: Any = None, axes: Any = None, mode: str = "constant") -> Value | None:
    """ONNX Runtime cannot wrap an empty tensor."""
    exists = opsets.expressible("Pad", [x, pads, fill, axes], {}, builder().opset)
    if exists and mode != "wrap":
        return native("Pad", x, pads, fill, axes, mode=mode)
    listed = range(x.rank) if axes is None else entries(axes)
    if listed is None:
        return None
    before, after = [0] * x.rank, [0] * x.rank
    for at, axis in enumerate(listed):
        before[axis], after[axis] = pads[at], pads[at + len(listed)]  # type: ignore[call-overload]
    if mode != "wrap":
        return op.Pad(x, before + after, fill, mode=mode)
    if builder().opset < 19:
        return _wrap(x, before, after)
    shape = [size + first + last for size, first, last in zip(x.shape, before, after)]
    return branch(
        x.numel == 0, lambda: full(shape, 0, x.dtype), lambda: native("Pad", x, before + after, mode=mode)
    )


def _wrap(x: Value, before: list[Any], after: list[Any]) -> Value:
    for axis, (first, last) in enumerate(zip(before, after)):
        if not (known(first == 0) and known(last == 0)):
            tail = op.Slice(x, [x.size(axis) - first], [INT64_MAX], [axis])
            x = op.Concat(tail, x, op.Slice(x, [0], [last], [axis]), axis=axis)
    return x


@composition("Trilu")
def _trilu(x: Value, k: Value | int = 0, upper: int = 1) -> Value:
    diagonals = iota(x.size(-1)) - iota(x.size(-2))[:, None]
    return op.Where(diagonals >= k if upper else diagonals <= k, x, 0)


@composition("NonZero")
def _nonzero(x: Value) -> Value:
    return op.NonZero(cast(x, torch.bool))
