"""What reductions share: reading `dim`, and reducing over the axes that it names."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from torchlib.authoring import Value, builder, cast, is_static, known, op, reshape

Dim: TypeAlias = Sequence[int] | int | None

_LONGEST_RUN = 2**16
"""ONNX Runtime adds one by one where PyTorch adds in a tree, so longer float32 sums lose digits."""


def axes_of(x: Value, dim: Dim) -> list[int]:
    """None and an empty list mean every axis. A 0-d tensor accepts 0 and -1, but has none."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted(axis % x.rank for axis in dims) if x.rank else []


def count_along(x: Value, dim: Dim) -> Any:
    return math.prod(x.size(axis) for axis in axes_of(x, dim))


def reduce(op_type: str, x: Value, dim: Dim = None, keepdim: bool = False) -> Value:
    axes = axes_of(x, dim)
    return builder().emit(op_type, (x, axes), {"keepdims": keepdim}) if axes else x


def total(x: Value, dim: Dim = None, keepdim: bool = False) -> Value:
    return _in_stages("ReduceSum", x, dim, keepdim)


def average(x: Value, dim: Dim = None, keepdim: bool = False) -> Value:
    count = count_along(x, dim)
    if known(count > 0):
        return _in_stages("ReduceMean", x, dim, keepdim)
    # ReduceMean of nothing is 0, not NaN. Half precision cannot hold a large sum or count.
    wide = cast(x, torch.promote_types(x.dtype, torch.float32))
    return cast(total(wide, dim, keepdim) / cast(count, wide.dtype.to_real()), x.dtype)


def _in_stages(op_type: str, x: Value, dim: Dim, keepdim: bool) -> Value:
    """Reduce a long run of adjacent axes in blocks, where that takes no more than a reshape."""
    axes, count = axes_of(x, dim), count_along(x, dim)
    is_long = x.dtype.to_real() == torch.float32 and is_static(count) and count > _LONGEST_RUN
    if not is_long or axes[-1] - axes[0] >= len(axes):
        return reduce(op_type, x, dim, keepdim)
    first, blocks = axes[0], next(n for n in range(math.isqrt(count), 0, -1) if count % n == 0)
    split = reshape(x, [*x.shape[:first], blocks, count // blocks, *x.shape[axes[-1] + 1 :]])
    result = reduce(op_type, reduce(op_type, split, first + 1), first)
    return op.Unsqueeze(result, axes) if keepdim else result


def flatten(x: Value) -> Value:
    return reshape(x, [x.numel])


def at_least_1d(x: Value, dim: int) -> tuple[Value, int]:
    """The tensor with an axis to work along, and that axis."""
    return (x, dim % x.rank) if x.rank else (x[None], 0)


def drop_axis(y: Value, source: Value, axis: int, keepdim: bool) -> Value:
    """Remove the axis of size 1 that reducing `at_least_1d(source)` left, unless it is to be kept."""
    return y if keepdim and source.rank else op.Squeeze(y, [axis])
