"""The regularised incomplete gamma functions P(a, x) and Q(a, x) = 1 - P(a, x), computed in float64.

The regions and the bound on iterations are PyTorch's, so that the two agree where neither is exact.
"""

import math

import numpy as np
import torch

from torchlib.authoring import (
    TO_FLOAT,
    TFloat,
    Value,
    anywhere,
    aten,
    branch,
    broadcast,
    cast,
    full,
    loop,
    op,
    polynomial,
    torch_op,
)
from torchlib.ops.special.gamma import STIRLING_FROM, positive_lgamma
from torchlib.ops.special.tables import STIRLING, TEMME

_MOST_ITERATIONS = 2000
_PYTORCH_PI = float(np.float32(math.pi))


def _deviance(a: Value, x: Value) -> Value:
    """x / a - 1 - log(x / a), without the loss of digits near x = a."""
    excess = (x - a) / a
    return excess - op.Where(excess > -0.5, aten.log1p(excess), op.Log(x / a))


def _density(a: Value, x: Value, deviance: Value) -> Value:
    """x^a exp(-x) / gamma(a). For large a the terms that cancel are taken out by Stirling's formula."""
    direct = a * op.Log(x) - x - positive_lgamma(a)
    balanced = (op.Log(a) - 1) / 2 - STIRLING(1 / op.Max(a, STIRLING_FROM)) - a * deviance
    return op.Exp(op.Where(a < STIRLING_FROM, direct, balanced))


def _series(a: Value, x: Value, tolerance: float) -> Value:
    """P / density, by DLMF 8.7.1."""

    def step(index: Value, term: Value, total: Value) -> list[Value]:
        term = term * x / (a + cast(index + 1, a.dtype))
        return [term, total + term]

    one = full(a.shape, 1, a.dtype)
    unsettled = lambda term, total: anywhere(term > total * tolerance)
    return loop(_MOST_ITERATIONS, step, [one, one], proceed=unsettled)[1] / a


def _continued_fraction(a: Value, x: Value, tolerance: float) -> Value:
    """Q / density, by Legendre's continued fraction, summed as a series by Steed's method."""
    first = x - a + 1

    def step(index: Value, ratio: Value, term: Value, total: Value) -> list[Value]:
        k = cast(index + 1, a.dtype)
        product = (a - k) * k * ratio
        ratio = 1 / (first + 2 * k + product)
        term = -product * ratio * term
        return [ratio, term, total + term]

    unsettled = lambda _, term, total: anywhere(op.Abs(term) > total * tolerance)
    return loop(_MOST_ITERATIONS, step, [1 / first] * 3, proceed=unsettled)[2]


def _uniform_expansion(a: Value, x: Value, deviance: Value, sign: int) -> Value:
    """Temme's expansion for large a near x (DLMF 8.12): Q if `sign` is 1, and P if it is -1."""
    eta = op.Sign(x - a) * op.Sqrt(2 * op.Abs(deviance))
    total = polynomial(eta, TEMME[-1])
    for row in reversed(TEMME[:-1]):
        total = total / a + polynomial(eta, row)
    correction = op.Exp(-a * deviance) * total / op.Sqrt(2 * _PYTORCH_PI * a)
    return aten.erfc(sign * eta * op.Sqrt(a / 2)) / 2 + sign * correction


def _incomplete_gamma(self: Value, other: Value, upper: bool) -> Value:
    tolerance = torch.finfo(self.dtype).eps / 16
    a, x = broadcast(cast(self, torch.float64), cast(other, torch.float64))
    deviance, distance = _deviance(a, x), op.Abs(x - a) / a
    central = ((a > 20) & (a < 200) & (distance < 0.3)) | ((a > 200) & (distance < 4.5 / op.Sqrt(a)))
    density = _density(a, x, deviance)
    iterated, below = (density > 0) & ~central, x < op.Max(a, 2)
    # Elements that a loop does not serve get arguments on which it ends at once.
    in_series, in_fraction = iterated & below, iterated & ~below
    series = _series(a, op.Where(in_series, x, 0), tolerance)
    fraction = _continued_fraction(op.Where(in_fraction, a, 1), op.Where(in_fraction, x, 2), tolerance)
    tail = op.Where(iterated, op.Min(density * op.Where(below, series, fraction), 1), 0)
    is_lower = (below & (a > 0)) | (x == 0)
    outer = op.Where(is_lower, 1 - tail, tail) if upper else op.Where(is_lower, tail, 1 - tail)
    result = branch(
        anywhere(central),
        lambda: op.Where(central, _uniform_expansion(a, x, deviance, 1 if upper else -1), outer),
        lambda: outer,
    )
    # A limit that holds for every value of the other argument also holds for NaN.
    limit = (x == 0) | op.IsInf(a) | op.IsInf(x)
    invalid = (a < 0) | (x < 0) | ((a == x) & limit) | (op.IsNaN(a + x) & ~limit)
    result = op.Where(a == math.inf, float(upper), result)
    return cast(op.Where(invalid, math.nan, result), self.dtype)


@torch_op(("aten::igamma", "aten::special_gammainc", "prims::igamma"), promote=TO_FLOAT, trace_only=True)
def aten_igamma(self: TFloat, other: TFloat) -> TFloat:
    return _incomplete_gamma(self, other, upper=False)


@torch_op(("aten::igammac", "aten::special_gammaincc", "prims::igammac"), promote=TO_FLOAT, trace_only=True)
def aten_igammac(self: TFloat, other: TFloat) -> TFloat:
    return _incomplete_gamma(self, other, upper=True)
