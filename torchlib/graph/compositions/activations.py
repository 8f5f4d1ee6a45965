"""Activations from elementary functions."""

import math

import torch

from torchlib.graph.context import op
from torchlib.graph.legalise import composition
from torchlib.graph.numerics import expm1, softplus_tail
from torchlib.graph.tensors import native, select
from torchlib.graph.value import Value


@composition("Sigmoid")
def sigmoid(x: Value) -> Value:
    return op.Reciprocal(op.Exp(-x) + 1)


def gate(x: Value) -> Value:
    """A sigmoid for scaling activations, where the tail does not matter and runtimes fuse the kernel."""
    return op.Sigmoid(x) if x.dtype.to_real() == torch.float64 else native("Sigmoid", x)


@composition("Softplus")
def softplus(x: Value) -> Value:
    return op.Relu(x) + softplus_tail(x)


@composition("Mish")
def mish(x: Value) -> Value:
    """tanh(log(1 + e)) is n / (n + 2) with n = e (e + 2), which needs no logarithm."""
    e = op.Exp(x)
    return x / (1 + 2 / (e * (e + 2)))


@composition("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    return select(x > 0, x, x * slope)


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


@composition("LogSoftmax")
def log_softmax(x: Value, axis: int = -1) -> Value:
    axes = [axis % x.rank]
    shifted = x - op.ReduceMax(x, axes)
    return shifted - op.Log(op.ReduceSum(op.Exp(shifted), axes))
