"""Sums, products and signs."""

import math

import torch

from torchlib.authoring import (
    COMMON,
    TO_FLOAT,
    Scalar,
    TBool,
    TFloat,
    TInexact,
    TNumber,
    TOrdered,
    cast,
    cast_like,
    one_to_one,
    op,
    select,
    torch_op,
)
from torchlib.ops.elementwise.names import with_prim, with_scalar, with_scalar_and_prim

_DEGREE, _RADIAN = math.pi / 180, 180 / math.pi

one_to_one(__name__, TNumber, {with_prim("neg"): "Neg", with_prim("abs"): "Abs"}, promote=COMMON)
one_to_one(__name__, TBool, {with_scalar_and_prim("mul"): "And"}, promote=COMMON)


@torch_op(with_scalar_and_prim("add"), promote=COMMON, keeps_half=True)
def aten_add(self: TNumber, other: TNumber, alpha: Scalar = 1) -> TNumber:
    return self + other * cast_like(alpha, other)


@torch_op(with_scalar_and_prim("add"), promote=COMMON)
def aten_add_bool(self: TBool, other: TBool, alpha: Scalar = True) -> TBool:
    return self | (other & op.CastLike(alpha, other))


@torch_op(with_scalar_and_prim("sub"), promote=COMMON, keeps_half=True)
def aten_sub(self: TNumber, other: TNumber, alpha: Scalar = 1) -> TNumber:
    return self - other * cast_like(alpha, other)


@torch_op(with_scalar("rsub"), promote=COMMON, keeps_half=True)
def aten_rsub(self: TNumber, other: TNumber, alpha: Scalar = 1) -> TNumber:
    return aten_sub(other, self, alpha)


@torch_op(with_scalar_and_prim("mul"), promote=COMMON, keeps_half=True)
def aten_mul(self: TNumber, other: TNumber) -> TNumber:
    return self * other


@torch_op("aten::addcmul", promote=COMMON)
def aten_addcmul(self: TNumber, tensor1: TNumber, tensor2: TNumber, value: Scalar = 1) -> TNumber:
    return self + cast_like(value, self) * tensor1 * tensor2


@torch_op("aten::addcdiv", promote=TO_FLOAT)
def aten_addcdiv(self: TInexact, tensor1: TInexact, tensor2: TInexact, value: Scalar = 1) -> TInexact:
    return self + cast_like(value, self) * tensor1 / tensor2


@torch_op(("aten::lerp.Scalar", "aten::lerp.Tensor"), trace_only=True, promote=COMMON)
def aten_lerp(self: TInexact, end: TInexact, weight: TInexact) -> TInexact:
    """From the nearer end, so that weights of 0 and 1 give the ends exactly."""
    near = op.Abs(weight) < 0.5
    return select(near, self, end) + (weight - cast(~near, weight.dtype)) * (end - self)


@torch_op(with_prim("sign"))
def aten_sign(self: TOrdered) -> TOrdered:
    """Sign would keep NaN, which is 0 here."""
    return op.CastLike(op.Cast(self > 0, to=torch.int32) - op.Cast(self < 0, to=torch.int32), self)


@torch_op("aten::deg2rad", promote=TO_FLOAT)
def aten_deg2rad(self: TFloat) -> TFloat:
    return self * _DEGREE


@torch_op("aten::rad2deg", promote=TO_FLOAT)
def aten_rad2deg(self: TFloat) -> TFloat:
    return self * _RADIAN
