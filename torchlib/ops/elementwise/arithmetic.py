"""Sums, products and powers."""

from torchlib.authoring import COMMON, Scalar, TBool, TFloat, TNumber, one_to_one, op, torch_op

one_to_one(
    __name__, TNumber, {("aten::mul.Tensor", "aten::mul.Scalar"): "Mul", "aten::neg": "Neg"}, promote=COMMON
)
one_to_one(__name__, TBool, {("aten::mul.Tensor", "aten::mul.Scalar"): "And"}, promote=COMMON)


@torch_op(("aten::add.Tensor", "aten::add.Scalar"), promote=COMMON, keeps_half=True)
def aten_add(self: TNumber, other: TNumber, alpha: Scalar = 1) -> TNumber:
    return self + other * op.CastLike(alpha, other)


@torch_op(("aten::add.Tensor", "aten::add.Scalar"), promote=COMMON)
def aten_add_bool(self: TBool, other: TBool, alpha: Scalar = True) -> TBool:
    return self | (other & op.CastLike(alpha, other))


@torch_op(("aten::sub.Tensor", "aten::sub.Scalar"), promote=COMMON, keeps_half=True)
def aten_sub(self: TNumber, other: TNumber, alpha: Scalar = 1) -> TNumber:
    return self - other * op.CastLike(alpha, other)


@torch_op(("aten::rsub.Tensor", "aten::rsub.Scalar"), promote=COMMON, keeps_half=True)
def aten_rsub(self: TNumber, other: TNumber, alpha: Scalar = 1) -> TNumber:
    return aten_sub(other, self, alpha)


@torch_op(("aten::pow.Tensor_Scalar", "aten::pow.Tensor_Tensor"), promote=COMMON, keeps_half=True)
def aten_pow(self: TFloat, exponent: TFloat) -> TFloat:
    return op.Pow(self, exponent)
