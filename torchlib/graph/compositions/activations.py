"""Activations in float64, and in float32 where ONNX Runtime's kernel is slow or loses the tail."""

import math
from typing import Any

import numpy as np
import torch

from torchlib.graph import dtypes
from torchlib.graph.context import builder, op
from torchlib.graph.control import branch
from torchlib.graph.inference import Type
from torchlib.graph.legalise import composition, native
from torchlib.graph.numerics import expm1, softplus_tail
from torchlib.graph.value import Node, Value

_VIEWS = {"Reshape", "Unsqueeze", "Squeeze", "Expand", "Transpose", "Cast"}
_PROJECTIONS = {"Conv", "MatMul", "Gemm"}
_AFTER_PROJECTIONS = _VIEWS | {"Add", "Split", "Slice", "BatchNormalization"}


@composition("Sigmoid", distrust=dtypes.WIDE_FLOATS)
def _sigmoid(x: Value) -> Value:
    """The kernel is accurate only next to 1: it is 0.5% off at -12, and gives 0 at -18."""
    return op.Reciprocal(op.Exp(-x) + 1)


def _logit_of(y: Value) -> Value | None:
    """The `x` of which `y` is the composed sigmoid."""
    for op_type in ("Reciprocal", "Add", "Exp", "Neg"):
        node = y.made_by(op_type)
        if node is None or any(x.const is None or x.const.tolist() != 1 for x in node.inputs[1:]):
            return None
        y = node.inputs[0]
    return y


def gate(x: Value) -> Value:
    """A sigmoid for scaling activations, where the tail does not matter and runtimes fuse the kernel."""
    return op.Sigmoid(x) if x.dtype.to_real() == torch.float64 else native("Sigmoid", x)


def as_gate(factor: Value, x: Value) -> Value | None:
    """`factor` by way of `gate`, if it is a sigmoid that gates `x`: one of `x` itself, or a learnt one."""
    view: Any = factor.node
    if view and view.op_type in _VIEWS:
        inner = as_gate(view.inputs[0], x)
        if inner is None:
            return None
        copy = Node(view.op_type, [inner, *view.inputs[1:]], view.attributes)
        return builder().append(copy, [Type(factor.dtype, factor.dims)])[0]
    if (logit := _logit_of(factor)) is None:
        return None
    scaling = logit.made_by("Mul")
    is_own = logit is x or (scaling and any(operand is x for operand in scaling.inputs))
    return gate(logit) if is_own or (_is_projected(logit) and _is_activation(x)) else None


def _is_projected(x: Value, depth: int = 6) -> bool:
    """Whether `x` comes from a linear layer or a convolution a few steps back."""
    if x.node is None or not depth or x.node.op_type not in _PROJECTIONS | _AFTER_PROJECTIONS:
        return False
    return x.node.op_type in _PROJECTIONS or any(
        _is_projected(y, depth - 1) for y in x.node.inputs if y is not None
    )


def _is_activation(x: Value) -> bool:
    """A product with a scale, a mask, an exponential or another probability may rest on its tail."""
    while view := next(filter(None, map(x.made_by, _VIEWS)), None):
        x = view.inputs[0]
    is_varying = x.const is None and x.weight is None and x.dtype.is_floating_point
    return is_varying and not any(map(x.made_by, ("Exp", "Reciprocal", "Softmax")))


@composition("Softplus", distrust=[torch.float32])
def _softplus(x: Value) -> Value:
    return op.Relu(x) + softplus_tail(x)


@composition("Mish", distrust=[torch.float32])
def _mish(x: Value) -> Value:
    """tanh(log(1 + e)) is n / (n + 2) with n = e (e + 2), which needs no logarithm."""
    e = op.Exp(x)
    return x / (1 + 2 / (e * (e + 2)))


@composition("PRelu", distrust=[torch.float32])
def _prelu(x: Value, slope: Value) -> Value:
    """Four times as fast as the kernel, which branches. It needs a finite slope, which it multiplies by 0."""
    is_finite = _is_finite(slope) or op.ReduceL1(slope, keepdims=0) < math.inf
    return branch(is_finite, lambda: op.Relu(x) + op.Min(x, 0) * slope, lambda: op.Where(x > 0, x, x * slope))


def _is_finite(x: Any) -> bool:
    """Whether `x` is stored in the model, and finite there."""
    while node := next(filter(None, map(x.made_by, ("Reshape", "Unsqueeze", "Cast"))), None):
        x = node.inputs[0]
    if x.const is not None:
        return bool(np.isfinite(x.const).all())
    return type(x.weight) is torch.Tensor and not x.weight.is_meta and bool(x.weight.isfinite().all())


@composition("Relu")
def _relu(x: Value) -> Value:
    return op.Max(x, 0)


@composition("LeakyRelu")
def _leaky_relu(x: Value, alpha: float = 0.01) -> Value:
    return op.PRelu(x, alpha)


def exponential_linear(x: Value, alpha: float, rate: float) -> Value:
    return op.Relu(x) + alpha * expm1(op.Min(x, 0) * rate)


@composition("Elu")
def _elu(x: Value, alpha: float = 1.0) -> Value:
    return exponential_linear(x, alpha, 1)


@composition("Celu")
def _celu(x: Value, alpha: float = 1.0) -> Value:
    return exponential_linear(x, alpha, 1 / alpha)


@composition("Selu")
def _selu(x: Value, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Value:
    return gamma * exponential_linear(x, alpha, 1)


@composition("HardSigmoid")
def _hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return op.Clip(x * alpha + beta, 0, 1)


@composition("HardSwish")
def _hard_swish(x: Value) -> Value:
    return x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@composition("Gelu")
def _gelu(x: Value, approximate: str = "none") -> Value:
    """In the order of operations that ONNX Runtime fuses."""
    if approximate == "tanh":
        return x * 0.5 * (op.Tanh((x + x**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (op.Erf(x / math.sqrt(2)) + 1)


@composition("LogSoftmax", distrust=[torch.float64])
def _log_softmax(x: Value, axis: int = -1) -> Value:
    """The float64 kernel does not spread NaN over a row that holds an infinity."""
    axes = [axis % x.rank]
    shifted = x - op.ReduceMax(x, axes)
    return shifted - op.Log(op.ReduceSum(op.Exp(shifted), axes))
