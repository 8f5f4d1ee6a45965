"""Order statistics: the k-th value, medians, the mode and quantiles."""

import math
from typing import Any

import torch

from torchlib.authoring import (
    Size,
    TFloat,
    TOrdered,
    TReal,
    Value,
    aten,
    cast,
    dtypes,
    move_axis,
    op,
    require,
    reshape,
    size_max,
    torch_op,
)
from torchlib.ops.order.sorting import aten_sort, first_in_order, run_starts
from torchlib.ops.reductions.axes import at_least_1d, drop_axis, flatten, reduce, total
from torchlib.ops.reductions.scans import latest, positions


def _kth(x: Value, k: Any, axis: int) -> tuple[Value, Value]:
    """Entry `k - 1` of the stable order, without sorting."""
    smallest, indices = first_in_order(x, k, axis, largest=False, sorted=False)
    value = op.ReduceMax(smallest, [axis])
    is_last = (smallest == value) | (smallest != smallest)
    return value, op.ReduceMax(indices * cast(is_last, torch.int64), [axis])


def _dropped(results: tuple[Value, Value], source: Value, axis: int, keepdim: bool) -> tuple[Value, Value]:
    values, indices = (drop_axis(y, source, axis, keepdim) for y in results)
    return values, indices


def _sorted_at(x: Value, place: Value, axis: int) -> tuple[Value, Value]:
    values, indices = (op.GatherElements(y, place, axis=axis) for y in aten_sort(x, axis))
    return values, indices


def _count_numbers(x: Value, axis: int) -> Value:
    return total(cast(x == x, torch.int64), axis, keepdim=True)


@torch_op("aten::kthvalue", trace_only=True)
def aten_kthvalue(self: TReal, k: Size, dim: int = -1, keepdim: bool = False) -> tuple[TReal, Value]:
    x, axis = at_least_1d(self, dim)
    return _dropped(_kth(x, k, axis), self, axis, keepdim)


@torch_op("aten::median.dim", trace_only=True)
def aten_median_dim(self: TReal, dim: int, keepdim: bool = False) -> tuple[TReal, Value]:
    """The lower of two middle values, or else the first NaN."""
    x, axis = at_least_1d(self, dim)
    value, index = _kth(x, (x.size(axis) + 1) // 2, axis)
    if x.dtype in dtypes.FLOATS:
        is_nan = op.IsNaN(x)
        has_nan = op.ReduceMax(is_nan, [axis])
        value, index = (
            op.Where(has_nan, math.nan, value),
            op.Where(has_nan, op.ArgMax(is_nan, axis=axis), index),
        )
    return _dropped((value, index), self, axis, keepdim)


@torch_op("aten::nanmedian.dim", trace_only=True)
def aten_nanmedian_dim(self: TReal, dim: int, keepdim: bool = False) -> tuple[TReal, Value]:
    if self.dtype not in dtypes.FLOATS:
        return aten_median_dim(self, dim, keepdim)
    x, axis = at_least_1d(self, dim)
    count = _count_numbers(x, axis)
    middle = (op.Where(count == 0, x.size(axis), count) - 1) / 2
    return _dropped(_sorted_at(x, middle, axis), self, axis, keepdim)


def _median_of_all(x: Value) -> Value:
    """Of nothing it is NaN, which PyTorch casts to an integer dtype all the same."""
    nothing = torch.tensor(math.nan).to(x.dtype).item()
    return aten_median_dim(op.Pad(x, [0, size_max(1 - x.size(0), 0)], cast(nothing, x.dtype)), 0)[0]


@torch_op("aten::median", trace_only=True)
def aten_median(self: TReal) -> TReal:
    return _median_of_all(flatten(self))


@torch_op("aten::nanmedian", trace_only=True)
def aten_nanmedian(self: TReal) -> TReal:
    x = flatten(self)
    return _median_of_all(op.Compress(x, x == x, axis=0) if x.dtype in dtypes.FLOATS else x)


@torch_op("aten::mode", trace_only=True)
def aten_mode(self: TOrdered, dim: int = -1, keepdim: bool = False) -> tuple[TOrdered, Value]:
    """The smallest of the commonest values, at its last position."""
    x, axis = at_least_1d(self, dim)
    ordered, _ = aten_sort(x, axis)
    repeats = positions(x, axis) - latest(run_starts(ordered, axis), axis)
    return _dropped(_sorted_at(x, op.ArgMax(repeats, axis=axis), axis), self, axis, keepdim)


def _quantile(
    self: Value, q: Any, dim: int | None, keepdim: bool, interpolation: str, skips_nan: bool
) -> Value:
    q = cast(q, self.dtype)
    if q.const is None:
        require(reduce("ReduceMin", (q >= 0) & (q <= 1)), "quantile needs q between 0 and 1")
    x, axis = (flatten(self), 0) if dim is None else at_least_1d(self, dim)
    rows = move_axis(x, axis, -1)
    ordered, _ = aten_sort(rows)
    if skips_nan:
        ranks = op.Max(flatten(q) * cast(_count_numbers(rows, -1) - 1, q.dtype), 0)
    else:  # NaN sorts last, and makes every quantile NaN
        last = cast(rows.size(-1) - 1, q.dtype)
        ranks = op.Where(op.IsNaN(ordered[..., -1:]), last, flatten(q) * last)

    def at(rank: Value) -> Value:
        # Beyond 2**24, float32 may round a rank up past the end.
        return op.GatherElements(ordered, op.Min(cast(rank, torch.int64), rows.size(-1) - 1), axis=-1)

    below, above = op.Floor(ranks), op.Ceil(ranks)
    if interpolation == "linear":
        result = aten.lerp.Tensor(at(below), at(above), ranks - below)
    elif interpolation == "midpoint":
        result = aten.lerp.Scalar(at(below), at(above), 0.5)
    else:
        result = at({"lower": below, "higher": above, "nearest": op.Round(ranks)}[interpolation])
    shape = [1 if dim is None or at == axis else size for at, size in enumerate(self.shape)]
    return reshape(move_axis(result, -1, 0), [*q.shape, *(shape if keepdim else rows.shape[:-1])])


@torch_op(("aten::quantile", "aten::quantile.scalar"), trace_only=True)
def aten_quantile(
    self: TFloat, q: Value, dim: int | None = None, keepdim: bool = False, interpolation: str = "linear"
) -> TFloat:
    return _quantile(self, q, dim, keepdim, interpolation, skips_nan=False)


@torch_op(("aten::nanquantile", "aten::nanquantile.scalar"), trace_only=True)
def aten_nanquantile(
    self: TFloat, q: Value, dim: int | None = None, keepdim: bool = False, interpolation: str = "linear"
) -> TFloat:
    return _quantile(self, q, dim, keepdim, interpolation, skips_nan=True)
