"""Circular and hyperbolic functions from Sin, Exp and Log."""

import math

import torch

from torchlib.graph.context import op
from torchlib.graph.legalise import composition
from torchlib.graph.numerics import log1p, polynomial, unit
from torchlib.graph.value import Value

_PI = (3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21)
"""The first 33 bits, the next 33 and the rest, so that multiples are exact (Cody and Waite's method)."""
_HALVINGS = 3
_ATAN_SERIES = [2**_HALVINGS * (-1) ** n / (2 * n + 1) for n in range(11)]
_HUGE = 2.0**60
"""Beside this 1 is negligible, and its square is finite."""


def sin(x: Value) -> Value:
    """Sin, with relative accuracy next to its zeros. The float64 kernel reduces moderate angles coarsely."""
    return _reduced("Sin", x, 0) if x.dtype == torch.float64 else op.Sin(x)


def cos(x: Value) -> Value:
    return _reduced("Cos", x, 0.5) if x.dtype == torch.float64 else op.Cos(x)


def _reduced(op_type: str, x: Value, phase: float) -> Value:
    """sin(x + phase * pi), from the distance to its nearest zero."""
    turns = op.Round(x / math.pi + phase)
    distance = x
    for part in _PI:
        distance = distance - (turns - phase) * part
    near = op.Sin(distance) * (1 - 2 * op.Abs(op.Mod(turns, 2, fmod=1)))
    return op.Where((op.Abs(x) > 1) & (op.Abs(x) < 2**20), near, getattr(op, op_type)(x))


@composition("Cos")
def _cos_by_sin(x: Value) -> Value:
    """From the half angle or, near the zeros, the double one. Adding pi / 2 would round a large angle."""
    half, sine = op.Sin(x * 0.5), op.Sin(x)
    quotient = op.Sin(x * 2) / sine * 0.5
    return op.Where((op.Abs(sine) > 0.5) & (quotient == quotient), quotient, 1 - 2 * half * half)


@composition("Tan")
def tan(x: Value) -> Value:
    return sin(x) / cos(x)


@composition("Atan")
def _atan(x: Value) -> Value:
    """Halve the angle until the series converges quickly."""
    x = op.Clip(x, -_HUGE, _HUGE)
    for _ in range(_HALVINGS):
        x = x / (1 + op.Sqrt(1 + x * x))
    return x * polynomial(x * x, _ATAN_SERIES)


@composition("Asin")
def _asin(x: Value) -> Value:
    return op.Atan(x / op.Sqrt((1 - x) * (1 + x)))


@composition("Acos")
def _acos(x: Value) -> Value:
    return 2 * op.Atan(op.Sqrt((1 - x) / (1 + x)))


@composition("Cosh")
def cosh(x: Value) -> Value:
    root = op.Exp(op.Abs(x) * 0.5)  # exp(x) overflows before cosh(x) does
    half = root * 0.5 * root
    return half + 0.25 / half


@composition("Sinh")
def sinh(x: Value) -> Value:
    return op.Tanh(x) * op.Cosh(x)


@composition("Asinh")
def asinh(x: Value) -> Value:
    size = op.Abs(x)
    square = size * size
    return _log_near_double(size, size + square / (1 + op.Sqrt(1 + square))) * unit(x)


@composition("Acosh")
def acosh(x: Value) -> Value:
    return _log_near_double(x, (x - 1) + op.Sqrt(x - 1) * op.Sqrt(x + 1))


def _log_near_double(x: Value, excess: Value) -> Value:
    """log1p(excess), for an excess that tends to 2x but may have overflowed."""
    return op.Where(x > _HUGE, op.Log(x) + math.log(2), log1p(excess))


@composition("Atanh")
def atanh(x: Value) -> Value:
    size = op.Abs(x)
    return log1p(size / (1 - size) * 2) * 0.5 * unit(x)
