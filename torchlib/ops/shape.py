"""Rearranging axes, and joining and splitting tensors."""

import math
from collections.abc import Sequence

from torchlib.authoring import SELECT, Sizes, TAny, known, op, reshape, torch_op, wrap_dim


@torch_op(("aten::view", "aten::_unsafe_view"), trace_only=True)
def aten_view(self: TAny, size: Sizes) -> TAny:
    return reshape(self, size)


@torch_op("aten::reshape", trace_only=True)
def aten_reshape(self: TAny, shape: Sizes) -> TAny:
    return reshape(self, shape)


@torch_op("aten::flatten.using_ints", trace_only=True)
def aten_flatten(self: TAny, start_dim: int = 0, end_dim: int = -1) -> TAny:
    start, stop = wrap_dim(start_dim, self.rank), wrap_dim(end_dim, self.rank) + 1
    return reshape(self, [*self.shape[:start], math.prod(self.shape[start:stop]), *self.shape[stop:]])


@torch_op("aten::unsqueeze", trace_only=True)
def aten_unsqueeze(self: TAny, dim: int) -> TAny:
    return op.Unsqueeze(self, [dim])


@torch_op("aten::expand", trace_only=True)
def aten_expand(self: TAny, size: Sizes) -> TAny:
    return op.Expand(self, [1 if known(n == -1) else n for n in size])


@torch_op("aten::permute", trace_only=True)
def aten_permute(self: TAny, dims: Sequence[int]) -> TAny:
    return op.Transpose(self, perm=[wrap_dim(dim, self.rank) for dim in dims])


@torch_op("aten::transpose.int", trace_only=True)
def aten_transpose(self: TAny, dim0: int, dim1: int) -> TAny:
    a, b = wrap_dim(dim0, self.rank), wrap_dim(dim1, self.rank)
    return op.Transpose(self, perm=[{a: b, b: a}.get(axis, axis) for axis in range(self.rank)])


@torch_op("aten::t", trace_only=True)
def aten_t(self: TAny) -> TAny:
    return aten_transpose(self, 0, -1)


@torch_op("aten::cat", trace_only=True, promote=SELECT)
def aten_cat(tensors: Sequence[TAny], dim: int = 0) -> TAny:
    """An empty 1-d tensor may stand among tensors of any rank."""
    kept = [x for x in tensors if not (x.rank == 1 and known(x.size(0) == 0))]
    return op.Concat(*kept, axis=dim) if kept else tensors[0]


@torch_op("aten::split.Tensor", trace_only=True)
def aten_split(self: TAny, split_size: int, dim: int = 0) -> Sequence[TAny]:
    whole, rest = divmod(int(self.size(dim)), max(split_size, 1))
    return op.Split(self, [split_size] * whole + [rest] * (rest > 0 or not whole), axis=dim)
