"""Orthogonal polynomials, by recurrence. The degree is truncated, and a negative one gives 0."""

import math
from collections.abc import Callable
from typing import Any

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
    torch_op,
)

Step = Callable[[Any, Value, Value], Value]
"""Polynomial k + 1, from k and polynomials k - 1 and k."""

_LONGEST_UNROLLED = 16


def _polynomial(name: str) -> Callable[[Any], Any]:
    names = tuple(f"aten::special_{name}{overload}" for overload in ("", ".x_scalar", ".n_scalar"))
    return torch_op(names, promote=TO_FLOAT, trace_only=True)


def _degree(n: Value) -> Value:
    """PyTorch casts to int64, where NaN and all that is out of range become negative."""
    return op.Where((n > -1) & (n < 2.0**63), op.Floor(op.Abs(n)), -1)


def _is_unrolled(degree: Value) -> bool:
    return degree.const is not None and not degree.rank and 1 <= int(degree) <= _LONGEST_UNROLLED


def _recur(degree: Value, first: Value, step: Step) -> Value:
    """The polynomial of that degree in the sequence that begins with 1 and `first`."""
    if _is_unrolled(degree):
        previous, current = cast(1, first.dtype), first
        for k in range(1, int(degree)):
            previous, current = current, step(k, previous, current)
        return current

    def advance(_: Value, k: Value, previous: Value, current: Value) -> list[Value]:
        at = cast(k, first.dtype)
        return [k + 1, current, op.Where(at < degree, step(at, previous, current), current)]

    def unfinished(k: Value, _: Value, current: Value) -> Value:
        return anywhere((cast(k, first.dtype) < degree) & ~op.IsNaN(current))

    first, _ = broadcast(first, degree)
    *_, result = loop(None, advance, [1, full(first.shape, 1, first.dtype), first], proceed=unfinished)
    return op.Where(degree < 1, degree + 1, result)


def _chebyshev(x: Value, n: Value, first: Value) -> Value:
    """The four kinds differ only in `first`. Within [-1, 1], high degrees have a closed form."""
    degree, twice = _degree(n), x + x
    step: Step = lambda _, previous, current: twice * current - previous
    if _is_unrolled(degree):
        return _recur(degree, first, step)
    closed = (degree > _LONGEST_UNROLLED) & (op.Abs(x) <= 1)
    recurred = _recur(op.Where(closed, 0, degree), first, step)

    def with_closed_form() -> Value:
        cos, count = cast(x, torch.float64), cast(degree, torch.float64)
        angle, sin = count * aten.acos(cos), op.Sqrt((1 - cos) * (1 + cos))
        ratio = op.Where(sin == 0, count * cos * op.Cos(angle), op.Sin(angle) / sin)
        result = op.Cos(angle) + (cast(first, torch.float64) - cos) * ratio
        return op.Where(closed, cast(result, x.dtype), recurred)

    return branch(anywhere(closed), with_closed_form, lambda: recurred)


def _register_chebyshev(kind: str, first: Callable[[Value], Value]) -> None:
    @_polynomial(f"chebyshev_polynomial_{kind}")
    def aten_chebyshev(x: TFloat, n: TFloat) -> TFloat:
        return _chebyshev(x, n, first(x))

    @_polynomial(f"shifted_chebyshev_polynomial_{kind}")
    def aten_shifted_chebyshev(x: TFloat, n: TFloat) -> TFloat:
        return aten_chebyshev(x + x - 1, n)


_register_chebyshev("t", lambda x: x)
_register_chebyshev("u", lambda x: x + x)
_register_chebyshev("v", lambda x: x + x - 1)
_register_chebyshev("w", lambda x: x + x + 1)


def _hermite(first: Value, n: Value, weight: int) -> Value:
    """PyTorch gives NaN beyond the degree at which the values would overflow."""
    degree = _degree(n)
    too_high = degree > (512 if n.dtype == torch.float64 else 128)
    step: Step = lambda k, previous, current: first * current - weight * k * previous
    return op.Where(too_high, math.nan, _recur(op.Where(too_high, 0, degree), first, step))


@_polynomial("hermite_polynomial_h")
def aten_hermite_h(x: TFloat, n: TFloat) -> TFloat:
    return _hermite(x + x, n, 2)


@_polynomial("hermite_polynomial_he")
def aten_hermite_he(x: TFloat, n: TFloat) -> TFloat:
    return _hermite(x, n, 1)


@_polynomial("laguerre_polynomial_l")
def aten_laguerre(x: TFloat, n: TFloat) -> TFloat:
    step: Step = lambda k, previous, current: ((2 * k + (1 - x)) * current - k * previous) / (k + 1)
    return _recur(_degree(n), 1 - x, step)


@_polynomial("legendre_polynomial_p")
def aten_legendre(x: TFloat, n: TFloat) -> TFloat:
    step: Step = lambda k, previous, current: ((2 * k + 1) * x * current - k * previous) / (k + 1)
    return _recur(_degree(n), x, step)
