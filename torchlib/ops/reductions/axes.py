"""What reductions share: reading `dim`, and reducing over the axes that it names."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from torchlib.authoring import Value, builder, mean_over, op, reshape, sum_over

Dim: TypeAlias = Sequence[int] | int | None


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
    return sum_over(x, axes_of(x, dim), keepdim)


def average(x: Value, dim: Dim = None, keepdim: bool = False) -> Value:
    return mean_over(x, axes_of(x, dim), keepdim)


def flatten(x: Value) -> Value:
    return reshape(x, [x.numel])


def at_least_1d(x: Value, dim: int) -> tuple[Value, int]:
    """The tensor with an axis to work along, and that axis."""
    return (x, dim % x.rank) if x.rank else (x[None], 0)


def drop_axis(y: Value, source: Value, axis: int, keepdim: bool) -> Value:
    """Remove the axis of size 1 that reducing `at_least_1d(source)` left, unless it is to be kept."""
    return y if keepdim and source.rank else op.Squeeze(y, [axis])
