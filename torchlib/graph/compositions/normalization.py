"""Normalisations written out, for float64, for very long rows and for opsets that lack them."""

from collections.abc import Sequence
from typing import Any

import torch

from torchlib.graph.context import op
from torchlib.graph.legalise import composition
from torchlib.graph.summation import mean_over
from torchlib.graph.tensors import at_least, cast, strict
from torchlib.graph.value import Value


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The mean and the biased variance, with the axes kept."""
    mean = mean_over(x, axes, keepdim=True)
    centred = x - mean
    return mean, mean_over(centred * centred, axes, keepdim=True)


def per_channel(numbers: Value, x: Value) -> Value:
    """`numbers`, shaped to broadcast along axis 1 of `x`."""
    return cast(numbers, x.dtype)[(..., *[None] * (x.rank - 2))]


@composition("BatchNormalization")
def _batch_normalization(
    x: Value, *parameters: Value, epsilon: float = 1e-5, training_mode: int = 0, **_: Any
) -> Value | None:
    scale, bias, mean, variance = (per_channel(numbers, x) for numbers in parameters)
    return None if training_mode else (x - mean) * (scale / op.Sqrt(variance + epsilon)) + bias


@composition("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, epsilon: float = 1e-5) -> Value:
    wide = at_least(x, torch.float32)
    mean, variance = moments(wide, list(range(2, x.rank)))
    scaled = (wide - mean) * (per_channel(scale, wide) / op.Sqrt(variance + epsilon))
    return cast(scaled + per_channel(bias, wide), x.dtype)


@composition("LayerNormalization")
def layer_normalization(
    x: Value, scale: Value, bias: Value | None = None, axis: int = -1, epsilon: float = 1e-5, **_: Any
) -> tuple[Value, Value, Value]:
    wide = at_least(x, torch.float32)
    mean, variance = moments(wide, list(range(axis % x.rank, x.rank)))
    inverse = op.Reciprocal(op.Sqrt(variance + epsilon))
    scaled = cast((wide - mean) * inverse, x.dtype) * scale
    return scaled if bias is None else scaled + bias, cast(mean, torch.float32), cast(inverse, torch.float32)


@composition("RMSNormalization")
def rms_normalization(x: Value, scale: Value, axis: int = -1, epsilon: float = 1e-5, **_: Any) -> Value:
    """Runtimes fuse this pattern if it has Pow and negative axes. That would round a float64 epsilon."""
    wide = at_least(x, torch.float32)
    squares = wide * wide if x.dtype == torch.float64 else op.Pow(wide, 2)
    power = strict("ReduceMean", squares, list(range(axis % x.rank - x.rank, 0)))
    return cast(wide / op.Sqrt(power + epsilon), scale.dtype) * scale
