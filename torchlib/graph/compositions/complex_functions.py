"""The elementary functions of a complex value, with C's branch cuts and limits at infinity.

The inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987).
"""

import math
from collections.abc import Callable

from torchlib.graph.complex import RULES, rule
from torchlib.graph.compositions.trigonometry import cos, sin
from torchlib.graph.context import op
from torchlib.graph.numerics import atan2, copysign, finite, indicator, log1p, unit
from torchlib.graph.tensors import cast, select
from torchlib.graph.value import Complex, Value


def _times(size: Value, factor: Value) -> Value:
    """A product in which a zero factor wins over a size that is infinite or NaN."""
    return op.Where(factor == 0, 1, size) * factor


def _grown(exponent: Value, factor: Value) -> Value:
    """exp(exponent) * factor, which may be finite where the exponential is not."""
    root = op.Where(factor == 0, 1, op.Exp(exponent * 0.5))
    return root * factor * root


def _unbounded(z: Value, is_infinite: Value, real: Value, imag: Value) -> Value:
    """A result that is infinite in an unknown direction is inf + NaN i."""
    return Complex(op.Where(is_infinite & op.IsNaN(z.imag * 0), math.inf, real), imag)


@rule("Exp")
def _exp(z: Value) -> Value:
    angle = op.Where(z.real == -math.inf, 0, z.imag)
    return _unbounded(z, z.real == math.inf, _grown(z.real, cos(angle)), _grown(z.real, sin(angle)))


@rule("Log")
def _log(z: Value) -> Value:
    """The modulus itself could overflow, and near 1 its rounding would swamp the logarithm."""
    a, b = op.Abs(z.real), op.Abs(z.imag)
    major = op.Max(a, b)
    ratio = op.Where(major == 0, 0, op.Min(a, b) / major)
    real = op.Where(op.IsInf(z), math.inf, op.Log(major) + 0.5 * log1p(ratio * ratio))
    return Complex(real, atan2(z.imag, z.real))


@rule("Sqrt")
def _sqrt(z: Value) -> Value:
    x, y = z.real, z.imag
    steep = op.IsInf(y)
    major = op.Where(steep, math.inf, op.Sqrt(op.Abs(x) * 0.5 + op.Abs(z * 0.5)))
    minor = op.Where(steep, math.inf, op.Where(major == 0, 0, op.Abs(y) / (2 * major)))
    left = x < 0
    return Complex(select(left, minor, major), copysign(select(left, major, minor), y))


@rule("Pow")
def _pow(base: Value, exponent: Value) -> Value:
    logarithm = op.Log(cast(base, base.dtype.to_complex()))
    product = logarithm * exponent
    is_lost = op.IsNaN(product.real) & op.IsNaN(product.imag) & (op.IsInf(logarithm) | op.IsInf(exponent))
    return op.Exp(op.Where(is_lost, _heading(logarithm) * _heading(exponent) * math.inf, product))


def _heading(z: Value) -> Value:
    """The finite stand-in for a factor with which C recovers an infinite product from NaN."""
    real, imag = (
        op.Where(op.IsNaN(x), 0, op.Where(op.IsInf(z), indicator(op.IsInf(x), x) * unit(x), x))
        for x in (z.real, z.imag)
    )
    return Complex(real, imag)


@rule("Sigmoid")
def _sigmoid(z: Value) -> Value:
    return 1 / (1 + op.Exp(-z))


def _cosh_times(x: Value, factor: Value) -> Value:
    return _grown(x, factor * 0.5) + _grown(-x, factor * 0.5)


def _sinh_times(x: Value, factor: Value) -> Value:
    slope = op.Tanh(x)
    return _cosh_times(x, op.Where(x == 0, slope, _times(slope, factor)))


@rule("Sinh")
def _sinh(z: Value) -> Value:
    return _unbounded(z, op.IsInf(z.real), _sinh_times(z.real, cos(z.imag)), _cosh_times(z.real, sin(z.imag)))


@rule("Cosh")
def _cosh(z: Value) -> Value:
    return _unbounded(z, op.IsInf(z.real), _cosh_times(z.real, cos(z.imag)), _sinh_times(z.real, sin(z.imag)))


@rule("Tanh")
def _tanh(z: Value) -> Value:
    """(sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), divided through by cosh^2 x."""
    y = op.Where(op.IsInf(z.real), 0, z.imag)
    slope, damped = op.Tanh(z.real), cos(y) / op.Cosh(z.real)
    scale = op.Reciprocal(slope * slope + damped * damped)
    return Complex(_times(scale, slope), _times(scale * damped / op.Cosh(z.real), sin(y)))


def _roots(z: Value) -> tuple[Value, Value, Value]:
    """sqrt(1 - z), sqrt(1 + z), and the imaginary part of asin(z)."""
    minus, plus = op.Sqrt(Complex(1 - z.real, -z.imag)), op.Sqrt(Complex(1 + z.real, z.imag))
    half = (minus.real * 0.5) * plus.imag - (minus.imag * 0.5) * plus.real
    height = op.Where(op.IsInf(half * 2), op.Asinh(op.Abs(half)) + math.log(2), op.Asinh(op.Abs(half * 2)))
    return minus, plus, copysign(op.Where(op.IsInf(z), math.inf, height), z.imag)


@rule("Asin")
def _asin(z: Value) -> Value:
    minus, plus, height = _roots(z)
    run = op.Where(op.IsInf(z), op.Abs(z.imag), minus.real * plus.real - minus.imag * plus.imag)
    return Complex(atan2(z.real, op.Where(z.real == 0, 1, run)), height)


@rule("Acos")
def _acos(z: Value) -> Value:
    minus, plus, height = _roots(z)
    angle = op.Where(op.IsInf(z), atan2(op.Abs(z.imag), z.real), 2 * atan2(minus.real, plus.real))
    return Complex(op.Where(z.real == 0, math.pi / 2, angle), -height)


@rule("Acosh")
def _acosh(z: Value) -> Value:
    angle = op.Acos(z)
    return Complex(op.Abs(angle.imag), copysign(angle.real, z.imag))


@rule("Atanh")
def _atanh(z: Value) -> Value:
    x, y = finite(op.Abs(z.real)), z.imag
    distance = op.Abs(Complex(1 - x, y))
    growth = op.Where(op.IsInf(z) | (x == 0), 0, x / distance / distance)
    imag = op.Where(op.IsInf(y), unit(y) * math.pi, atan2(y, 1 + z.real) + atan2(y, 1 - z.real)) * 0.5
    real = op.Where(op.IsInf(growth * 4), 0.5 * (math.log(2) - op.Log(distance)), 0.25 * log1p(growth * 4))
    return Complex(copysign(real, z.real), imag)


def _turned(hyperbolic: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """-i f(iz). For an odd f that is real on the real line, this only swaps the parts twice."""

    def circular(z: Value) -> Value:
        w = hyperbolic(Complex(z.imag, z.real))
        return Complex(w.imag, w.real)

    return circular


RULES.update(Sin=_turned(_sinh), Tan=_turned(_tanh), Asinh=_turned(_asin), Atan=_turned(_atanh))
RULES["Cos"] = lambda z: _cosh(Complex(-z.imag, z.real))
