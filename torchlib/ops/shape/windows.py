"""Views whose elements may overlap, and differences between neighbours.

The strided ops read `self` as if it were contiguous. The exporter passes them the memory that it lies in.
"""

import math

import torch

from torchlib.authoring import (
    INT64_MAX,
    SELECT,
    Size,
    Sizes,
    TAny,
    Value,
    cast,
    const,
    iota,
    move_axis,
    op,
    reshape,
    torch_op,
    wrap_dim,
)
from torchlib.ops.indexing.gathering import extent, pick
from torchlib.ops.shape.joining import aten_cat, aten_stack
from torchlib.ops.shape.views import aten_unflatten, flat

_SHORT_WINDOW = 8
"""Up to here, stacking one slice for each place in the window is faster than gathering."""


@torch_op("aten::unfold", trace_only=True)
def aten_unfold(self: TAny, dimension: int, size: int, step: int) -> TAny:
    if not self.rank:
        return self[None][:size]
    axis = wrap_dim(dimension, self.rank)
    last_start = self.size(axis) - size
    count = last_start // step + 1
    if size != step and 0 < size <= _SHORT_WINDOW and extent(self.shape[axis + 1 :]) < _SHORT_WINDOW:
        places = [op.Slice(self, [at], [last_start + at + 1], [axis], [step]) for at in range(size)]
        return aten_stack(places, -1)
    # Every window is made of whole blocks, which Gather copies far faster than single elements.
    block = math.gcd(size, step)
    span, hop = size // block, step // block
    used = (count - 1) * hop + span
    blocks = aten_unflatten(op.Slice(self, [0], [used * block], [axis]), axis, [used, block])
    if size != step:
        blocks = pick(blocks, iota(count)[:, None] * hop + iota(span), axis)
    windows = reshape(blocks, [*self.shape[:axis], count, size, *self.shape[axis + 1 :]])
    return move_axis(windows, axis + 1, -1)


def _positions(size: Sizes, stride: Sizes, offset: Size | None) -> Value:
    positions = cast(0 if offset is None else offset, torch.int64)
    for count, step in zip(size, stride):
        positions = positions[..., None] + iota(count) * step
    return positions


@torch_op("aten::as_strided", trace_only=True)
def aten_as_strided(self: TAny, size: Sizes, stride: Sizes, storage_offset: Size | None = None) -> TAny:
    return pick(flat(self), _positions(size, stride, storage_offset), 0)


@torch_op(("aten::as_strided_scatter", "prims::as_strided_scatter"), trace_only=True)
def aten_as_strided_scatter(
    self: TAny, src: Value, size: Sizes, stride: Sizes, storage_offset: Size | None = None
) -> TAny:
    positions = _positions(size, stride, storage_offset)
    return reshape(op.ScatterElements(flat(self), flat(positions), flat(cast(src, self.dtype))), self.shape)


@torch_op("aten::resize", trace_only=True, when={"memory_format": (None, str(torch.contiguous_format))})
def aten_resize(self: TAny, size: Sizes) -> TAny:
    """What PyTorch would leave uninitialised is zero."""
    return reshape(op.Pad(flat(self), [0, math.prod(size) - self.numel], const(0, self.dtype)), size)


@torch_op("aten::diff", trace_only=True, promote=SELECT)
def aten_diff(
    self: TAny, n: int = 1, dim: int = -1, prepend: TAny | None = None, append: TAny | None = None
) -> TAny:
    x = aten_cat([part for part in (prepend, self, append) if part is not None], dim) if n else self
    for _ in range(n):
        later, earlier = op.Slice(x, [1], [INT64_MAX], [dim]), op.Slice(x, [0], [-1], [dim])
        x = later ^ earlier if x.dtype == torch.bool else later - earlier
    return x
