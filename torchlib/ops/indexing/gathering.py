"""Reading elements by their positions."""

import math
from collections.abc import Sequence
from typing import Any

from torchlib.authoring import (
    Int64,
    TAny,
    Value,
    as_size,
    full,
    is_static,
    known,
    op,
    reshape,
    same_size,
    size_max,
    torch_op,
    wrap_dim,
)
from torchlib.ops.shape.views import at_least_1d, flat, with_rank

FEW_ELEMENTS = 2048
"""Below this, a further node costs more than a faster kernel saves."""
SHORT_ROW = 8
"""Gather and ScatterND spend as long on finding a row as on copying dozens of elements."""


def extent(sizes: Sequence[Any]) -> float:
    """How many elements to plan for: a dynamic size is taken to be large."""
    return math.prod(sizes) if is_static(*sizes) else math.inf


def has_long_rows(x: Value, axis: int) -> bool:
    """Whether each step along `axis` spans enough elements for copying them together to pay."""
    return extent(x.shape[axis + 1 :]) >= SHORT_ROW


def pick(x: Value, index: Value, axis: int) -> Value:
    """As Gather, but several times faster along the last axis."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    shape = [*before, *index.shape, *after]
    if extent(after) != 1 or extent(shape) < FEW_ELEMENTS:
        return op.Gather(x, index, axis=axis)
    if (count := extent(index.shape)) < SHORT_ROW:
        if x.dtype.itemsize != 4 or extent([x.size(axis)]) > SHORT_ROW * count:
            return op.Gather(x, index, axis=axis)
        # A few columns of a narrow matrix, whose transposition is vectorised.
        columns = reshape(x, [math.prod(before), x.size(axis)]).mT
        return reshape(op.Gather(columns, flat(index)).mT, shape)
    rows = reshape(x, x.shape[: axis + 1])
    return reshape(op.GatherElements(rows, op.Expand(flat(index), [*before, 1]), axis=axis), shape)


def unexpand(index: Value, like: Value, axes: Sequence[int]) -> tuple[Value, list[int]]:
    """Undo the broadcasting of an index or a mask to the size of `like`, along any of `axes`.

    Returns the smaller tensor, of the same rank, and the axes in which it now has size 1.
    """
    node = index.made_by("Expand") or index.made_by("Tile")
    source = with_rank(node.inputs[0], index.rank) if node else index
    if index.made_by("Tile") and not all(
        same_size(a, 1) or same_size(a, b) for a, b in zip(source.shape, index.shape)
    ):
        source = index
    shared = [a for a in axes if same_size(source.size(a), 1) and same_size(index.size(a), like.size(a))]
    if not shared:
        return index, shared
    return op.Expand(source, [1 if a in shared else size for a, size in enumerate(index.shape)]), shared


@torch_op("aten::embedding")
def aten_embedding(
    weight: TAny,
    indices: Int64,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> TAny:
    return op.Gather(weight, indices)


@torch_op("aten::index_select", trace_only=True)
def aten_index_select(self: TAny, dim: int, index: Int64) -> TAny:
    return pick(self, flat(index), wrap_dim(dim, self.rank)) if self.rank else self


@torch_op("aten::take", trace_only=True)
def aten_take(self: TAny, index: Int64) -> TAny:
    return pick(flat(self), index, 0)


@torch_op("aten::gather", trace_only=True)
def aten_gather(self: TAny, dim: int, index: Int64, sparse_grad: bool = False) -> TAny:
    # An empty index may have any rank.
    if max(index.rank, 1) != max(self.rank, 1) or any(known(size == 0) for size in index.shape):
        return full(index.shape, 0, self.dtype)
    x, positions, axis = at_least_1d(self), at_least_1d(index), wrap_dim(dim, self.rank)
    trailing = list(range(axis + 1, x.rank))
    compact, shared = unexpand(positions, x, trailing)
    same_batch = all(map(same_size, x.shape[:axis], positions.shape))
    if shared == trailing and same_batch and has_long_rows(x, axis):
        return _gather_rows(x, op.Squeeze(compact, trailing), axis)
    return reshape(op.GatherElements(x, positions, axis=axis), index.shape)


def _gather_rows(x: Value, index: Value, axis: int) -> Value:
    return op.GatherND(x, index[..., None], batch_dims=axis) if axis else op.Gather(x, index)


@torch_op("aten::take_along_dim", trace_only=True)
def aten_take_along_dim(self: TAny, indices: Int64, dim: int | None = None) -> TAny:
    if dim is None or not self.rank:
        return aten_take(self, flat(indices) if dim is None else indices)
    axis = wrap_dim(dim, self.rank)
    others = [
        1
        if at == axis
        else size
        if same_size(other, size) or same_size(other, 1)
        else as_size(op.Where(size == 1, other, size))
        for at, (size, other) in enumerate(zip(self.shape, indices.shape))
    ]
    indices = indices % size_max(self.size(axis), 1)  # unlike `gather`, this wraps any index
    return aten_gather(op.Expand(self, others), axis, op.Expand(indices, others))
