"""Making complex tensors and taking them apart."""

import math

import torch

from torchlib.authoring import (
    TO_FLOAT,
    Bool,
    TAny,
    TComplex,
    TFloat,
    Value,
    atan2,
    aten,
    from_pair,
    full,
    indicator,
    make_complex,
    op,
    to_pair,
    torch_op,
)
from torchlib.ops.elementwise.names import with_prim


@torch_op("aten::complex")
def aten_complex(real: TFloat, imag: TFloat) -> TComplex:
    return make_complex(real, imag)


@torch_op("aten::polar")
def aten_polar(abs: TFloat, angle: TFloat) -> TComplex:
    return make_complex(abs * op.Cos(angle), abs * op.Sin(angle))


@torch_op("aten::view_as_complex")
def aten_view_as_complex(self: TFloat) -> TComplex:
    return from_pair(self)


@torch_op("aten::view_as_real")
def aten_view_as_real(self: TComplex) -> TFloat:
    return to_pair(self)


@torch_op(with_prim("real"), trace_only=True)
def aten_real(self: Value) -> Value:
    return self.real


@torch_op(with_prim("imag"), trace_only=True)
def aten_imag(self: TComplex) -> TFloat:
    return self.imag


@torch_op(
    (*with_prim("conj"), *with_prim("conj_physical"), "aten::_conj", "aten::_conj_physical"), trace_only=True
)
def aten_conj(self: TAny) -> TAny:
    return self.conj()


@torch_op("aten::isreal", trace_only=True)
def aten_isreal(self: Value) -> Bool:
    return self.imag == 0 if self.dtype.is_complex else full(self.shape, True, torch.bool)


@torch_op("aten::angle", promote=TO_FLOAT)
def aten_angle(self: TFloat) -> TFloat:
    return op.Where(op.IsNaN(self), math.nan, indicator(self < 0, self) * math.pi)


@torch_op("aten::angle", trace_only=True, promote=TO_FLOAT)
def aten_angle_complex(self: TComplex) -> TComplex:
    return atan2(self.imag, self.real)


@torch_op("aten::sgn", trace_only=True)
def aten_sgn(self: TAny) -> TAny:
    if not self.dtype.is_complex:
        return aten.sign(self)
    modulus = op.Abs(self)
    return self / (modulus + indicator(modulus == 0, modulus))
