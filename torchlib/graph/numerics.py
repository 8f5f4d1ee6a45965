"""Elementary functions that ONNX lacks, accurate in float32 and float64.

They avoid Where if they can: on an irregular mask it can take 25 times as long as an Add.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from torchlib.graph.context import op
from torchlib.graph.tensors import cast
from torchlib.graph.value import Value

_TWICE_ATANH_OF_HALF = (0.99999984, 0.08334481, 0.01237287, 0.00267216)
"""2 atanh(z / 2) / z in powers of z * z, to 2e-7 for z up to 2/3."""


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """By Horner's rule. The constant term comes first."""
    result: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def power(x: Value, exponent: int) -> Value:
    """A positive whole power, by repeated squaring."""
    if exponent == 1:
        return x
    root = power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def cast_like(x: Any, like: Value) -> Value:
    """Unlike CastLike, this makes a Python number complex beside a complex value."""
    return cast(x, like.dtype)


def indicator(condition: Value, like: Value) -> Value:
    """1 where the condition holds and 0 elsewhere."""
    return cast_like(condition, like)


def anywhere(condition: Value) -> Value:
    return op.ReduceSum(cast(condition, torch.float32), keepdims=0) > 0


def finite(x: Value) -> Value:
    """`x` with the largest finite numbers in place of infinities."""
    largest = torch.finfo(x.dtype).max
    return op.Clip(x, -largest, largest)


def signbit(x: Value) -> Value:
    """The reciprocal shows the sign of a zero. That of a NaN cannot be read."""
    return x + op.Reciprocal(x) < 0


def unit(x: Value) -> Value:
    """1 or -1 by the sign bit, so also for zeros. NaN stays NaN."""
    return op.Clip(x + op.Reciprocal(x), -1, 1)


def copysign(x: Value, sign: Value) -> Value:
    return op.Abs(x) * (1 - 2 * indicator(signbit(sign), x))


def trunc(x: Value) -> Value:
    return op.Floor(op.Abs(x)) * unit(x)


def expm1(x: Value) -> Value:
    """tanh(x / 2) is (e^x - 1) / (e^x + 1), without the cancellation."""
    return op.Tanh(x * 0.5) * (op.Exp(x) + 1)


def log1p(x: Value) -> Value:
    """log(1 + x), plus what rounding 1 + x lost. Outside [-0.5, 1] that is negligible."""
    near = op.Clip(x, -0.5, 1)
    return near - (near + 1 - 1 - op.Log(x + 1))  # subtracting keeps -0.0


def softplus_tail(x: Value) -> Value:
    """log(1 + exp(-|x|)), by which softplus exceeds max(x, 0)."""
    if x.dtype == torch.float32:  # Log costs more than a series
        z = op.Reciprocal(op.Exp(op.Abs(x)) + 0.5)
        return z * polynomial(z * z, _TWICE_ATANH_OF_HALF)
    small = op.Exp(-op.Abs(x))
    rounded = small + 1
    return op.Log(rounded) + (small - (rounded - 1))


def atan2(y: Value, x: Value) -> Value:
    rise = op.Abs(y)
    run = op.Abs(x) + indicator(y == 0, x)  # which avoids 0 / 0
    acute = op.Where(rise == run, math.pi / 4, op.Atan(rise / run))
    return op.Abs(acute - math.pi * indicator(signbit(x), x)) * unit(y)
