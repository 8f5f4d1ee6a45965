"""What can be told of a value from the nodes that made it."""

from collections.abc import Collection

import numpy as np
import torch

from torchlib.graph import dtypes
from torchlib.graph.value import Value

VIEWS = {"Reshape", "Unsqueeze", "Squeeze", "Expand", "Transpose", "Cast"}
"""Ops that hand on each element of their first input."""
_BETWEEN_CONVOLUTIONS = {
    *("BatchNormalization", "Add", "Mul", "Concat", "Cast", "MaxPool", "AveragePool", "GlobalAveragePool"),
    *("Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Gelu", "Resize"),
}
_KEEP_EXTENT = {
    *(VIEWS | _BETWEEN_CONVOLUTIONS),
    *("Sub", "Div", "Pow", "Abs", "Elu", "MatMul", "InstanceNormalization", "LayerNormalization"),
}
_NOT_NEGATIVE = {"Relu", "Abs", "Exp", "Sigmoid", "HardSigmoid", "Softmax"}
_FARTHEST = 64


def source(x: Value, through: Collection[str] = VIEWS) -> Value:
    """Follow first inputs back for as long as they are made by one of these ops."""
    while x.node is not None and x.node.op_type in through and not x.node.domain:
        x = x.node.inputs[0]  # type: ignore[assignment]
    return x


def is_stored(x: Value) -> bool:
    return (x := source(x)).const is not None or x.weight is not None


def is_stored_finite(x: Value) -> bool:
    if (x := source(x)).const is not None:
        return bool(np.isfinite(x.const).all())
    return type(x.weight) is torch.Tensor and not x.weight.is_meta and bool(x.weight.isfinite().all())


def is_feature_map(x: Value) -> bool:
    """Whether `x` comes from convolutions alone, so that a runtime may hold it in a layout of its own."""
    pending, seen = [x], set()
    while pending:
        node = pending.pop().node
        if node is None or node.op_type not in (*_BETWEEN_CONVOLUTIONS, "Conv"):
            return False
        if node.op_type != "Conv" and node not in seen:
            seen.add(node)
            pending += [y for y in node.inputs if y is not None and not is_stored(y)]
    return True


def convolved_axes(x: Value) -> int:
    """The spatial rank of a convolution whose extent `x` still has, or 0. Such an axis is never empty."""
    for _ in range(_FARTHEST):
        if x.node is None or x.node.op_type not in _KEEP_EXTENT:
            break
        x = next((y for y in x.node.inputs if y is not None and not is_stored(y)), x)
    return len(x.dims or (0, 0)) - 2 if x.made_by("Conv") or x.made_by("ConvTranspose") else 0


def is_not_negative(x: Value, depth: int = 4) -> bool:
    """Whether each element is sure to be at least 0, or else NaN."""
    node = (x := source(x, VIEWS - {"Cast"})).node
    if x.const is not None:
        return x.const.size == 1 and x.const.item() >= 0
    if node is None or not depth:
        return False
    inputs = [y for y in node.inputs if y is not None]
    if node.op_type == "Clip":
        return len(inputs) == 3 and all(is_not_negative(y, depth - 1) for y in inputs[1:])
    if node.op_type in ("Concat", "MaxPool", "Mul", "Add"):
        return all(is_not_negative(y, depth - 1) for y in inputs)
    return node.op_type in _NOT_NEGATIVE


def is_cast_from_whole_numbers(x: Value) -> bool:
    dtype = source(x).dtype
    return dtype in dtypes.INTS or dtype in dtypes.BOOL


def is_cast_from_bool(x: Value) -> bool:
    return source(x).dtype in dtypes.BOOL
