"""`x[indices]` and `x[indices] = values`, with any mix of positions, masks and whole axes.

The indexed axes are merged into one, so that a single index serves for all of them.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from torchlib.authoring import (
    Bool,
    Scalar,
    TAny,
    Value,
    branch,
    broadcast_shape,
    cast,
    full,
    iota,
    known,
    op,
    reshape,
    select,
    torch_op,
)
from torchlib.ops.indexing.gathering import pick
from torchlib.ops.indexing.masks import flat_positions
from torchlib.ops.indexing.targets import Targets
from torchlib.ops.shape.views import flat, with_rank


def _is_mask(index: Value) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


class _Selection:
    """The part of `x` that a list of indices selects."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        spans = [index.rank if index is not None and _is_mask(index) else 1 for index in indices]
        edges = itertools.pairwise(itertools.accumulate(spans, initial=0))
        self.groups = [(index, range(*edge)) for index, edge in zip(indices, edges) if index is not None]
        indexed = [axis for _, axes in self.groups for axis in axes]
        first, last = self.groups[0][1].start, self.groups[-1][1].stop
        # Indices that whole axes separate put their dimensions first.
        self.axis = first if last - first == len(indexed) else 0
        others = [axis for axis in range(x.rank) if axis not in indexed]
        self.order = [*others[: self.axis], *indexed, *others[self.axis :]]
        self.x, self.arranged = x, op.Transpose(x, perm=self.order)
        shape, stop = self.arranged.shape, self.axis + len(indexed)
        self.before, self.after = shape[: self.axis], shape[stop:]
        self.merged = reshape(self.arranged, [*self.before, math.prod(shape[self.axis : stop]), *self.after])

    @property
    def only_mask(self) -> Value | None:
        (index, _), *others = self.groups
        return cast(index, torch.bool) if _is_mask(index) and not others else None

    def positions(self) -> Value:
        """Along the merged axis, in the shape to which the indices broadcast."""
        total, stride = cast(0, torch.int64), 1
        for at, (index, axes) in reversed(list(enumerate(self.groups))):
            size = math.prod(self.x.size(axis) for axis in axes)
            index = flat_positions(cast(index, torch.bool)) if _is_mask(index) else cast(index, torch.int64)
            # A look-up wraps an index and checks its range. For the first, the merged axis does that.
            is_plain = not at or _counts_within(index, size)
            total = total + (index * stride if is_plain else pick(iota(size) * stride, index, 0))
            stride = stride * size
        return total

    def restore(self, merged: Value) -> Value:
        order = [self.order.index(axis) for axis in range(self.x.rank)]
        return op.Transpose(reshape(merged, self.arranged.shape), perm=order)


@torch_op(("aten::index.Tensor", "aten::_unsafe_index.Tensor"), trace_only=True)
def aten_index(self: TAny, indices: Sequence[Value | None]) -> TAny:
    if all(index is None for index in indices):
        return self
    part = _Selection(self, indices)
    if (mask := part.only_mask) is not None and not part.before:
        return op.Compress(part.merged, flat(mask), axis=0)
    return pick(part.merged, part.positions(), part.axis)


@torch_op(("aten::index_put", "aten::_unsafe_index_put"), trace_only=True)
def aten_index_put(
    self: TAny, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> TAny:
    part, values = _Selection(self, indices), cast(values, self.dtype)
    if (mask := part.only_mask) is not None and not accumulate:
        trailing = len(part.after)
        aligned = with_rank(values, len(part.before) + 1 + trailing)
        if known(aligned.size(part.axis) == 1):  # the same for whatever is selected
            fill = reshape(
                aligned, [*aligned.shape[: part.axis], *[1] * mask.rank, *aligned.shape[part.axis + 1 :]]
            )
            return select(mask[(..., *[None] * trailing)], fill if values.rank else values, self)
    positions = part.positions()
    shape = [*part.before, *positions.shape, *part.after]
    targets = Targets.slices(part.merged, part.axis, positions)
    updates = reshape(op.Expand(with_rank(values, len(shape)), shape), targets.shape(part.merged))
    return part.restore(targets.write(part.merged, updates, "add" if accumulate else "none"))


def _clamped(x: Value, indices: Sequence[Value | None]) -> list[Value | None]:
    return [
        None if index is None else op.Clip(cast(index, torch.int64), -size, size - 1)
        for index, size in zip(indices, x.shape)
    ]


@torch_op("aten::_unsafe_masked_index", trace_only=True)
def aten_masked_index(self: TAny, mask: Bool, indices: Sequence[Value | None], fill: Scalar) -> TAny:
    """Where the mask is not set, an index may be out of range, even that of an empty tensor."""
    part = _Selection(self, _clamped(self, indices))

    def nothing() -> Value:
        common = broadcast_shape(*(index for index in indices if index is not None))
        return full([*part.before, *common, *part.after], fill, self.dtype)

    picked = branch(self.numel == 0, nothing, lambda: pick(part.merged, part.positions(), part.axis))
    return select(mask, picked, cast(fill, self.dtype))


@torch_op("aten::_unsafe_masked_index_put_accumulate", trace_only=True)
def aten_masked_index_add(self: TAny, mask: Bool, indices: Sequence[Value | None], values: TAny) -> TAny:
    added = lambda: aten_index_put(self, _clamped(self, indices), op.Where(mask, values, 0), True)
    return branch(self.numel == 0, lambda: self, added)


def _counts_within(index: Value, size: Any) -> bool:
    """Whether it is an `arange` that needs neither wrapping nor a check of its bounds."""
    while reshaped := index.made_by("Unsqueeze") or index.made_by("Reshape"):
        index = reshaped.inputs[0]
    if not (counted := index.made_by("Range")):
        return False
    start, limit, step = counted.inputs
    return known(start >= 0) and known(step > 0) and known(limit <= size)
