"""Running sums, products and extremes."""

import math
from typing import Any

import torch

from torchlib.authoring import (
    ACCUMULATE,
    COMMON,
    TInexact,
    TNumber,
    TOrdered,
    Value,
    aten,
    branch,
    cast,
    dtypes,
    iota,
    known,
    move_axis,
    op,
    reshape,
    torch_op,
)
from torchlib.graph.scanning import Combine, lanes, scan, scan_in_order
from torchlib.ops.reductions.axes import at_least_1d, reduce
from torchlib.ops.reductions.norms import finite_peak

_SHORT_SUM = 256
"""Up to this length, a running sum in float32 stays within a few roundings of one in float64."""
_FEWEST_VECTOR_LANES = 4
_SMALLEST_FULL_PRECISION = 1e-290


def _as_accumulator(x: Value) -> Value:
    """PyTorch keeps a running float32 total in float64."""
    return cast(x, torch.promote_types(x.dtype, torch.float64)) if x.dtype not in dtypes.INTS else x


def _running_sum(x: Value, axis: int) -> Value:
    """CumSum is vectorised across the axes after its own, and ten times slower without any."""
    is_slow = axis == x.rank - 1 and x.dtype not in dtypes.INTS
    working = 0 if is_slow and not known(lanes(x, axis) < _FEWEST_VECTOR_LANES) else axis
    rows = move_axis(x, axis, working)
    sums = op.CumSum(rows if known(x.size(axis) <= _SHORT_SUM) else _as_accumulator(rows), working)
    return move_axis(cast(sums, x.dtype), working, axis)


@torch_op("aten::cumsum", trace_only=True, promote=ACCUMULATE)
def aten_cumsum(self: TNumber, dim: int) -> TNumber:
    return _running_sum(self, dim % self.rank) if self.rank else self


@torch_op("aten::cumprod", trace_only=True, promote=ACCUMULATE)
def aten_cumprod(self: TNumber, dim: int) -> TNumber:
    return cast(op.CumProd(_as_accumulator(self), dim % self.rank), self.dtype) if self.rank else self


@torch_op(("aten::logcumsumexp", "aten::_logcumsumexp"), trace_only=True, promote=COMMON)
def aten_logcumsumexp(self: TInexact, dim: int) -> TInexact:
    if not self.rank:
        return self
    x, axis = _as_accumulator(self), dim % self.rank
    if x.dtype.is_complex:  # the branch of each logarithm depends on the order
        return cast(scan_in_order(aten.logaddexp, -math.inf, x, axis), self.dtype)
    peak = finite_peak(x, [axis])
    sums = _running_sum(op.Exp(x - peak), axis)
    # One shift serves a whole row unless its first entries vanish beside the peak, or it is not finite.
    is_exact = reduce("ReduceMin", (sums > _SMALLEST_FULL_PRECISION) & (sums < math.inf))
    result = branch(is_exact, lambda: op.Log(sums) + peak, lambda: scan(aten.logaddexp, -math.inf, x, axis))
    return cast(result, self.dtype)


def positions(x: Value, axis: int) -> Value:
    """0, 1, 2, ... along `axis`, to broadcast against `x`."""
    return op.Unsqueeze(iota(x.size(axis)), list(range(1, x.rank - axis)))


def latest(flags: Value, axis: int) -> Value:
    """The position of the last flag that is set at or before each place, or 0."""
    # float64 holds any position, and has a vectorised Max where int64 has none.
    marked = cast(flags, torch.float64) * cast(positions(flags, axis), torch.float64)
    return cast(scan(op.Max, 0, marked, axis), torch.int64)


def _running_extreme(pick: Combine, worst: Any, self: Value, dim: int) -> tuple[Value, Value]:
    """Of equal values the last counts, and NaN beats every number."""
    x, axis = at_least_1d(self, dim)
    values = scan(pick, worst, x, axis)
    is_record = (x == values) | (x != x)
    return reshape(values, self.shape), reshape(latest(is_record, axis), self.shape)


def _bounds(dtype: torch.dtype) -> tuple[Any, Any]:
    if dtype in dtypes.INTS:
        return torch.iinfo(dtype).min, torch.iinfo(dtype).max
    return (False, True) if dtype == torch.bool else (-math.inf, math.inf)


@torch_op("aten::cummax", trace_only=True)
def aten_cummax(self: TOrdered, dim: int) -> tuple[TOrdered, Value]:
    return _running_extreme(op.Max, _bounds(self.dtype)[0], self, dim)


@torch_op("aten::cummin", trace_only=True)
def aten_cummin(self: TOrdered, dim: int) -> tuple[TOrdered, Value]:
    return _running_extreme(op.Min, _bounds(self.dtype)[1], self, dim)
