"""Bessel functions of orders 0 and 1, their modified and spherical forms, and Airy's Ai."""

import itertools
import math
from collections.abc import Callable, Sequence

from torchlib.authoring import TO_FLOAT, TFloat, Value, finite, op, polynomial, torch_op
from torchlib.ops.special import cephes, tables
from torchlib.ops.special.approximation import blend

_HANKEL_FROM = 5
_K_SERIES_UP_TO = 2
_AIRY_SERIES_UP_TO = 2.09


def _rational(x: Value, table: Sequence[Sequence[float]]) -> Value:
    return polynomial(x, table[0]) / polynomial(x, table[1])


def _with_hankel(x: Value, order: int, second_kind: bool, near: Callable[[Value], Value]) -> Value:
    """`near` for small x, and Hankel's form, a modulated wave, for the rest."""
    large = op.Max(x, _HANKEL_FROM)
    ratio, phase = _HANKEL_FROM / large, large - (2 * order + 1) * math.pi / 4
    p = _rational(ratio * ratio, (cephes.P0, cephes.P1)[order])
    q = _rational(ratio * ratio, (cephes.Q0, cephes.Q1)[order]) * ratio
    cos, sin = op.Cos(phase), op.Sin(phase)
    wave = p * sin + q * cos if second_kind else p * cos - q * sin
    far = wave * math.sqrt(2 / math.pi) / op.Sqrt(large)
    return blend(x <= _HANKEL_FROM, near(op.Min(x, _HANKEL_FROM)), far)


def _near_j0(x: Value) -> Value:
    """The numbers here and in J1 are the squares of the first two zeros."""
    square = x * x
    return (square - 5.783185962946784) * (square - 30.471262343662087) * _rational(square, cephes.J0_NEAR)


def _near_j1(x: Value) -> Value:
    square = x * x
    return (square - 14.681970642123893) * (square - 49.2184563216946) * _rational(square, cephes.J1_NEAR) * x


def _near_y0(x: Value) -> Value:
    return _rational(x * x, cephes.Y0_NEAR) + 2 / math.pi * op.Log(x) * _near_j0(x)


def _near_y1(x: Value) -> Value:
    result = x * _rational(x * x, cephes.Y1_NEAR) + 2 / math.pi * (op.Log(x) * _near_j1(x) - 1 / x)
    return op.Where(x == 0, -math.inf, result)


@torch_op(("aten::special_bessel_j0", "prims::bessel_j0"), promote=TO_FLOAT, trace_only=True)
def aten_bessel_j0(self: TFloat) -> TFloat:
    return _with_hankel(op.Abs(self), 0, False, _near_j0)


@torch_op(("aten::special_bessel_j1", "prims::bessel_j1"), promote=TO_FLOAT, trace_only=True)
def aten_bessel_j1(self: TFloat) -> TFloat:
    return op.Sign(self) * _with_hankel(op.Abs(self), 1, False, _near_j1)


@torch_op("aten::special_bessel_y0", promote=TO_FLOAT, trace_only=True)
def aten_bessel_y0(self: TFloat) -> TFloat:
    return _with_hankel(self, 0, True, _near_y0)


@torch_op("aten::special_bessel_y1", promote=TO_FLOAT, trace_only=True)
def aten_bessel_y1(self: TFloat) -> TFloat:
    return _with_hankel(self, 1, True, _near_y1)


@torch_op(("aten::special_spherical_bessel_j0", "prims::spherical_bessel_j0"), promote=TO_FLOAT)
def aten_spherical_bessel_j0(x: TFloat) -> TFloat:
    return op.Where(x == 0, 1, op.Where(op.IsInf(x), 0, op.Sin(x) / x))


@torch_op(("aten::special_i0e", "prims::bessel_i0e"), promote=TO_FLOAT, trace_only=True)
def aten_i0e(self: TFloat) -> TFloat:
    size = op.Abs(self)
    return tables.I0.on_half_line(size) / op.Sqrt(size + 3)


@torch_op(("aten::special_i1e", "prims::bessel_i1e"), promote=TO_FLOAT, trace_only=True)
def aten_i1e(self: TFloat) -> TFloat:
    size = op.Abs(self)
    ratio = finite(self) / (size + 3)
    return ratio * tables.I1.on_half_line(size) / op.Sqrt(size + 3)


@torch_op(
    ("aten::i0", "aten::special_i0", "aten::special_modified_bessel_i0", "prims::bessel_i0"), promote=TO_FLOAT
)
def aten_i0(self: TFloat) -> TFloat:
    return op.Exp(op.Abs(self)) * aten_i0e(self)


@torch_op(("aten::special_i1", "aten::special_modified_bessel_i1", "prims::bessel_i1"), promote=TO_FLOAT)
def aten_i1(self: TFloat) -> TFloat:
    return op.Exp(op.Abs(self)) * aten_i1e(self)


def _bessel_k(x: Value, order: int, scaled: bool) -> Value:
    small, large = op.Min(x, _K_SERIES_UP_TO), op.Max(x, _K_SERIES_UP_TO)
    square, log = small * small, op.Log(small) - math.log(2)
    if order:
        near = op.Where(
            x == 0, math.inf, tables.K1_NEAR(square) / small + log * small * tables.I1_NEAR(square)
        )
    else:
        near = tables.K0_NEAR(square) - log * tables.I0_NEAR(square)
    far = (tables.K0_FAR, tables.K1_FAR)[order](1 / large) / op.Sqrt(large)
    if scaled:
        return blend(x <= _K_SERIES_UP_TO, near * op.Exp(small), far)
    return blend(x <= _K_SERIES_UP_TO, near, far * op.Exp(-large))


@torch_op("aten::special_modified_bessel_k0", promote=TO_FLOAT, trace_only=True)
def aten_bessel_k0(self: TFloat) -> TFloat:
    return _bessel_k(self, 0, scaled=False)


@torch_op("aten::special_modified_bessel_k1", promote=TO_FLOAT, trace_only=True)
def aten_bessel_k1(self: TFloat) -> TFloat:
    return _bessel_k(self, 1, scaled=False)


@torch_op("aten::special_scaled_modified_bessel_k0", promote=TO_FLOAT, trace_only=True)
def aten_scaled_bessel_k0(x: TFloat) -> TFloat:
    return _bessel_k(x, 0, scaled=True)


@torch_op("aten::special_scaled_modified_bessel_k1", promote=TO_FLOAT, trace_only=True)
def aten_scaled_bessel_k1(x: TFloat) -> TFloat:
    return _bessel_k(x, 1, scaled=True)


def _airy_solution(power: int, first: float) -> list[float]:
    """The series in x^3 that solves y'' = x y when multiplied by x^power."""
    degrees = range(power + 3, 36, 3)
    return list(itertools.accumulate(degrees, lambda term, n: term / (n * (n - 1)), initial=first))


@torch_op("aten::special_airy_ai", promote=TO_FLOAT, trace_only=True)
def aten_airy_ai(x: TFloat) -> TFloat:
    cube, size = x * x * x, op.Abs(x)
    near = polynomial(cube, _airy_solution(0, 3 ** (-2 / 3) / math.gamma(2 / 3)))
    near = near - x * polynomial(cube, _airy_solution(1, 3 ** (-1 / 3) / math.gamma(1 / 3)))
    zeta = 2 * size * op.Sqrt(size) / 3
    z, phase = 1 / zeta, zeta + math.pi / 4
    decay = _rational(z, cephes.AIRY_DECAY) * op.Exp(-zeta) / 2
    wave = op.Sin(phase) * (1 + z * z * _rational(z * z, cephes.AIRY_SINE))
    wave = wave - op.Cos(phase) * z * _rational(z * z, cephes.AIRY_COSINE)
    far = op.Where(x < 0, wave, decay) / (math.sqrt(math.pi) * op.Sqrt(op.Sqrt(size)))
    is_near = (x >= -_AIRY_SERIES_UP_TO) & (x < _AIRY_SERIES_UP_TO)
    return op.Where(op.IsInf(x), math.nan, op.Where(is_near, near, far))
