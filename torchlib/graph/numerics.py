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
from torchlib.graph.control import branch, if_sizes_agree
from torchlib.graph.tensors import broadcast_shape, cast, const, iota, reshape
from torchlib.graph.value import Complex, Value, same_dims, same_size

_TWICE_ATANH_OF_HALF = (0.99999984, 0.08334481, 0.01237287, 0.00267216)
"""2 atanh(z / 2) / z in powers of z * z, to 2e-7 for z up to 2/3."""
_TOO_SMALL_TO_BRANCH = 4096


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
        return _where_as_given(condition, a, b)
    if _lacks_negative_zero(b):
        return select(~condition, b, a)
    if same_dims(a.dims, b.dims) and same_dims(a.dims, condition.dims):  # and no branch to mispredict
        both, index = op.Concat(b[None], a[None], axis=0), cast(condition, torch.int32)[None]
        return op.Squeeze(op.GatherElements(both, index), [0])
    return if_sizes_agree(select, _select_broadcast, condition, a, b)


def _where_as_given(condition: Value, a: Value, b: Value) -> Value:
    negated = condition.made_by("Not")  # the optimiser would swap the branches to be rid of it
    return op.Where(op.Xor(negated.inputs[0], True) if negated else condition, a, b)


def _select_broadcast(condition: Value, a: Value, b: Value) -> Value:
    """One Where is enough if the smaller operand turns out to hold no -0.0."""

    def by_product() -> Value:
        one = const(1, a.dtype)
        return select(condition, a, one) * select(condition, one, b)

    operands = condition, a, b
    if any(x.dims is None for x in operands) or all(map(is_small, operands)):
        return by_product()
    if (
        rows := _select_rows(condition, unexpanded(a), unexpanded(b), broadcast_shape(*operands))
    ) is not None:
        return rows
    if a.dtype.itemsize < 4:
        return by_product()
    extent = lambda x: sum(not same_size(size, 1) for size in unexpanded(x).dims or ())
    chosen, first, second = (~condition, b, a) if extent(b) < extent(a) else operands
    is_safe = op.ReduceSum(op.Reciprocal(unexpanded(first)), keepdims=0) > -math.inf
    return branch(is_safe, lambda: _where_as_given(chosen, first, second), by_product)


def _select_rows(condition: Value, a: Value, b: Value, shape: Sequence[Any]) -> Value | None:
    """Gather copies rows, given a flag for each, and operands that have every row or just one."""
    aligned = lambda x: [*[1] * (len(shape) - x.rank), *x.shape]
    flags = aligned(condition)
    depth = max((at + 1 for at, size in enumerate(flags) if not same_size(size, 1)), default=0)
    outer, inner = shape[:depth], shape[depth:]
    is_single = lambda x: same_dims(aligned(x)[:depth], [1] * depth)
    fits = lambda x: is_single(x) or same_dims(aligned(x)[:depth], outer)
    if not (inner and same_dims(flags[:depth], outer) and fits(a) and fits(b)):
        return None
    count = math.prod(outer)
    first, second = (reshape(op.Expand(x, inner), [1 if is_single(x) else count, *inner]) for x in (a, b))
    own = lambda x: 0 if is_single(x) else iota(count)
    index = op.Where(reshape(condition, [count]), own(a), own(b) + first.size(0))
    return reshape(op.Gather(op.Concat(first, second, axis=0), index), shape)


def unexpanded(x: Value) -> Value:
    return node.inputs[0] if (node := x.made_by("Expand")) else x


def holds_nan(x: Value) -> Value:
    """In one vectorised pass."""
    return op.IsNaN(op.ReduceL1(x, keepdims=0))


def is_all_finite(x: Value) -> Value:
    """One fast pass. It also says no when the sum overflows, so the other branch must suit any values."""
    return op.ReduceL1(x, keepdims=0) < math.inf


def is_small(x: Value) -> bool:
    """Whether an If would cost more than a few passes over `x`."""
    sizes = x.dims
    return sizes is not None and all(isinstance(n, int) for n in sizes) and x.numel <= _TOO_SMALL_TO_BRANCH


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
    """log(1 + x), plus what rounding 1 + x lost. Outside [-0.5, 1] that is negligible."""
    near = op.Clip(x, -0.5, 1)
    return near - (near + 1 - 1 - op.Log(x + 1))  # subtracting keeps -0.0


def softplus_tail(x: Value) -> Value:
    """log(1 + exp(-|x|)), by which softplus exceeds max(x, 0)."""
    if x.dtype == torch.float32:  # ONNX Runtime's Log costs more than a series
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
