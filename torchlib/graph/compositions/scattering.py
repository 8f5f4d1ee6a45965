"""Scatters that reduce, where ONNX Runtime's kernels race, drop NaN or lack a dtype."""

import math
from typing import Any

import torch

from torchlib.graph import dtypes, opsets
from torchlib.graph.context import builder, op
from torchlib.graph.control import branch
from torchlib.graph.legalise import composition, native
from torchlib.graph.tensors import cast, full, iota, is_static, known, reshape, size_min
from torchlib.graph.value import Value

_LONG_ROW = 16
"""From here on, sorting the rows to add costs less than scattering their elements."""
_MANY_ELEMENTS = 1 << 14


def _exists(op_type: str, *inputs: Value, reduction: str) -> bool:
    return opsets.expressible(op_type, inputs, {"reduction": reduction}, builder().opset)


@composition("ScatterElements", distrust=dtypes.FLOATS | dtypes.BOOL)
def _scatter_elements(x: Value, index: Value, updates: Value, axis: int = 0, reduction: str = "none") -> Any:
    def scatter(x: Value, updates: Value, reduction: str) -> Value:
        return native("ScatterElements", x, index, updates, axis=axis, reduction=reduction)

    def with_nans(result: Value) -> Value:
        return op.Where(scatter(op.IsNaN(x), op.IsNaN(updates), "add"), math.nan, result)

    if not _exists("ScatterElements", x, index, updates, reduction=reduction):
        return None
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


@composition("ScatterND", distrust=dtypes.ALL)
def _scatter_nd(x: Value, indices: Value, updates: Value, reduction: str = "none") -> Value | None:
    """The kernel shares the updates among threads, which lose some of those that go to one place."""
    if not _exists("ScatterND", x, indices, updates, reduction=reduction):
        return None
    if reduction == "none":
        return native("ScatterND", x, indices, updates)
    depth = int(indices.size(-1))
    count, width = math.prod(indices.shape[:-1]), math.prod(x.shape[depth:])
    table, rows = reshape(x, [math.prod(x.shape[:depth]), width]), reshape(updates, [count, width])
    numbered = reshape(iota(table.size(0)), x.shape[:depth])
    slots = op.GatherND(numbered, reshape(indices, [count, depth]))
    is_small = known(width < _LONG_ROW) or (is_static(count, width) and count * width < _MANY_ELEMENTS)
    if reduction != "add" or not x.dtype.is_floating_point or is_small:
        return reshape(_scatter_rows(table, slots, rows, reduction), x.shape)
    wide = torch.promote_types(x.dtype, torch.float32)
    return cast(reshape(_add_rows(cast(table, wide), slots, cast(rows, wide)), x.shape), x.dtype)


def _scatter_rows(table: Value, slots: Value, rows: Value, reduction: str) -> Value:
    return op.ScatterElements(table, op.Expand(slots[:, None], rows.shape), rows, reduction=reduction)


def _add_rows(table: Value, slots: Value, rows: Value) -> Value:
    (size, width), count = table.shape, slots.size(0)
    loads = op.ScatterElements(
        full([size], 0, torch.int64), slots, full([count], 1, torch.int64), reduction="add"
    )

    def by_sorting() -> Value:
        """Lay out each slot's rows side by side and sum them. The few that find no room are scattered."""
        room = iota(size_min(op.ReduceMax(loads, keepdims=0), 3 * count / (2 * size) + 1))
        ordered, order = op.TopK(slots, [count], largest=0)
        starts = op.CumSum(loads, 0, exclusive=1)
        layout = op.Where(room < loads[:, None], starts[:, None] + room, count)
        padded = op.Concat(rows, full([1, width], 0, rows.dtype), axis=0)
        sums = op.ReduceSum(
            op.Gather(padded, op.Gather(op.Concat(order, [count], axis=0), layout)), [1], keepdims=0
        )
        late = op.Compress(order, iota(count) - op.GatherElements(starts, ordered) >= room.size(0), axis=0)
        return _scatter_rows(table + sums, op.Gather(slots, late), op.Gather(rows, late), "add")

    def directly() -> Value:
        return native("ScatterND", table, slots[:, None], rows, reduction="add")

    return branch(op.NonZero(loads > 1).size(1) > 0, by_sorting, directly)
