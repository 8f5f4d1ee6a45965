"""Activations, and the dropouts that drop nothing."""

import math
from collections.abc import Callable

import torch

from torchlib.authoring import (
    COMMON,
    SELECT,
    TO_FLOAT,
    Bool,
    Scalar,
    TAny,
    TComplex,
    TFloat,
    TInexact,
    TReal,
    Value,
    aten,
    cast,
    exponential_linear,
    full,
    gate,
    indicator,
    one_to_one,
    op,
    reshape,
    select,
    softplus_tail,
    torch_op,
)

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_DROPOUTS = ("aten::dropout", "aten::feature_dropout", "aten::alpha_dropout", "aten::feature_alpha_dropout")

one_to_one(__name__, TReal, {"aten::relu": "Relu"}, promote=SELECT)
one_to_one(__name__, TInexact, {"aten::sigmoid": "Sigmoid"}, promote=TO_FLOAT)
one_to_one(__name__, TFloat, {"aten::hardswish": "HardSwish", "aten::mish": "Mish"}, promote=COMMON)


@torch_op("aten::hardtanh", trace_only=True)
def aten_hardtanh(self: TReal, min_val: Scalar = -1, max_val: Scalar = 1) -> TReal:
    return aten.clamp(self, cast(min_val, self.dtype), cast(max_val, self.dtype))


@torch_op("aten::relu6")
def aten_relu6(self: TReal) -> TReal:
    return op.Clip(self, 0, 6)


@torch_op("aten::hardsigmoid", promote=COMMON, keeps_half=True)
def aten_hardsigmoid(self: TFloat) -> TFloat:
    return op.HardSigmoid(self, alpha=1 / 6, beta=0.5)


@torch_op("aten::leaky_relu", promote=COMMON, keeps_half=True)
def aten_leaky_relu(self: TFloat, negative_slope: float = 0.01) -> TFloat:
    return op.LeakyRelu(self, alpha=negative_slope)


@torch_op("aten::rrelu", trace_only=True, promote=COMMON, when={"training": False}, keeps_half=True)
def aten_rrelu_inactive(self: TFloat, lower: float = 1 / 8, upper: float = 1 / 3) -> TFloat:
    return aten_leaky_relu(self, (lower + upper) / 2)


@torch_op("aten::prelu", trace_only=True, promote=COMMON, keeps_half=True)
def aten_prelu(self: TFloat, weight: TFloat) -> TFloat:
    return op.PRelu(self, reshape(weight, [weight.numel, *[1] * (self.rank - 2)] if self.rank else []))


@torch_op("aten::_prelu_kernel", promote=COMMON, keeps_half=True)
def aten_prelu_kernel(self: TFloat, weight: TFloat) -> TFloat:
    return op.PRelu(self, weight)


@torch_op("aten::elu", trace_only=True, promote=COMMON, keeps_half=True)
def aten_elu(self: TFloat, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> TFloat:
    unscaled = op.Elu(self, alpha=alpha) if input_scale == 1 else exponential_linear(self, alpha, input_scale)
    return unscaled * scale


@torch_op("aten::celu", promote=COMMON, keeps_half=True)
def aten_celu(self: TFloat, alpha: float = 1.0) -> TFloat:
    return op.Celu(self, alpha=alpha)


@torch_op("aten::selu", trace_only=True, promote=COMMON, keeps_half=True)
def aten_selu(self: TFloat) -> TFloat:
    return op.Selu(self, alpha=_SELU_ALPHA, gamma=_SELU_SCALE)


@torch_op("aten::gelu", promote=COMMON, keeps_half=True)
def aten_gelu(self: TFloat, approximate: str = "none") -> TFloat:
    return op.Gelu(self, approximate=approximate)


@torch_op("aten::silu", promote=COMMON, keeps_half=True)
def aten_silu(self: TFloat) -> TFloat:
    return self * gate(self)


@torch_op("aten::silu", promote=COMMON)
def aten_silu_complex(self: TComplex) -> TComplex:
    return self / (1 + op.Exp(-self))


@torch_op("aten::glu", trace_only=True, promote=COMMON, keeps_half=True)
def aten_glu(self: TFloat, dim: int = -1) -> TFloat:
    values, logits = op.Split(self, [self.size(dim) // 2] * 2, axis=dim)
    return values * gate(logits)


@torch_op("aten::softplus", trace_only=True, promote=COMMON)
def aten_softplus(self: TFloat, beta: float = 1.0, threshold: float = 20.0) -> TFloat:
    scaled = self * beta
    if beta == 1:
        smooth = op.Softplus(self)
    else:  # `scaled` may have overflowed
        smooth = (op.Relu(self) if beta >= 0 else op.Min(self, 0)) + softplus_tail(scaled) / beta
    if threshold >= -math.log(torch.finfo(self.dtype).eps):  # from there on the curve rounds to the line
        return smooth
    return op.Where(scaled > threshold, self, smooth)


@torch_op("aten::log_sigmoid", promote=COMMON)
def aten_log_sigmoid(self: TFloat) -> TFloat:
    return op.Min(self, 0) - softplus_tail(self)


@torch_op("aten::log_sigmoid_forward", promote=COMMON)
def aten_log_sigmoid_forward(self: TFloat) -> tuple[TFloat, TFloat]:
    return aten_log_sigmoid(self), op.Exp(-op.Abs(self))


@torch_op("aten::threshold", trace_only=True, promote=COMMON)
def aten_threshold(self: TReal, threshold: Scalar, value: Scalar) -> TReal:
    return select(self <= cast(threshold, self.dtype), cast(value, self.dtype), self)


@torch_op("aten::softshrink", promote=COMMON)
def aten_softshrink(self: TFloat, lambd: float = 0.5) -> TFloat:
    return self - op.Clip(self, -lambd, lambd)


@torch_op("aten::hardshrink")
def aten_hardshrink(self: TFloat, lambd: float = 0.5) -> TFloat:
    return self - op.Clip(self, -lambd, lambd) * indicator(op.Abs(self) <= lambd, self)


@torch_op("aten::_softmax", trace_only=True, promote=COMMON, keeps_half=True, when={"half_to_float": False})
@torch_op("aten::softmax.int", trace_only=True, promote=COMMON, keeps_half=True)
def aten_softmax(self: TFloat, dim: int) -> TFloat:
    return _along(op.Softmax, self, dim)


@torch_op(
    "aten::_log_softmax", trace_only=True, promote=COMMON, keeps_half=True, when={"half_to_float": False}
)
@torch_op("aten::log_softmax.int", trace_only=True, promote=COMMON, keeps_half=True)
def aten_log_softmax(self: TFloat, dim: int) -> TFloat:
    return _along(op.LogSoftmax, self, dim)


def _along(normalise: Callable[..., Value], x: Value, dim: int) -> Value:
    return normalise(x, axis=dim) if x.rank else normalise(x[None])[0]


@torch_op(_DROPOUTS, when={"train": False})
def aten_dropout_inactive(input: TAny, p: float) -> TAny:
    return op.Identity(input)


@torch_op("aten::native_dropout", trace_only=True, when={"train": False})
def aten_native_dropout_inactive(input: TAny, p: float) -> tuple[TAny, Bool]:
    return input, full(input.shape, True, torch.bool)
