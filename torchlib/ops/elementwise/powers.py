"""Powers and roots."""

from torchlib.authoring import (
    COMMON,
    TO_FLOAT,
    TBool,
    TFloat,
    TInexact,
    TNumber,
    Value,
    aten,
    dtypes,
    full,
    make_complex,
    one_to_one,
    op,
    torch_op,
)
from torchlib.graph.numerics import power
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


@torch_op("aten::pow.Tensor_Scalar", trace_only=True, promote=COMMON)
def aten_pow_bool(self: TBool, exponent: TBool) -> TBool:
    return self | ~exponent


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


@torch_op("aten::square", trace_only=True)
def aten_square(self: Value) -> Value:
    return aten.pow.Tensor_Scalar(self, 2)


@torch_op(with_prim("hypot"), promote=TO_FLOAT)
def aten_hypot(self: TFloat, other: TFloat) -> TFloat:
    return op.Abs(make_complex(self, other))
