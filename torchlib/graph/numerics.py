"""Accurate building blocks that ONNX lacks, for float32 and float64.

They avoid Where if they can: ONNX Runtime's takes 25 times as long as an Add on an irregular mask, and turns
a -0.0 from its first branch into 0.0.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchlib.graph.context import builder, op
from torchlib.graph.tensors import cast, const
from torchlib.graph.value import Complex, Value, same_dims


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
    return op.ReduceMax(cast(condition, torch.int32), keepdims=0) > 0


def finite(x: Value) -> Value:
    """`x` with the largest finite numbers in place of infinities."""
    largest = torch.finfo(x.dtype).max
    return op.Clip(x, -largest, largest)


def select(condition: Value, a: Value, b: Value) -> Value:
    """Where, keeping the sign of zeros."""
    if isinstance(a, Complex):
        return Complex(select(condition, a.real, b.real), select(condition, a.imag, b.imag))
    if a.dtype == torch.bool:
        return (condition & a) | (~condition & b)
    if builder().target == "onnx" or not a.dtype.is_floating_point:
        return op.Where(condition, a, b)
    if _lacks_negative_zero(a):
        negated = condition.made_by("Not")  # the optimiser would swap the branches to be rid of it
        return op.Where(op.Xor(negated.inputs[0], True) if negated else condition, a, b)
    if _lacks_negative_zero(b):
        return select(~condition, b, a)
    if same_dims(a.dims, b.dims) and same_dims(a.dims, condition.dims):  # and no branch to mispredict
        both, index = op.Concat(b[None], a[None], axis=0), cast(condition, torch.int32)[None]
        return op.Squeeze(op.GatherElements(both, index), [0])
    one = const(1, a.dtype)
    return select(condition, a, one) * select(condition, one, b)


def _lacks_negative_zero(x: Value) -> bool:
    return x.const is not None and not np.any((x.const == 0) & np.signbit(x.const))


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
    """log(1 + x), plus to first order what rounding 1 + x lost. Outside [-0.5, 1] that is negligible."""
    near = op.Clip(x, -0.5, 1)
    rounded = near + 1
    return (near - (rounded - 1)) / rounded - (0 - op.Log(x + 1))  # subtracting keeps -0.0


def softplus_tail(x: Value) -> Value:
    """log(1 + exp(-|x|)), by which softplus exceeds max(x, 0)."""
    small = op.Exp(-op.Abs(x))
    rounded = small + 1
    return op.Log(rounded) + (small - (rounded - 1))


def atan2(y: Value, x: Value) -> Value:
    rise = op.Abs(y)
    run = op.Abs(x) + indicator(y == 0, x)  # which avoids 0 / 0
    acute = op.Where(rise == run, math.pi / 4, op.Atan(rise / run))
    return op.Abs(acute - math.pi * indicator(signbit(x), x)) * unit(y)
