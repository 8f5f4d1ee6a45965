"""Sums and maxima over windows of any shape, for what ONNX's pooling ops cannot say.

A table describes the windows along one axis. It has a row of positions for each window, with -1 for a
position that lies outside. Functions that take several tables apply them to the last axes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchlib.graph.context import op
from torchlib.graph.tensors import as_size, cast, const, iota, move_axis, reshape
from torchlib.graph.value import Value

OUTSIDE = -1
_NO_CLAIM = 1 - 2**31


def spans(start: Value, stop: Value, longest: Any) -> Value:
    """The table of the windows from `start` to before `stop`."""
    positions = start[:, None] + iota(longest)
    return op.Where(positions < stop[:, None], positions, OUTSIDE)


def window_count(length: Any, taps: Any, stride: int, dilation: int) -> Any:
    return as_size((length + (stride - 1 - dilation * (taps - 1))) // stride)


def sliding(size: Any, taps: int, stride: int, before: int, after: int, dilation: int = 1) -> Value:
    """The table of a window that slides over an axis with padding `before` and `after` it."""
    starts = iota(window_count(size + (before + after), taps, stride, dilation)) * stride - before
    positions = starts[:, None] + iota(taps) * dilation
    return op.Where((positions >= 0) & (positions < size), positions, OUTSIDE)


def is_plain_window(attributes: dict[str, Any]) -> bool:
    """Whether `tables_of` can describe a pooling op's window."""
    return not attributes.get("ceil_mode") and attributes.get("auto_pad", "NOTSET") == "NOTSET"


def tables_of(
    x: Value,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    **_: Any,
) -> list[Value]:
    """From the attributes of a pooling op."""
    count = len(kernel_shape)
    ones, pads = [1] * count, pads or [0] * 2 * count
    axes = zip(x.shape[2:], kernel_shape, strides or ones, pads, pads[count:], dilations or ones)
    return [sliding(*axis) for axis in axes]


def as_rows(x: Value, axis: int, transform: Callable[[Value], Value]) -> Value:
    """Apply `transform` with `axis` second to last: runtimes gather rows far faster than elements."""
    return move_axis(transform(move_axis(x, axis, -2)), -2, axis)


def take_rows(x: Value, table: Value, outside: Any = None) -> Value:
    """[..., rows, columns] to [..., windows, taps, columns]. Leading axes of `table` are those of `x`."""
    if outside is not None and (table.const is None or (table.const == OUTSIDE).any()):
        x = op.Pad(x, [0] * (2 * x.rank - 2) + [1, 0], outside)
    if table.rank == 2:
        return op.Gather(x, table, axis=-2)
    *planes, count, taps = table.shape
    index = reshape(table, [*planes, *[1] * (x.rank - table.rank), count * taps, 1])
    taken = op.GatherElements(x, op.Expand(index, [*x.shape[:-2], count * taps, x.size(-1)]), axis=-2)
    return reshape(taken, [*x.shape[:-2], count, taps, x.size(-1)])


def window_sums(x: Value, tables: Sequence[Value]) -> Value:
    for axis, table in enumerate(tables, -len(tables)):
        taps = take_rows(move_axis(x, axis, -2), table, 0)
        x = move_axis(op.ReduceSum(taps, [taps.rank - 2], keepdims=0), -2, axis)
    return x


def window_sizes(tables: Sequence[Value]) -> Value:
    """How many elements each window holds."""
    counts = [op.ReduceSum(cast(table >= 0, torch.int64), [1], keepdims=0) for table in tables]
    return math.prod(
        (count[(..., *[None] * at)] for at, count in enumerate(reversed(counts))), start=const(1)
    )


def window_maxima(x: Value, tables: Sequence[Value]) -> tuple[Value, Value]:
    """Each window's maximum and its flat position: that of the last NaN, or else of the first maximum."""
    sizes, is_float = x.shape[-len(tables) :], x.dtype.is_floating_point
    position = cast(reshape(iota(math.prod(sizes)), sizes), torch.int32)
    # Among the elements that no other exceeds, the one with the highest claim wins.
    claim = op.Where(op.IsNaN(x), position + 1, -position) if is_float else op.Expand(-position, x.shape)
    for axis, table in enumerate(tables, -len(tables)):
        taps = take_rows(move_axis(x, axis, -2), table, -math.inf if is_float else torch.iinfo(x.dtype).min)
        claims = take_rows(move_axis(claim, axis, -2), table, _NO_CLAIM)
        largest = op.ReduceMax(taps, [taps.rank - 2], keepdims=0)
        claims = op.Where(taps < largest[..., None, :], _NO_CLAIM, claims)
        x = move_axis(largest, -2, axis)
        claim = move_axis(op.ReduceMax(claims, [taps.rank - 2], keepdims=0), -2, axis)
    return x, cast(op.Where(claim > 0, claim - 1, -claim), torch.int64)
