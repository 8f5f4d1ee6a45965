"""Independent streams of uniform, exponential and normal numbers, in float32 or float64.

ONNX Runtime seeds a linear generator with each node's position in its graph. So three neighbouring nodes obey
`a - 2b + c = 0` modulo 1, and nodes in like subgraphs draw the very same numbers. A seed of our own would
repeat in every process. Every stream but a model's first is therefore the difference of one of each kind.
"""

import math
import random
from typing import Any

import torch

from torchlib.authoring import Sizes, Value, builder, full, is_static, op


def digits(dtype: torch.dtype) -> int:
    """The bits of a float's significand."""
    return 1 - round(math.log2(torch.finfo(dtype).eps))


def _draw(op_type: str, shape: Sizes, dtype: torch.dtype, **attributes: Any) -> Value:
    if shape and is_static(*shape):
        return getattr(op, op_type)(shape=list(shape), dtype=dtype, **attributes)
    return getattr(op, f"{op_type}Like")(full(shape, 0, torch.float32), dtype=dtype, **attributes)


def uniform(shape: Sizes, dtype: torch.dtype) -> Value:
    """In [0, 1)."""
    fresh, stream = _draw("RandomUniform", shape, dtype), next(builder().streams)
    if stream == 0:
        return fresh
    seed = random.Random(stream).randrange(1, 2**24)  # the attribute is a float32
    mixed = fresh - _draw("RandomUniform", shape, dtype, seed=float(seed))
    return op.Min(mixed - op.Floor(mixed), 1 - 2.0 ** -digits(dtype))


def exponential(shape: Sizes, dtype: torch.dtype) -> Value:
    """Of mean 1, and neither 0 nor infinite."""
    return -op.Log(op.Max(uniform(shape, dtype), 2.0 ** -digits(dtype)))


def normal(shape: Sizes, dtype: torch.dtype) -> Value:
    if next(builder().streams) == 0:
        return _draw("RandomNormal", shape, dtype)
    return box_muller(uniform(shape, dtype), uniform(shape, dtype))


def box_muller(radius: Value, turn: Value) -> Value:
    """A standard normal number from two uniform ones."""
    return op.Sqrt(-2 * op.Log(1 - radius)) * op.Cos(2 * math.pi * turn)
