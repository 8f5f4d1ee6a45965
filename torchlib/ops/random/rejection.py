"""The distributions that are drawn by rejection, in float64: gamma, Dirichlet, Poisson and binomial."""

import math
from collections.abc import Callable

import torch

from torchlib.authoring import (
    TFloat,
    Value,
    anywhere,
    aten,
    broadcast,
    cast,
    full,
    loop,
    op,
    require,
    torch_op,
)
from torchlib.ops.random.streams import box_muller, exponential, uniform
from torchlib.ops.special.gamma import positive_lgamma

_MOST_ATTEMPTS = 100
_LARGE_MEAN = 10
_LONGEST_SEARCH = 100


def _until_accepted(wanted: Value, draws: int, propose: Callable[..., tuple[Value, Value]]) -> Value:
    """Where `wanted`, the first candidate that is accepted. `propose` makes both from uniform numbers."""

    def attempt(_: Value, pending: Value, result: Value) -> list[Value]:
        candidate, accepted = propose(*(uniform(wanted.shape, torch.float64) for _ in range(draws)))
        return [pending & ~accepted, op.Where(pending, candidate, result)]

    state = [wanted, full(wanted.shape, math.nan, torch.float64)]
    return loop(_MOST_ATTEMPTS, attempt, state, proceed=lambda pending, _: anywhere(pending))[1]


def _log_gamma_variate(shape: Value) -> Value:
    """Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the result scaled back."""
    boost = cast(shape < 1, shape.dtype)
    d = shape + boost - 1 / 3

    def propose(radius: Value, turn: Value, height: Value) -> tuple[Value, Value]:
        normal = box_muller(radius, turn)
        root = 1 + normal / op.Sqrt(9 * d)
        log = 3 * op.Log(root)
        return log, op.Log(height) < normal * normal / 2 + d * (1 - root * root * root + log)

    log = op.Log(d) + _until_accepted((d > 0) & (d < math.inf), 3, propose)
    return log - boost * exponential(shape.shape, shape.dtype) / shape


@torch_op("aten::_standard_gamma", trace_only=True)
def aten_standard_gamma(self: TFloat) -> TFloat:
    variate = op.Exp(_log_gamma_variate(cast(self, torch.float64)))
    return op.Max(cast(variate, self.dtype), torch.finfo(self.dtype).tiny)


@torch_op("aten::_sample_dirichlet", trace_only=True)
def aten_sample_dirichlet(self: TFloat) -> TFloat:
    shares, limits = (
        op.Softmax(_log_gamma_variate(cast(self, torch.float64)), axis=-1),
        torch.finfo(self.dtype),
    )
    return op.Clip(cast(shares, self.dtype), limits.tiny, 1 - limits.eps / 2)


def _by_search(wanted: Value, first: Value, ratio: Callable[[Value], Value]) -> Value:
    """Inverts the distribution function. P(0) is `first`, and P(k) / P(k - 1) is `ratio(k)`."""

    def step(index: Value, mass: Value, left: Value, count: Value) -> list[Value]:
        mass = mass * ratio(cast(index + 1, torch.float64))
        return [mass, left - mass, count + cast((left > 0) & (mass > 0), torch.float64)]

    left = op.Where(wanted, uniform(first.shape, torch.float64) - first, 0)
    state = [first, left, full(first.shape, 0, torch.float64)]
    return loop(_LONGEST_SEARCH, step, state, proceed=lambda _, left, __: anywhere(left > 0))[2]


def _by_transformed_rejection(
    wanted: Value, a: Value, b: Value, centre: Value, height: Value, log_mass: Callable[[Value], Value]
) -> Value:
    """For large means, Hormann's method. `a`, `b` and `height` shape the hat that covers the distribution."""

    def propose(u: Value, v: Value) -> tuple[Value, Value]:
        margin = 0.5 - op.Abs(u - 0.5)
        k = op.Floor((2 * a / margin + b) * (u - 0.5) + centre)
        return k, (k >= 0) & (op.Log(v * height / (a / (margin * margin) + b)) <= log_mass(k))

    return _until_accepted(wanted, 2, propose)


@torch_op("aten::poisson", trace_only=True)
def aten_poisson(self: TFloat) -> TFloat:
    """The constants are those of PTRS, in Hormann's "The transformed rejection method for generating Poisson
    random variables"."""
    require(~anywhere(~(self >= 0)), "poisson needs rates that are not negative")
    rate = cast(self, torch.float64)
    large, b = rate >= _LARGE_MEAN, 0.931 + 2.53 * op.Sqrt(rate)
    log_rate = op.Log(rate)
    log_mass = lambda k: k * log_rate - rate - positive_lgamma(k + 1)
    many = _by_transformed_rejection(
        large, 0.02483 * b - 0.059, b, rate + 0.43, 1.1239 + 1.1328 / (b - 3.4), log_mass
    )
    return cast(op.Where(large, many, _by_search(~large, op.Exp(-rate), lambda k: rate / k)), self.dtype)


@torch_op("aten::binomial", trace_only=True)
def aten_binomial(count: TFloat, prob: TFloat) -> TFloat:
    """Counts the rarer outcome. The constants are those of BTRS, in Hormann's "The generation of binomial
    random variates"."""
    n, chance = broadcast(op.Max(cast(count, torch.float64), 0), op.Clip(cast(prob, torch.float64), 0, 1))
    p = op.Min(chance, 1 - chance)
    large, odds, deviation = n * p >= _LARGE_MEAN, p / (1 - p), op.Sqrt(n * p * (1 - p))
    b, mode, log_odds = 1.15 + 2.53 * deviation, op.Floor((n + 1) * p), op.Log(odds)
    log_weight = lambda k: k * log_odds - positive_lgamma(k + 1) - positive_lgamma(n - k + 1)
    many = _by_transformed_rejection(
        large,
        0.0248 * b + 0.01 * p - 0.0873,
        b,
        n * p + 0.5,
        (2.83 + 5.1 / b) * deviation,
        lambda k: log_weight(k) - log_weight(mode),
    )
    few = _by_search(~large, op.Exp(n * aten.log1p(-p)), lambda k: odds * (n - k + 1) / k)
    rarer = op.Where(large, many, few)
    return cast(op.Where(chance <= 0.5, rarer, n - rarer + 0 * chance), count.dtype)
