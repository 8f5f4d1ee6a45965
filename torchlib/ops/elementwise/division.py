"""True, truncated and floored division."""

from torchlib.authoring import (
    STEPWISE,
    TO_FLOAT,
    TFloat,
    TInexact,
    TInt,
    TSignedInt,
    TUnsignedInt,
    op,
    torch_op,
)

_TRUE = ("aten::div.Tensor", "aten::div.Scalar", "aten::true_divide.Tensor", "aten::true_divide.Scalar")
_WITH_MODE = ("aten::div.Tensor_mode", "aten::div.Scalar_mode")
_FLOORED = ("aten::floor_divide", "aten::floor_divide.Scalar")


@torch_op(_TRUE + _WITH_MODE, promote=TO_FLOAT, keeps_half=True)
def aten_div(self: TInexact, other: TInexact) -> TInexact:
    return self / other


@torch_op(_WITH_MODE, promote=STEPWISE, when={"rounding_mode": "trunc"})
def aten_div_trunc_int(self: TInt, other: TInt) -> TInt:
    return self / other


@torch_op(_WITH_MODE, promote=STEPWISE, when={"rounding_mode": "trunc"})
def aten_div_trunc_float(self: TFloat, other: TFloat) -> TFloat:
    quotient = self / other
    return op.Where(quotient < 0, op.Ceil(quotient), op.Floor(quotient))


@torch_op(_FLOORED, promote=STEPWISE)
@torch_op(_WITH_MODE, promote=STEPWISE, when={"rounding_mode": "floor"})
def aten_div_floor_unsigned(self: TUnsignedInt, other: TUnsignedInt) -> TUnsignedInt:
    return self / other


@torch_op(_FLOORED, promote=STEPWISE)
@torch_op(_WITH_MODE, promote=STEPWISE, when={"rounding_mode": "floor"})
def aten_div_floor_signed(self: TSignedInt, other: TSignedInt) -> TSignedInt:
    """ONNX Div truncates, so step down where an inexact quotient is negative."""
    quotient = self / other
    negative = op.Xor(self < 0, other < 0)
    return quotient - op.CastLike((quotient * other != self) & negative, quotient)


@torch_op(_FLOORED, promote=STEPWISE)
@torch_op(_WITH_MODE, promote=STEPWISE, when={"rounding_mode": "floor"})
def aten_div_floor_float(self: TFloat, other: TFloat) -> TFloat:
    """From the exact remainder, as in Python: 1.0 / 0.1 rounds up to 10, but 1.0 // 0.1 is 9."""
    remainder = op.Mod(self, other, fmod=1)
    overshoots = (remainder != 0) & op.Xor(other < 0, remainder < 0)
    quotient = (self - remainder) / other - op.CastLike(overshoots, self)
    floor = op.Floor(quotient)
    nearest = floor + op.CastLike(quotient - floor > 0.5, self)
    exact = self / other
    return op.Where(other == 0, exact, op.Where(quotient != 0, nearest, exact * 0))
