"""Sums and means that keep their digits at any length.

PyTorch adds in a tree. ONNX Runtime adds one by one, so that a float32 mean of ten million terms is 0.1% off.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from torchlib.graph import dtypes
from torchlib.graph.context import builder, op
from torchlib.graph.control import branch
from torchlib.graph.tensors import at_least, cast, known, largest_divisor, reshape
from torchlib.graph.value import Value

_LONGEST_RUN = 2**16
"""Up to this length, adding one by one keeps about six digits."""
_WIDEST_BLOCK = 512


def is_short_run(x: Value, count: Any) -> Any:
    """Whether the target's kernels can be left to add up `count` elements of `x`."""
    is_narrow = x.dtype in dtypes.HALVES or x.dtype.to_real() == torch.float32
    return builder().target == "onnx" or not is_narrow or count <= _LONGEST_RUN


def total(x: Value, axes: Sequence[int], keepdim: bool = False) -> Value:
    """`axes` are sorted and not negative."""
    if not axes:
        return x
    plain = lambda: op.ReduceSum(x, axes, keepdims=keepdim)
    return branch(
        is_short_run(x, _count(x, axes)), plain, lambda: cast(_wide_total(x, axes, keepdim), x.dtype)
    )


def mean(x: Value, axes: Sequence[int], keepdim: bool = False) -> Value:
    if not axes:
        return x
    count = _count(x, axes)

    def divided(whole: Value) -> Value:
        return cast(whole / cast(count, whole.dtype.to_real()), x.dtype)

    def plain() -> Value:
        if known(count > 0):
            return op.ReduceMean(x, axes, keepdims=keepdim)
        # ReduceMean of nothing is 0, not NaN. Half precision cannot hold a large sum or count.
        return divided(op.ReduceSum(at_least(x, torch.float32), axes, keepdims=keepdim))

    return branch(is_short_run(x, count), plain, lambda: divided(_wide_total(x, axes, keepdim)))


def _count(x: Value, axes: Sequence[int]) -> Any:
    return math.prod(map(x.size, axes))


def _wide_total(x: Value, axes: Sequence[int], keepdim: bool) -> Value:
    """In float64, after adding up short blocks of the last adjacent axes, which takes no copy."""
    first = next(axis for at, axis in enumerate(axes) if axes[-1] - axis == len(axes) - 1 - at)
    run = _count(x, range(first, axes[-1] + 1))
    width = largest_divisor(run, _WIDEST_BLOCK)
    blocks = reshape(
        at_least(x, torch.float32), [*x.shape[:first], run // width, width, *x.shape[axes[-1] + 1 :]]
    )
    partial = at_least(op.ReduceSum(blocks, [first + 1], keepdims=0), torch.float64)
    result = op.ReduceSum(partial, [axis for axis in axes if axis <= first], keepdims=0)
    return op.Unsqueeze(result, axes) if keepdim else result
