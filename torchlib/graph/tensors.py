"""Small helpers for making, casting and reshaping values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchlib.graph.context import builder, op
from torchlib.graph.value import Care, Complex, Value, same_size

_LONGEST_STORED = 2**13


def native(op_type: str, *inputs: Any, **named: Any) -> Any:
    """Emit an op that no target is to work round, for a caller that knows its kernel to suit these values."""
    return builder().emit(op_type, inputs, named, Care.NATIVE)


def strict(op_type: str, *inputs: Any, **named: Any) -> Any:
    """Emit an op that has to keep the sign of a zero, or the digits of a long sum, whatever that costs."""
    return builder().emit(op_type, inputs, named, Care.STRICT)


def const(data: Any, dtype: torch.dtype | None = None) -> Value:
    """A constant from a Python number, a list or an array. Numbers default to full precision."""
    return builder().const(data, dtype)


def cast(x: Any, dtype: torch.dtype) -> Value:
    """A value or a Python number as `dtype`."""
    if not isinstance(x, Value):
        return const(x, dtype)
    return x if x.dtype == dtype else op.Cast(x, to=dtype)


def at_least(x: Value, dtype: torch.dtype) -> Value:
    """`x` with the precision of a float dtype, unless it has more. It stays complex."""
    return cast(x, torch.promote_types(x.dtype, dtype))


def known(condition: Any) -> bool:
    """Whether a condition on sizes is sure to hold. One that depends on the inputs is not."""
    return not (isinstance(condition, Value) and condition.const is None) and bool(condition)


def is_static(*sizes: Any) -> bool:
    return not any(isinstance(size, Value) for size in sizes)


def as_size(size: Any) -> Any:
    """A Python int in place of a constant value."""
    return int(size) if isinstance(size, Value) and size.const is not None else size


def size_max(a: Any, b: Any) -> Any:
    return as_size(op.Where(a < b, b, a))


def size_min(a: Any, b: Any) -> Any:
    return as_size(op.Where(b < a, b, a))


def largest_divisor(size: Any, limit: Any) -> Any:
    """The largest number up to `limit` that divides `size`."""
    if is_static(size, limit):
        return next(n for n in range(limit, 0, -1) if size % n == 0)
    candidates = op.Range(1, limit + 1, 1)
    divisors = op.Where(size % candidates == 0, candidates, 1)
    return cast(op.ReduceMax(cast(divisors, torch.int32), keepdims=0), torch.int64)


def wrap_dim(dim: int, rank: int) -> int:
    """A non-negative axis. As in PyTorch, a 0-d tensor accepts 0 and -1."""
    return dim % max(rank, 1)


def full(shape: Sequence[Any], fill: Any, dtype: torch.dtype) -> Value:
    return op.Expand(cast(fill, dtype), shape)


def iota(count: Any) -> Value:
    """0, 1, ..., count - 1 in int64."""
    return op.Range(0, count, 1)


def stored_iota(count: Any) -> Value:
    """As `iota`, but a constant up to a greater length, so that float64 work on it is done at export."""
    return const(np.arange(count)) if is_static(count) and count <= _LONGEST_STORED else iota(count)


def reshape(x: Value, shape: Sequence[Any]) -> Value:
    """As in PyTorch: a size of 0 means 0."""
    return op.Reshape(x, shape, allowzero=1)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(destination % x.rank, order.pop(source))
    return op.Transpose(x, perm=order)


def broadcast_shape(*tensors: Value) -> list[Any]:
    rank = max(tensor.rank for tensor in tensors)
    shape: list[Any] = [1] * rank
    for tensor in tensors:
        for axis, size in enumerate(tensor.shape, rank - tensor.rank):
            if same_size(size, 1) or same_size(size, shape[axis]):
                continue
            if isinstance(size, int) or same_size(shape[axis], 1):
                shape[axis] = size
            elif isinstance(shape[axis], Value):
                shape[axis] = op.Where(size == 1, shape[axis], size)
    return shape


def broadcast(*tensors: Value) -> list[Value]:
    shape = broadcast_shape(*tensors)
    return [op.Expand(tensor, shape) for tensor in tensors]


def unexpanded(x: Value) -> Value:
    return node.inputs[0] if (node := x.made_by("Expand")) else x


def select(condition: Value, a: Value, b: Value) -> Value:
    """Where, keeping the sign of zeros."""
    if a.dtype == torch.bool:
        return (condition & a) | (~condition & b)
    return strict("Where", condition, a, b)


def make_complex(real: Value, imag: Value) -> Value:
    return Complex(*broadcast(real, imag))


def from_pair(pair: Value) -> Value:
    """The complex tensor whose parts lie along the last axis of `pair`."""
    result = Complex(pair[..., 0], pair[..., 1])
    result.pair = pair
    return result


def to_pair(z: Value) -> Value:
    """A complex tensor in the form that it has at the model's boundary."""
    if isinstance(z, Complex) and z.pair is not None:
        return z.pair
    return op.Concat(z.real[..., None], z.imag[..., None], axis=-1)


def at_boundary(x: Value) -> Value:
    return to_pair(x) if isinstance(x, Complex) else x
