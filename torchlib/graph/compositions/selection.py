"""Selections for the dtypes in which ONNX Runtime's kernels are missing or wrong."""

import functools

import torch

from torchlib.graph.context import op
from torchlib.graph.legalise import composition
from torchlib.graph.value import Value

# The int64 kernels misorder values that differ in bit 31.


@composition("Max", distrust=[torch.int64])
def _max(*operands: Value) -> Value:
    return functools.reduce(lambda a, b: op.Where(a < b, b, a), operands)


@composition("Min", distrust=[torch.int64])
def _min(*operands: Value) -> Value:
    return functools.reduce(lambda a, b: op.Where(b < a, b, a), operands)


@composition("Clip", distrust=[torch.int64])
def _clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = x if low is None else op.Max(x, low)
    return x if high is None else op.Min(x, high)


@composition("Relu")
def _relu(x: Value) -> Value:
    return op.Max(x, 0)
