"""Ops on the sign, exponent and last bit of a float, by arithmetic that is exact."""

import math

import torch

from torchlib.authoring import (
    SELECT,
    TO_FLOAT,
    Bool,
    TFloat,
    TIntegral,
    TOrdered,
    Value,
    aten,
    cast,
    copysign,
    dtypes,
    indicator,
    op,
    select,
    signbit,
    torch_op,
    unit,
)
from torchlib.ops.elementwise.names import with_prim, with_scalar

_EXPONENT_SPAN = 2200
"""Scaling by a larger power of two takes any float64 to zero or infinity."""


@torch_op("aten::signbit")
def aten_signbit(self: TFloat) -> Bool:
    return signbit(self)


@torch_op("aten::signbit")
def aten_signbit_int(self: TIntegral) -> Bool:
    return self < 0


@torch_op("prims::signbit", trace_only=True)
def prims_signbit(self: TOrdered) -> TOrdered:
    """A trace gives the result the dtype of the input."""
    return indicator(aten.signbit(self), self)


@torch_op(with_scalar("copysign"), promote=TO_FLOAT)
def aten_copysign(self: TFloat, other: TFloat) -> TFloat:
    return copysign(self, other)


def _times_two_to(x: Value, exponent: Value) -> Value:
    """In three steps, since the power alone may be out of range."""
    third = op.Round(exponent / 3)
    factor = op.Pow(2, third)
    return x * factor * factor * op.Pow(2, exponent - 2 * third)


def _split(x: Value) -> tuple[Value, Value]:
    """The mantissa and exponent of a float64. The logarithm leaves a doubt of one, which is then settled."""
    size = op.Abs(x)
    is_ordinary = (size > 0) & (size < math.inf)
    nearest = op.Where(is_ordinary, op.Round(op.Log(size) / math.log(2)), 0)
    scaled = _times_two_to(x, -nearest)
    carry = indicator(is_ordinary & (op.Abs(scaled) >= 1), x)
    return scaled / (1 + carry), nearest + carry


@torch_op(("aten::frexp.Tensor", "prims::frexp"), trace_only=True)
def aten_frexp(self: TFloat) -> tuple[TFloat, Value]:
    mantissa, exponent = _split(cast(self, torch.float64))
    return cast(mantissa, self.dtype), cast(exponent, torch.int32)


@torch_op("aten::ldexp.Tensor", trace_only=True)
def aten_ldexp(self: Value, other: Value) -> Value:
    if self.dtype in dtypes.FLOATS and other.dtype in dtypes.INTS:
        exponent = op.Clip(cast(other, torch.float64), -_EXPONENT_SPAN, _EXPONENT_SPAN)
        return cast(_times_two_to(cast(self, torch.float64), exponent), self.dtype)
    if self.dtype in dtypes.INTS | dtypes.BOOL | {torch.float32}:
        return aten.mul.Tensor(self, aten.pow.Scalar(2.0, other))
    return aten.mul.Tensor(self, aten.pow.Tensor_Tensor(cast(2, self.dtype), other))


@torch_op(with_prim("nextafter"), trace_only=True, promote=SELECT)
def aten_nextafter(self: TFloat, other: TFloat) -> TFloat:
    limits = torch.finfo(self.dtype)
    x, goal = cast(self, torch.float64), cast(other, torch.float64)
    size, sign = op.Abs(x), unit(select(x == 0, goal, x))
    shrinks = goal * sign < size
    mantissa, exponent = _split(size)
    exponent = exponent - indicator(shrinks & (mantissa == 0.5), x)  # steps halve below a power of two
    step = op.Max(op.Pow(2, exponent - 1) * indicator(x != 0, x), limits.smallest_normal) * limits.eps
    moved = op.Where(op.IsInf(x), limits.max, size + op.Where(shrinks, -step, step))
    return cast(select((x == goal) | op.IsNaN(goal), goal, moved * sign), self.dtype)
