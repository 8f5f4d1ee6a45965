"""True, truncated and floored division, and their remainders."""

import itertools

import numpy as np
import torch

from torchlib.authoring import (
    COMMON,
    SELECT,
    STEPWISE,
    TO_FLOAT,
    TFloat,
    TInexact,
    TInt,
    TReal,
    TSignedInt,
    TUnsignedInt,
    Value,
    anywhere,
    broadcast,
    cast,
    indicator,
    loop,
    op,
    torch_op,
    trunc,
    unit,
)
from torchlib.ops.elementwise.names import with_prim, with_scalar_and_prim

_TRUE = ("aten::div.Tensor", "aten::div.Scalar", "aten::true_divide.Tensor", "aten::true_divide.Scalar")
_WITH_MODE = ("aten::div.Tensor_mode", "aten::div.Scalar_mode")
_FLOORED = ("aten::floor_divide", "aten::floor_divide.Scalar")
_POWERS_OF_TWO = {2.0**n for n in range(24)}
_TINY = 2.0**-60
_REMAINDER = (*with_scalar_and_prim("remainder"), "aten::remainder.Scalar_Tensor")


@torch_op("prims::div", promote=COMMON, keeps_half=True)
@torch_op(_TRUE + _WITH_MODE, promote=TO_FLOAT, keeps_half=True)
def aten_div(self: TInexact, other: TInexact) -> TInexact:
    return self / other


@torch_op("prims::div", promote=COMMON)
@torch_op(_WITH_MODE, promote=STEPWISE, when={"rounding_mode": "trunc"})
def aten_div_trunc_int(self: TInt, other: TInt) -> TInt:
    return self / other


@torch_op(_WITH_MODE, promote=STEPWISE, when={"rounding_mode": "trunc"})
def aten_div_trunc_float(self: TFloat, other: TFloat) -> TFloat:
    return trunc(self / other)


@torch_op(_FLOORED, promote=STEPWISE)
@torch_op(_WITH_MODE, promote=STEPWISE, when={"rounding_mode": "floor"})
def aten_div_floor_unsigned(self: TUnsignedInt, other: TUnsignedInt) -> TUnsignedInt:
    return self / other


@torch_op(_FLOORED, promote=STEPWISE)
@torch_op(_WITH_MODE, promote=STEPWISE, when={"rounding_mode": "floor"})
def aten_div_floor_signed(self: TSignedInt, other: TSignedInt) -> TSignedInt:
    """ONNX Div truncates, so step down where an inexact quotient is negative."""
    flip = 1 - 2 * indicator(other == -1, other)  # dividing the lowest integer by -1 would trap
    quotient = self / (other * flip) * flip
    negative = op.Xor(self < 0, other < 0)
    return quotient - op.CastLike((quotient * other != self) & negative, quotient)


def _is_whole_power_of_two(x: Value) -> bool:
    """For these Mod can be avoided, which takes as long as forty additions."""
    return (
        x.dtype == torch.float32
        and x.const is not None
        and x.const.size == 1
        and x.const.item() in _POWERS_OF_TWO
    )


def _halves(x: Value) -> tuple[Value, Value]:
    """Two parts of a float32, with 12 bits each, so that a product of parts is exact (Veltkamp's split)."""
    spread = x * (2**12 + 1)
    high = spread - (spread - x)
    return high, x - high


def _less_product(x: Value, a: Value, b: Value) -> Value:
    """`x - a * b`, with the right sign however nearly they cancel."""
    for left, right in itertools.product(_halves(a), _halves(b)):
        x = x - left * right
    return x


def _overshoots(remainder: Value, divisor: Value) -> Value:
    """Whether a truncated quotient lies above the floored one."""
    return (remainder != 0) & op.Xor(divisor < 0, remainder < 0)


@torch_op(_FLOORED, trace_only=True, promote=STEPWISE)
@torch_op(_WITH_MODE, trace_only=True, promote=STEPWISE, when={"rounding_mode": "floor"})
def aten_div_floor_float(self: TFloat, other: TFloat) -> TFloat:
    """From the exact remainder, as in Python: 1.0 / 0.1 rounds up to 10, but 1.0 // 0.1 is 9."""
    if _is_whole_power_of_two(other):
        # The quotient is exact, unless it underflows: -1e-45 // 2 is -1. An infinity gives NaN.
        return op.Floor((self + op.Clip(self, -_TINY, 0) * other) / other) - (self - self)
    if (
        self.dtype == torch.float32
        and other.const is not None
        and np.all((other.const > _TINY) & (other.const < 1 / _TINY))
    ):
        floor = op.Floor(self / other)
        return floor - indicator(_less_product(self, floor, other) < 0, self) - (self - self)
    remainder = op.Mod(self, other, fmod=1)
    quotient = (self - remainder) / other - indicator(_overshoots(remainder, other), self)
    floor = op.Floor(quotient)
    nearest = floor + indicator(quotient - floor > 0.5, self)
    exact = self / other
    return op.Where(other == 0, exact, op.Abs(nearest) * unit(exact))


@torch_op(with_scalar_and_prim("fmod"), promote=SELECT)
def aten_fmod(self: TReal, other: TReal) -> TReal:
    return op.Mod(self, other, fmod=1)


@torch_op(_REMAINDER, promote=SELECT)
def aten_remainder_int(self: TInt, other: TInt) -> TInt:
    return op.Mod(self, other)


@torch_op(_REMAINDER, trace_only=True, promote=SELECT)
def aten_remainder_float(self: TFloat, other: TFloat) -> TFloat:
    if _is_whole_power_of_two(other):  # then each step is exact. A zero takes the sign of `self`
        return self * 0 - (aten_div_floor_float(self, other) * other - self)
    remainder = op.Mod(self, other, fmod=1)
    if other.const is not None and np.all((other.const > 0) & np.isfinite(other.const)):
        return remainder - (0 - indicator(remainder < 0, self) * other)  # subtracting 0.0 keeps -0.0
    return remainder - op.Where(_overshoots(remainder, other), -other, 0)


@torch_op(with_prim("gcd"), trace_only=True, promote=COMMON)
def aten_gcd(self: TInt, other: TInt) -> TInt:
    """Euclid's algorithm, until the last element is done."""

    def step(_: Value, a: Value, b: Value) -> tuple[Value, Value]:
        done = indicator(b == 0, b)
        return b + a * done, op.Mod(a, b + done, fmod=1)

    state = broadcast(op.Abs(other), op.Abs(self))
    return loop(None, step, state, proceed=lambda _, b: anywhere(b != 0))[0]


@torch_op("aten::lcm", trace_only=True, promote=COMMON)
def aten_lcm(self: TInt, other: TInt) -> TInt:
    """As in C, small integers lose their sign before they wrap."""
    divisor = aten_gcd(self, other)
    share = self / (divisor + indicator(divisor == 0, divisor))
    wide = torch.int32 if self.dtype.itemsize < 4 else self.dtype
    return cast(op.Abs(cast(share, wide) * cast(other, wide)), self.dtype)
