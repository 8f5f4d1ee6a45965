"""Joins that first bring their parts to a common rank or size, and tuples drawn from vectors."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from torchlib.authoring import SELECT, TAny, Value, iota, op, reshape, torch_op, wrap_dim
from torchlib.ops.shape.joining import aten_cat, aten_stack
from torchlib.ops.shape.views import along, at_least_1d, aten_meshgrid, flat, with_rank


def _at_least_2d(x: Value) -> Value:
    return with_rank(x, max(x.rank, 2))


@torch_op("aten::hstack", trace_only=True, promote=SELECT)
def aten_hstack(tensors: Sequence[TAny]) -> TAny:
    return aten_cat([at_least_1d(x) for x in tensors], int(tensors[0].rank > 1))


@torch_op(("aten::vstack", "aten::row_stack"), trace_only=True, promote=SELECT)
def aten_vstack(tensors: Sequence[TAny]) -> TAny:
    return aten_cat([_at_least_2d(x) for x in tensors])


@torch_op("aten::dstack", trace_only=True, promote=SELECT)
def aten_dstack(tensors: Sequence[TAny]) -> TAny:
    return aten_cat([x if x.rank > 2 else _at_least_2d(x)[..., None] for x in tensors], 2)


@torch_op("aten::column_stack", trace_only=True, promote=SELECT)
def aten_column_stack(tensors: Sequence[TAny]) -> TAny:
    return aten_cat([x if x.rank > 1 else at_least_1d(x)[:, None] for x in tensors], 1)


@torch_op("aten::_chunk_cat", trace_only=True)
def aten_chunk_cat(tensors: Sequence[TAny], dim: int, num_chunks: int) -> TAny:
    axis = wrap_dim(dim, tensors[0].rank)

    def chunked(x: Value) -> Value:
        padded = op.Pad(x, [0, -x.size(axis) % num_chunks], None, [axis])
        return reshape(padded, [*x.shape[:axis], num_chunks, math.prod(padded.shape[axis:]) // num_chunks])

    return op.Concat(*map(chunked, tensors), axis=-1)


@torch_op("aten::cartesian_prod", trace_only=True)
def aten_cartesian_prod(tensors: Sequence[TAny]) -> TAny:
    return aten_stack([flat(x) for x in aten_meshgrid(tensors)], 1) if len(tensors) > 1 else tensors[0]


@torch_op("aten::combinations", trace_only=True)
def aten_combinations(self: TAny, r: int = 2, with_replacement: bool = False) -> TAny:
    if r < 2:
        return self[:, None] if r else self[:0]
    places = [along(iota(self.size(0)), axis, r) for axis in range(r)]
    ascending = (a <= b if with_replacement else a < b for a, b in itertools.pairwise(places))
    return op.Gather(self, op.NonZero(functools.reduce(operator.and_, ascending)).mT)
