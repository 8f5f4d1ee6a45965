"""Exponentials, logarithms and the error function."""

import math

import torch

from torchlib.authoring import (
    COMMON,
    TO_FLOAT,
    TComplex,
    TFloat,
    TInexact,
    Value,
    cast,
    const,
    erfc,
    expm1,
    finite,
    log1p,
    make_complex,
    one_to_one,
    op,
    reshape,
    select,
    softplus_tail,
    torch_op,
)
from torchlib.ops.elementwise.names import with_prim

_LOG_2 = math.log(2)

one_to_one(__name__, TInexact, {with_prim("exp"): "Exp", with_prim("log"): "Log"}, promote=TO_FLOAT)
one_to_one(__name__, TFloat, {with_prim("erf"): "Erf"}, promote=TO_FLOAT)


@torch_op(with_prim("erfc"), promote=TO_FLOAT)
def aten_erfc(self: TFloat) -> TFloat:
    return erfc(self)


@torch_op(with_prim("exp2"), promote=TO_FLOAT, keeps_half=True)
def aten_exp2(self: TFloat) -> TFloat:
    return op.Pow(2, self)


@torch_op(with_prim("exp2"), promote=TO_FLOAT)
def aten_exp2_complex(self: TComplex) -> TComplex:
    return op.Exp(self * _LOG_2)


@torch_op(with_prim("expm1"), promote=TO_FLOAT)
def aten_expm1(self: TFloat) -> TFloat:
    return expm1(self)


@torch_op(with_prim("expm1"), trace_only=True, promote=TO_FLOAT)
def aten_expm1_complex(self: TComplex) -> TComplex:
    x, y = self.real, self.imag
    half_sine = op.Sin(y * 0.5)
    return make_complex(expm1(x) * op.Cos(y) - 2 * half_sine * half_sine, op.Exp(x) * op.Sin(y))


@torch_op(with_prim("log1p"), promote=TO_FLOAT)
def aten_log1p(self: TFloat) -> TFloat:
    return log1p(self)


@torch_op(with_prim("log1p"), trace_only=True, promote=TO_FLOAT)
def aten_log1p_complex(self: TComplex) -> TComplex:
    """Kahan's correction for the rounding of 1 + z."""
    shifted = make_complex(self.real + 1, self.imag)  # adding 0 would move -0.0 across the branch cut
    rounded = shifted - 1
    logarithm = op.Log(shifted)
    return op.Where(shifted == 1, self, op.Where(rounded == self, logarithm, logarithm * (self / rounded)))


def _logarithm(x: Value, base: int) -> Value:
    """Exact at the powers of the base, since `floor(log2(x))` must not come out one short."""
    if x.dtype.is_complex:
        return op.Log(x) / math.log(base)
    rough = op.Log(x) / math.log(base)
    if x.dtype == torch.float64:
        whole = op.Round(rough)
        return op.Where(op.Pow(base, whole) == x, whole, rough)
    # Divide out the nearest power, which a table has exactly, and take the logarithm of what is left.
    least, most = (int(math.log(2.0**end, base)) for end in (-149, 127))
    powers = const([float(base) ** n for n in (*range(most + 1), *range(least, 0))], x.dtype)
    whole = op.Clip(cast(op.Round(rough), torch.int32), least, most)
    nearest = reshape(op.GatherElements(powers, op.Reshape(whole, [-1])), x.shape)
    return cast(whole, x.dtype) + op.Log(x / nearest) / math.log(base)


@torch_op(with_prim("log2"), promote=TO_FLOAT)
def aten_log2(self: TInexact) -> TInexact:
    return _logarithm(self, 2)


@torch_op(with_prim("log10"), promote=TO_FLOAT)
def aten_log10(self: TInexact) -> TInexact:
    return _logarithm(self, 10)


@torch_op("aten::logaddexp", promote=COMMON)
def aten_logaddexp(self: TFloat, other: TFloat) -> TFloat:
    return op.Max(self, other) + softplus_tail(finite(self) - other)


@torch_op("aten::logaddexp", trace_only=True, promote=COMMON)
def aten_logaddexp_complex(self: TComplex, other: TComplex) -> TComplex:
    rises = self.real < other.real
    high, low = select(rises, other, self), select(rises, self, other)
    result = high + aten_log1p_complex(op.Exp(low - high))
    result = op.Where(low.real == math.inf, op.Log(op.Exp(low) + op.Exp(high)), result)
    result = op.Where(high.real == -math.inf, low, result)
    return op.Where(op.IsNaN(self) | op.IsNaN(other), complex(math.nan, math.nan), result)


@torch_op("aten::logaddexp2", promote=COMMON)
def aten_logaddexp2(self: TFloat, other: TFloat) -> TFloat:
    return op.Max(self, other) + softplus_tail((finite(self) - other) * _LOG_2) / _LOG_2


@torch_op(("aten::xlogy.Tensor", "aten::xlogy.Scalar_Self", "aten::xlogy.Scalar_Other"), promote=TO_FLOAT)
def aten_xlogy(self: TFloat, other: TFloat) -> TFloat:
    return op.Where((self == 0) & op.Not(op.IsNaN(other)), 0, self * op.Log(other))


@torch_op("aten::logit", trace_only=True, promote=TO_FLOAT)
def aten_logit(self: TFloat, eps: float | None = None) -> TFloat:
    if eps is not None and eps >= 0:
        low = cast(eps, self.dtype)
        high = 1 - low
        self = op.Clip(self, low, high) if eps <= 0.5 else op.Where(self < low, low, op.Min(self, high))
    return op.Log(self / (1 - self))
