"""Running sums, products and extremes."""

import math
from collections.abc import Callable
from typing import Any

import torch

from torchlib.authoring import (
    ACCUMULATE,
    COMMON,
    Combine,
    TInexact,
    TNumber,
    TOrdered,
    Value,
    as_size,
    at_least,
    aten,
    branch,
    cast,
    dtypes,
    iota,
    known,
    lanes,
    move_axis,
    op,
    require,
    reshape,
    scan,
    scan_in_order,
    strict,
    torch_op,
)
from torchlib.ops.reductions.axes import at_least_1d, reduce
from torchlib.ops.reductions.norms import finite_peak

_FEW_ELEMENTS = 4096
_TILE = 8
"""How many rows to interleave: enough to fill a vector register, and few enough to transpose quickly."""


def _as_accumulator(x: Value) -> Value:
    """PyTorch keeps a running float32 total in float64."""
    return x if x.dtype in dtypes.INTS else at_least(x, torch.float64)


def _running_sum(x: Value, axis: int) -> Value:
    """CumSum is vectorised across the axes after its own, so rows along the last are interleaved."""
    if x.dtype in dtypes.INTS:
        return op.CumSum(x, axis)
    count, length = lanes(x, axis), x.size(axis)
    if axis < x.rank - 1 or any(map(known, (count < _TILE // 2, length < _TILE, x.numel < _FEW_ELEMENTS))):
        return strict("CumSum", x, axis)
    tile = as_size(op.Where(count % _TILE == 0, _TILE, count))
    return reshape(_running_sum(reshape(x, [count // tile, tile, length]).mT, 1).mT, x.shape)


@torch_op("aten::cumsum", trace_only=True, promote=ACCUMULATE)
def aten_cumsum(self: TNumber, dim: int) -> TNumber:
    return _running_sum(self, dim % self.rank) if self.rank else self


@torch_op("aten::cumprod", trace_only=True, promote=ACCUMULATE)
def aten_cumprod(self: TNumber, dim: int) -> TNumber:
    if not self.rank:
        return self
    rows = move_axis(self, dim, 0)  # before widening, since float64 transposes slowly
    return move_axis(cast(op.CumProd(_as_accumulator(rows), 0), self.dtype), 0, dim)


@torch_op(("aten::logcumsumexp", "aten::_logcumsumexp"), trace_only=True, promote=COMMON)
def aten_logcumsumexp(self: TInexact, dim: int) -> TInexact:
    if not self.rank:
        return self
    axis = dim % self.rank

    def scanned(how: Callable[..., Value]) -> Value:
        return cast(how(aten.logaddexp, -math.inf, _as_accumulator(self), axis), self.dtype)

    if self.dtype.is_complex:  # the branch of each logarithm depends on the order
        return scanned(scan_in_order)
    peak, limits = finite_peak(self, [axis]), torch.finfo(self.dtype)
    sums = _running_sum(op.Exp(self - peak), axis)
    # One shift serves a whole row unless its first entries vanish beside the peak, or it is not finite.
    is_exact = reduce("ReduceMin", (sums > limits.smallest_normal / limits.eps) & (sums < math.inf))
    return branch(is_exact, lambda: op.Log(sums) + peak, lambda: scanned(scan))


def positions(x: Value, axis: int) -> Value:
    """0, 1, 2, ... along `axis`, to broadcast against `x`."""
    return op.Unsqueeze(iota(x.size(axis)), list(range(1, x.rank - axis)))


def latest(flags: Value, axis: int) -> Value:
    """The position of the last flag that is set at or before each place, or 0."""
    require(flags.size(axis) < 2**31, "a scanned axis must have fewer than 2**31 entries")
    marked = cast(flags, torch.int32) * cast(positions(flags, axis), torch.int32)  # the faster Max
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
