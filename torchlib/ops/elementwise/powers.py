"""Powers and roots."""

import torch

from torchlib.authoring import (
    COMMON,
    TO_FLOAT,
    TFloat,
    TInexact,
    TNumber,
    Value,
    aten,
    cast,
    dtypes,
    full,
    make_complex,
    one_to_one,
    op,
    power,
    torch_op,
)
from torchlib.ops.elementwise.names import with_prim

_LARGEST_MULTIPLIED = 8
"""Up to this exponent, multiplying is as accurate as Pow needs to be, and five times as fast."""

one_to_one(
    __name__, TInexact, {with_prim("sqrt"): "Sqrt", with_prim("reciprocal"): "Reciprocal"}, promote=TO_FLOAT
)


@torch_op(with_prim("rsqrt"), promote=TO_FLOAT, keeps_half=True)
def aten_rsqrt(self: TInexact) -> TInexact:
    return op.Reciprocal(op.Sqrt(self))


@torch_op(("aten::pow.Tensor_Tensor", "aten::pow.Scalar", "prims::pow"), promote=COMMON, keeps_half=True)
def aten_pow(self: TNumber, exponent: TNumber) -> TNumber:
    return op.Pow(self, exponent)


@torch_op("aten::pow.Tensor_Scalar", trace_only=True, promote=COMMON, keeps_half=True)
def aten_pow_scalar(self: TNumber, exponent: TNumber) -> TNumber:
    """As in PyTorch, small powers are products and roots, which differ from Pow at infinity."""
    if self.dtype in dtypes.INTS or exponent.real.const is None:
        return op.Pow(self, exponent)
    if self.dtype.is_complex and (exponent.imag.const is None or exponent.imag.const.any()):
        return op.Pow(self, exponent)
    n = float(exponent.real.const)
    if n == 0:
        return full(self.shape, 1, self.dtype)
    if n in (2, 3) and not self.dtype.is_complex:
        return op.Pow(self, exponent)  # these are fast, and what the fusions of norms and GELU look for
    if abs(n) == 0.5:
        result = op.Sqrt(self)
    elif n.is_integer() and -2 <= n <= (3 if self.dtype.is_complex else _LARGEST_MULTIPLIED):
        result = power(self, abs(int(n)))
    else:
        return op.Pow(self, exponent)
    return result if n > 0 else op.Reciprocal(result)


@torch_op(("aten::float_power.Tensor_Tensor", "aten::float_power.Scalar"), trace_only=True)
def aten_float_power(self: Value, exponent: Value) -> Value:
    return op.Pow(*_in_double_precision(self, exponent))


@torch_op("aten::float_power.Tensor_Scalar", trace_only=True)
def aten_float_power_scalar(self: Value, exponent: Value) -> Value:
    return aten_pow_scalar(*_in_double_precision(self, exponent))


def _in_double_precision(*operands: Value) -> list[Value]:
    dtype = torch.complex128 if any(x.dtype.is_complex for x in operands) else torch.float64
    return [cast(x, dtype) for x in operands]


@torch_op("aten::square", trace_only=True)
def aten_square(self: Value) -> Value:
    return aten.pow.Tensor_Scalar(self, 2)


@torch_op(with_prim("hypot"), promote=TO_FLOAT)
def aten_hypot(self: TFloat, other: TFloat) -> TFloat:
    return op.Abs(make_complex(self, other))
