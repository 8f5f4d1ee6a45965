"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta."""

import functools
import math
import operator

import torch

from torchlib.authoring import (
    TO_FLOAT,
    TFloat,
    Value,
    anywhere,
    branch,
    broadcast,
    cast,
    op,
    polynomial,
    torch_op,
)
from torchlib.ops.special.approximation import blend, fraction
from torchlib.ops.special.tables import DIGAMMA, EULER_MACLAURIN, LGAMMA, STIRLING

STIRLING_FROM = 8
_ZETA_TERMS = 9
_ZETA = ("aten::special_zeta", "aten::special_zeta.other_scalar", "aten::special_zeta.self_scalar")


def _lgamma_from_one(x: Value) -> Value:
    """lgamma of x, or of x + 1 below 1. The zeros are factored out, which keeps their neighbours accurate."""
    step = cast(x < 1, x.dtype)
    raised, small = x + step, op.Min(x, STIRLING_FROM)
    log = op.Log(raised)
    near = (small + (step - 1)) * (small + (step - 2)) * LGAMMA(op.Min(log, LGAMMA.high))
    far = (raised - 0.5) * (log - 1) + STIRLING(1 / op.Max(x, STIRLING_FROM))
    return blend(x < STIRLING_FROM, near, far)


def positive_lgamma(x: Value) -> Value:
    return _lgamma_from_one(x) - op.Log(op.Min(x, 1))


@torch_op(("aten::lgamma", "aten::special_gammaln", "prims::lgamma"), promote=TO_FLOAT, trace_only=True)
def aten_lgamma(self: TFloat) -> TFloat:
    """Negative arguments are reflected: gamma(x) gamma(-x) = -pi / (x sin(pi x))."""
    size, negative = op.Abs(self), self < 0
    main = _lgamma_from_one(size)
    reflection = op.Abs(op.Sin(fraction(size))) / math.pi * op.Max(size, 1)
    result = main * (1 - 2 * cast(negative, self.dtype)) - op.Log(
        blend(negative, reflection, op.Min(size, 1))
    )
    return op.Where(main == math.inf, math.inf, result)


@torch_op(("aten::mvlgamma", "aten::special_multigammaln"), promote=TO_FLOAT, trace_only=True)
def aten_mvlgamma(self: TFloat, p: int) -> TFloat:
    terms = aten_lgamma(self[..., None] - cast([step / 2 for step in range(p)], self.dtype))
    return op.ReduceSum(terms, [self.rank], keepdims=0) + p * (p - 1) / 4 * math.log(math.pi)


@torch_op(
    ("aten::digamma", "aten::special_digamma", "aten::special_psi", "prims::digamma"),
    promote=TO_FLOAT,
    trace_only=True,
)
def aten_digamma(self: TFloat) -> TFloat:
    """digamma(|x| + 1), less 1 / x by the recurrence or pi / tan(pi x) by reflection."""
    size, angle = op.Abs(self), fraction(self)
    cotangent = op.Where(angle == 0, math.nan, op.Cos(angle) / op.Sin(angle))
    return op.Log(size + 1) + DIGAMMA.on_half_line(size) - op.Where(self < 0, math.pi * cotangent, 1 / self)


def _trigamma(x: Value) -> Value:
    """Six steps of the recurrence and then the asymptotic series, which stops at 1e-9 as PyTorch's does."""
    reflected = x < 0.5
    y = op.Max(x, 1 - x)
    inverses = [1 / (y + step) for step in range(7)]
    last = inverses.pop()
    tail = last * (polynomial(last * last, [1, 1 / 6, -1 / 30, 1 / 42]) + last / 2)
    total = functools.reduce(operator.add, (inverse * inverse for inverse in inverses), tail)
    pole = math.pi / op.Sin(math.pi * x)
    return op.Where(reflected, pole * pole - total, total)


@torch_op(("aten::polygamma", "aten::special_polygamma"), promote=TO_FLOAT, trace_only=True)
def aten_polygamma(n: int, self: TFloat) -> TFloat:
    if n < 2:
        return _trigamma(self) if n else aten_digamma(self)
    factorial = math.factorial(n) if n <= 170 else math.inf
    return aten_zeta(cast(n + 1, self.dtype), self) * (-1.0) ** (n + 1) * float(factorial)


def _positive_zeta(x: Value, q: Value) -> Value:
    """The first terms of the sum, and the rest by the Euler-Maclaurin formula."""
    terms = [op.Pow(q + step, -x) for step in range(_ZETA_TERMS + 1)]
    total, last, end = functools.reduce(operator.add, terms), terms[-1], q + _ZETA_TERMS
    series, shrink = cast(EULER_MACLAURIN[-1], x.dtype), 1 / (end * end)
    for k in reversed(range(1, len(EULER_MACLAURIN))):
        series = series * shrink * ((x + (2 * k - 1)) * (x + 2 * k)) + EULER_MACLAURIN[k - 1]
    rest = last * end / (x - 1) + last * (series * x / end - 0.5)
    # PyTorch's series has a factor of this size, and gives NaN where that overflows.
    rest = rest + 0 * op.Pow(x, 23)
    return op.Where(last < total * 2.0**-53, total, total + rest)


def _reflected_zeta(x: Value, q: Value) -> Value:
    """For q < 0 and whole x, the terms of negative base are a difference of two more zetas."""
    x, q = broadcast(x, q)
    negative, part = q < 0, q - op.Floor(q)
    starts = op.Where(negative, part, q), op.Ceil(q) - q, 1 + op.Abs(q)
    zetas = _positive_zeta(x, op.Concat(*(start[None] for start in starts), axis=0))
    sign = 1 - 2 * op.Mod(op.Min(x, 2.0**53), 2, fmod=1)  # larger floats are all even
    near = zetas[0] + sign * zetas[1]  # where this overflows, the far terms may be NaN and do not count
    reflected = op.Where(x == op.Floor(x), op.Where(op.IsInf(near), near, near - sign * zetas[2]), math.nan)
    return op.Where(negative, reflected, zetas[0])


@torch_op((*_ZETA, "prims::zeta"), promote=TO_FLOAT, trace_only=True)
def aten_zeta(self: TFloat, other: TFloat) -> TFloat:
    x, q = cast(self, torch.float64), cast(other, torch.float64)
    total = branch(anywhere(q < 0), lambda: _reflected_zeta(x, q), lambda: _positive_zeta(x, q))
    pole = (x == 1) | ((q <= 0) & (q == op.Floor(q)))
    return cast(op.Where(x < 1, math.nan, op.Where(pole, math.inf, total)), self.dtype)
