"""Joining tensors, and repeating them."""

from collections.abc import Sequence

import torch

from torchlib.authoring import (
    SELECT,
    Int64,
    Size,
    Sizes,
    TAny,
    TInt,
    Value,
    cast,
    full,
    is_static,
    known,
    op,
    reshape,
    torch_op,
    wrap_dim,
)
from torchlib.ops.indexing.gathering import extent, pick
from torchlib.ops.shape.views import flat, with_rank

_MOST_COPIES = 16
"""Up to here, Concat interleaves copies several times faster than Expand does."""


@torch_op(("aten::cat", "aten::concat", "aten::concatenate", "prims::cat"), trace_only=True, promote=SELECT)
def aten_cat(tensors: Sequence[TAny], dim: int = 0) -> TAny:
    """An empty 1-d tensor may stand among tensors of any rank."""
    rank = max(x.rank for x in tensors)
    kept = [x for x in tensors if x.rank == rank and not (rank == 1 and known(x.size(0) == 0))]
    return op.Concat(*kept, axis=dim) if kept else tensors[0]


@torch_op("aten::stack", trace_only=True, promote=SELECT)
def aten_stack(tensors: Sequence[TAny], dim: int = 0) -> TAny:
    return op.Concat(*(op.Unsqueeze(x, [dim]) for x in tensors), axis=dim)


@torch_op("aten::repeat", trace_only=True)
def aten_repeat(self: TAny, repeats: Sizes) -> TAny:
    x = with_rank(self, len(repeats))
    return x if all(known(count == 1) for count in repeats) else op.Tile(x, repeats)


@torch_op("aten::tile", trace_only=True)
def aten_tile(self: TAny, dims: Sizes) -> TAny:
    return aten_repeat(self, [*[1] * (self.rank - len(dims)), *dims])


@torch_op("aten::repeat_interleave.self_int", trace_only=True)
def aten_repeat_interleave_evenly(
    self: TAny, repeats: Size, dim: int | None = None, output_size: Size | None = None
) -> TAny:
    x, axis = _axis_or_flat(self, dim)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    single = op.Unsqueeze(x, [axis + 1])
    if extent(after) == 1 and is_static(repeats) and 0 < repeats <= _MOST_COPIES:
        copies = op.Concat(*[single] * repeats, axis=axis + 1)
    else:
        copies = op.Expand(single, [repeats, *[1] * len(after)])
    return reshape(copies, [*before, x.size(axis) * repeats, *after])


@torch_op("aten::repeat_interleave.self_Tensor", trace_only=True)
def aten_repeat_interleave(
    self: TAny, repeats: Int64, dim: int | None = None, output_size: Size | None = None
) -> TAny:
    x, axis = _axis_or_flat(self, dim)
    return pick(x, aten_repeated_positions(op.Expand(repeats, [x.size(axis)]), output_size), axis)


@torch_op("aten::repeat_interleave.Tensor", trace_only=True)
def aten_repeated_positions(repeats: TInt, output_size: Size | None = None) -> TInt:
    """An output element comes from the position that counts the runs ended before it."""
    edges = op.CumSum(op.Concat([0], cast(repeats, torch.int64), axis=0), 0)
    total, ends = edges[-1] if output_size is None else output_size, edges[1:]
    ended = op.ScatterElements(
        full([total + 1], 0, torch.int64), ends, full(repeats.shape, 1, torch.int64), reduction="add"
    )
    return cast(op.CumSum(ended[:total], 0), repeats.dtype)


def _axis_or_flat(x: Value, dim: int | None) -> tuple[Value, int]:
    return (flat(x), 0) if dim is None else (x, wrap_dim(dim, x.rank))
