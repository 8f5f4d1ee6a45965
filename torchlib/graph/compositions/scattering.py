"""Scatters that reduce, where ONNX Runtime's kernels race, drop NaN or lack a dtype."""

import math
from typing import Any

import torch

from torchlib.graph import dtypes
from torchlib.graph.context import builder, op
from torchlib.graph.control import branch, loop
from torchlib.graph.legalise import composition, downgrade, native
from torchlib.graph.tensors import cast, full, iota, is_static, known, reshape, size_max, size_min
from torchlib.graph.value import Value

_LONG_ROW = 16
"""From here on, sorting the rows costs less than scattering their elements."""
_MANY_ELEMENTS = 1 << 14

_REDUCTIONS = {
    "add": (op.Add, op.ReduceSum, 0),
    "mul": (op.Mul, op.ReduceProd, 1),
    "max": (op.Max, op.ReduceMax, -math.inf),
    "min": (op.Min, op.ReduceMin, math.inf),
}
"""For two operands, along an axis, and the float that changes nothing."""


@composition("ScatterElements", distrust=dtypes.FLOATS | dtypes.BOOL)
def _scatter_elements(x: Value, index: Value, updates: Value, axis: int = 0, reduction: str = "none") -> Any:
    def scatter(x: Value, updates: Value, reduction: str) -> Value:
        return native("ScatterElements", x, index, updates, axis=axis, reduction=reduction)

    def with_nans(result: Value) -> Value:
        return op.Where(scatter(op.IsNaN(x), op.IsNaN(updates), "add"), math.nan, result)

    if x.dtype == torch.bool:  # adding is `or`, and multiplying is `and`
        return scatter(x, updates, {"max": "add", "min": "mul"}.get(reduction, reduction))
    if x.dtype in dtypes.HALVES and reduction != "none":
        wide = cast(x, torch.float32), index, cast(updates, torch.float32)
        return cast(op.ScatterElements(*wide, axis=axis, reduction=reduction), x.dtype)
    result = scatter(x, updates, reduction)
    if reduction not in ("max", "min"):
        return result
    may_hold_nan = op.IsNaN(op.ReduceSum(x, keepdims=0) + op.ReduceSum(updates, keepdims=0))
    return branch(may_hold_nan, lambda: with_nans(result), lambda: result)


@downgrade("ScatterElements")
def _in_rounds(x: Value, index: Value, updates: Value, reduction: str, axis: int = 0) -> Value:
    """Each round takes one of the updates that wait for a place, so that no write repeats."""
    combine = _REDUCTIONS[reduction][0]
    if x.dtype == torch.bool:
        combine = op.Or if reduction in ("add", "max") else op.And

    def one_round(_: Value, flat: Value, slots: Value, waiting: Value) -> list[Value]:
        turns = iota(slots.size(0))
        won = op.Gather(op.ScatterElements(full([x.numel], 0, torch.int64), slots, turns), slots) == turns
        places, values = op.Compress(slots, won), op.Compress(waiting, won)
        flat = op.ScatterElements(flat, places, combine(op.Gather(flat, places), values))
        return [flat, op.Compress(slots, ~won), op.Compress(waiting, ~won)]

    slots = op.GatherElements(reshape(iota(x.numel), x.shape), index, axis=axis)
    state = [reshape(y, [-1]) for y in (x, slots, updates)]
    return reshape(
        loop(None, one_round, state, proceed=lambda _, s, __: s.size(0) > 0, resizes=True)[0], x.shape
    )


@downgrade("ScatterND")
@composition("ScatterND", distrust=dtypes.ALL)
def _scatter_nd(x: Value, indices: Value, updates: Value, reduction: str = "none") -> Value:
    """The kernel shares the updates among threads, which lose some of those that go to one place."""
    if reduction == "none":
        return native("ScatterND", x, indices, updates)
    depth = int(indices.size(-1))
    count, width = math.prod(indices.shape[:-1]), math.prod(x.shape[depth:])
    table, rows = reshape(x, [math.prod(x.shape[:depth]), width]), reshape(updates, [count, width])
    numbered = reshape(iota(table.size(0)), x.shape[:depth])
    slots = op.GatherND(numbered, reshape(indices, [count, depth]))
    is_small = known(width < _LONG_ROW) or (is_static(count, width) and count * width < _MANY_ELEMENTS)
    if not x.dtype.is_floating_point or is_small or builder().opset < 16:
        return reshape(_scatter_rows(table, slots, rows, reduction), x.shape)
    wide = torch.promote_types(x.dtype, torch.float32)
    return cast(
        reshape(_reduce_rows(cast(table, wide), slots, cast(rows, wide), reduction), x.shape), x.dtype
    )


def _scatter_rows(table: Value, slots: Value, rows: Value, reduction: str) -> Value:
    return op.ScatterElements(table, op.Expand(slots[:, None], rows.shape), rows, reduction=reduction)


def _reduce_rows(table: Value, slots: Value, rows: Value, reduction: str) -> Value:
    combine, reduce, neutral = _REDUCTIONS[reduction]
    (size, width), count = table.shape, slots.size(0)
    loads = op.ScatterElements(
        full([size], 0, torch.int64), slots, full([count], 1, torch.int64), reduction="add"
    )

    def by_sorting() -> Value:
        """Lay out each slot's rows side by side and reduce them. The few that find no room are scattered."""
        room = iota(size_min(op.ReduceMax(loads, keepdims=0), 3 * count // size_max(2 * size, 1) + 1))
        ordered, order = op.TopK(slots, [count], largest=0)
        starts = op.CumSum(loads, 0, exclusive=1)
        layout = op.Where(room < loads[:, None], starts[:, None] + room, count)
        padded = op.Concat(rows, full([1, width], neutral, rows.dtype), axis=0)
        reduced = reduce(
            op.Gather(padded, op.Gather(op.Concat(order, [count], axis=0), layout)), [1], keepdims=0
        )
        late = op.Compress(order, iota(count) - op.GatherElements(starts, ordered) >= room.size(0), axis=0)
        return _scatter_rows(
            combine(table, reduced), op.Gather(slots, late), op.Gather(rows, late), reduction
        )

    def directly() -> Value:
        if reduction == "add":
            return native("ScatterND", table, slots[:, None], rows, reduction="add")
        return op.ScatterND(table, slots[:, None], combine(op.Gather(table, slots), rows))

    return branch(op.NonZero(loads > 1).size(1) > 0, by_sorting, directly)
