"""Views that keep the elements in order, and broadcasting."""

import math
from collections.abc import Sequence

from torchlib.authoring import (
    Size,
    Sizes,
    TAny,
    Value,
    broadcast,
    builder,
    known,
    op,
    require,
    reshape,
    torch_op,
    wrap_dim,
)


def flat(x: Value) -> Value:
    return x if x.rank == 1 else reshape(x, [-1])


def at_least_1d(x: Value) -> Value:
    return x if x.rank else x[None]


def with_rank(x: Value, rank: int) -> Value:
    """Leading axes of size 1 are added, as in broadcasting, or dropped."""
    return op.Squeeze(op.Unsqueeze(x, list(range(rank - x.rank))), list(range(x.rank - rank)))


def along(vector: Value, axis: int, rank: int) -> Value:
    """A 1-d tensor laid along one axis of `rank`, ready to broadcast."""
    return op.Unsqueeze(vector, [other for other in range(rank) if other != axis])


@torch_op(("aten::view", "aten::_unsafe_view", "aten::_reshape_copy"), trace_only=True)
def aten_view(self: TAny, size: Sizes) -> TAny:
    return reshape(self, size)


@torch_op(("aten::reshape", "prims::reshape"), trace_only=True)
def aten_reshape(self: TAny, shape: Sizes) -> TAny:
    return reshape(self, shape)


@torch_op(("aten::view_as", "aten::reshape_as"))
def aten_view_as(self: TAny, other: Value) -> TAny:
    return op.Reshape(self, op.Shape(other), allowzero=1)


@torch_op("prims::view_of")
def prims_view_of(a: TAny) -> TAny:
    return op.Identity(a)


@torch_op(("aten::flatten.using_ints", "aten::ravel"), trace_only=True)
def aten_flatten(self: TAny, start_dim: int = 0, end_dim: int = -1) -> TAny:
    start, stop = wrap_dim(start_dim, self.rank), wrap_dim(end_dim, self.rank) + 1
    return reshape(self, [*self.shape[:start], math.prod(self.shape[start:stop]), *self.shape[stop:]])


@torch_op(("prims::collapse", "prims::collapse_view"), trace_only=True)
def prims_collapse(a: TAny, start: int, end: int) -> TAny:
    return aten_flatten(a, start, end)


@torch_op("aten::unflatten.int", trace_only=True)
def aten_unflatten(self: TAny, dim: int, sizes: Sizes) -> TAny:
    """Reshape cannot work out a -1 if some other axis is empty."""
    dim = wrap_dim(dim, self.rank)
    given = math.prod(size for size in sizes if not known(size == -1))
    sizes = [self.size(dim) // given if known(size == -1) else size for size in sizes]
    return reshape(self, [*self.shape[:dim], *sizes, *self.shape[dim + 1 :]])


@torch_op("prims::split_dim", trace_only=True)
def prims_split_dim(a: TAny, dim: int, outer_length: Size) -> TAny:
    return aten_unflatten(a, dim, [outer_length, -1])


@torch_op("aten::unsqueeze", trace_only=True)
def aten_unsqueeze(self: TAny, dim: int) -> TAny:
    return op.Unsqueeze(self, [wrap_dim(dim, self.rank + 1)])


@torch_op(("aten::squeeze", "aten::squeeze.dims"), trace_only=True)
def aten_squeeze(self: TAny, dim: Sequence[int] | None = None) -> TAny:
    """The rank is fixed at export, where a dynamic axis is taken to stay."""
    axes = [axis for axis in range(self.rank) if dim is None or axis in dim or axis - self.rank in dim]
    dropped = [axis for axis in axes if known(self.size(axis) == 1)]
    for axis in axes:
        if axis not in dropped:
            require(self.size(axis) != 1, f"squeeze was exported for a size other than 1 along axis {axis}")
    return op.Squeeze(self, dropped)


@torch_op("aten::squeeze.dim", trace_only=True)
def aten_squeeze_dim(self: TAny, dim: int) -> TAny:
    return aten_squeeze(self, [dim])


@torch_op("prims::squeeze", trace_only=True)
def prims_squeeze(a: TAny, dimensions: Sequence[int]) -> TAny:
    return op.Squeeze(a, list(dimensions)) if a.rank else a


@torch_op(("aten::expand", "aten::broadcast_to"), trace_only=True)
def aten_expand(self: TAny, size: Sizes) -> TAny:
    result = op.Expand(self, [1 if known(n == -1) else n for n in size])
    if (
        result is not self and result.scope is builder().scope and result.const is None
    ):  # only Expand broadcasts both ways
        is_given = lambda inferred, n: inferred is None and known(n >= 0)
        result.dims = tuple(
            n if is_given(inferred, n) else inferred for inferred, n in zip(result.dims, size)
        )
    return result


@torch_op("aten::expand_as")
def aten_expand_as(self: TAny, other: Value) -> TAny:
    return op.Expand(self, op.Shape(other))


@torch_op("prims::broadcast_in_dim", trace_only=True)
def prims_broadcast_in_dim(a: TAny, shape: Sizes, broadcast_dimensions: Sequence[int]) -> TAny:
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return op.Expand(op.Unsqueeze(a, added), shape)


@torch_op("aten::broadcast_tensors", trace_only=True)
def aten_broadcast_tensors(tensors: Sequence[Value]) -> Sequence[Value]:
    return broadcast(*tensors)


@torch_op(("aten::meshgrid", "aten::meshgrid.indexing"), trace_only=True)
def aten_meshgrid(tensors: Sequence[TAny], indexing: str = "ij") -> Sequence[TAny]:
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    return broadcast(*(along(flat(x), axis, len(axes)) for x, axis in zip(tensors, axes)))
