"""Random integers, coin flips, permutations and choices."""

import math

import torch

from torchlib.authoring import (
    Scalar,
    Size,
    Sizes,
    TFloat,
    TReal,
    Value,
    anywhere,
    aten,
    cast,
    dtypes,
    known,
    op,
    require,
    torch_op,
)
from torchlib.ops.random.continuous import computed_in
from torchlib.ops.random.streams import digits, exponential, uniform

_WIDEST_FLOAT32_SPAN = 1024
"""Rounding then moves no number's probability by more than about 1e-4 of itself."""
_RANDINT = tuple(f"aten::randint{o}" for o in ("", ".generator", ".low", ".low_generator"))
_RANDINT_LIKE = tuple(
    f"aten::randint_like{o}" for o in ("", ".generator", ".low_dtype", ".low_generator_dtype")
)


def _integers(shape: Sizes, low: Size, high: Size, dtype: torch.dtype) -> Value:
    """In [low, high). A span too wide for a float takes its remainder from 64 random bits."""
    span = high - low
    if known(span <= 2**32):
        unit = uniform(shape, torch.float32 if span <= _WIDEST_FLOAT32_SPAN else torch.float64)
        return cast(cast(unit * cast(span, unit.dtype), torch.int64) + low, dtype)
    words = cast(uniform([2, *shape], torch.float64) * 2.0**32, torch.int64)
    bits = cast((words[0] - 2**31) * 2**32 + words[1], torch.uint64)
    return cast(cast(bits % cast(span, torch.uint64), torch.int64) + low, dtype)


@torch_op(_RANDINT, trace_only=True)
def aten_randint(high: Size, size: Sizes, low: Size = 0, dtype: torch.dtype | None = None) -> Value:
    return _integers(size, low, high, dtype or torch.int64)


@torch_op(_RANDINT_LIKE, trace_only=True)
def aten_randint_like(
    self: Value, high: Size, low: Size = 0, dtype: torch.dtype | None = None, memory_format: str = ""
) -> Value:
    return _integers(self.shape, low, high, dtype or self.dtype)


@torch_op("aten::randint_like.Tensor", trace_only=True)
def aten_randint_like_tensor(
    self: Value, high: Value, dtype: torch.dtype | None = None, memory_format: str = ""
) -> Value:
    return _integers(self.shape, 0, cast(high, torch.int64), dtype or self.dtype)


@torch_op(("aten::random", "aten::random.to"), trace_only=True)
def aten_random(self: Value, to: int | None = None) -> Value:
    """By default, up to the last of the dtype's consecutive integers."""
    if to is None and self.dtype in dtypes.FLOATS:
        to = 2 ** digits(self.dtype) + 1
    elif to is None:
        to = 2 if self.dtype == torch.bool else torch.iinfo(self.dtype).max + 1
    return _integers(self.shape, 0, to, self.dtype)


@torch_op(("aten::randperm", "aten::randperm.generator"), trace_only=True)
def aten_randperm(n: Size, dtype: torch.dtype | None = None) -> Value:
    _, order = op.TopK(uniform([n], torch.float64), [n])
    return cast(order, dtype or torch.int64)


def coin_flips(shape: Sizes, p: Scalar, dtype: torch.dtype) -> Value:
    """1 with probability p, else 0."""
    wide = computed_in(p.dtype) if isinstance(p, Value) else torch.float32
    return cast(uniform(shape, wide) < cast(p, wide), dtype)


@torch_op("aten::bernoulli", trace_only=True)
def aten_bernoulli(self: TFloat) -> TFloat:
    return coin_flips(self.shape, self, self.dtype)


@torch_op("aten::bernoulli.p", trace_only=True)
def aten_bernoulli_p(self: Value, p: Scalar = 0.5) -> Value:
    return coin_flips(self.shape, p, self.dtype)


@torch_op("aten::bernoulli.Tensor", trace_only=True)
def aten_bernoulli_tensor(self: Value, p: TFloat) -> Value:
    return coin_flips(self.shape, p, self.dtype)


@torch_op("aten::geometric", trace_only=True)
def aten_geometric(self: TReal, p: float) -> TReal:
    trials = op.Ceil(exponential(self.shape, torch.float64) / -math.log1p(-p))
    return cast(trials if self.dtype in dtypes.FLOATS else cast(trials, torch.int64), self.dtype)


def _require_distribution(weights: Value, totals: Value) -> None:
    invalid = anywhere(weights < 0) | anywhere(~((totals > 0) & (totals < math.inf)))
    require(~invalid, "multinomial needs weights that are finite, not negative and not all zero")


@torch_op("aten::multinomial", trace_only=True)
def aten_multinomial(self: TFloat, num_samples: Size, replacement: bool = False) -> Value:
    weights = cast(self, torch.float64)
    if replacement or known(num_samples == 1):
        cumulative = op.CumSum(weights, -1)
        total = op.ReduceSum(cumulative[..., -1:], [self.rank - 1])  # one column, even if there is none
        _require_distribution(self, total)
        targets = uniform([*self.shape[:-1], num_samples], torch.float64) * total
        return aten.searchsorted.Tensor(cumulative, targets, right=True)
    # A race: each category arrives after an exponential time at its own rate, and the first ones win.
    _require_distribution(self, op.ReduceSum(weights, [self.rank - 1]))
    _, winners = op.TopK(weights / cast(exponential(self.shape, torch.float32), torch.float64), [num_samples])
    return winners
