"""Reordering axes, and reversing or rotating along them."""

from collections.abc import Sequence

from torchlib.authoring import (
    INT64_MAX,
    Sizes,
    TAny,
    Value,
    iota,
    op,
    reshape,
    size_max,
    torch_op,
    wrap_dim,
)
from torchlib.ops.indexing.advanced import aten_index
from torchlib.ops.indexing.gathering import has_long_rows
from torchlib.ops.shape.views import along, flat


def inverse_order(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=lambda at: order[at] % len(order))


@torch_op("aten::permute", trace_only=True)
def aten_permute(self: TAny, dims: Sequence[int]) -> TAny:
    return op.Transpose(self, perm=[wrap_dim(dim, self.rank) for dim in dims])


@torch_op("prims::transpose", trace_only=True)
def prims_transpose(a: TAny, permutation: Sequence[int]) -> TAny:
    return aten_permute(a, permutation)


@torch_op(("aten::transpose.int", "aten::swapdims"), trace_only=True)
def aten_transpose(self: TAny, dim0: int, dim1: int) -> TAny:
    a, b = wrap_dim(dim0, self.rank), wrap_dim(dim1, self.rank)
    return op.Transpose(self, perm=[{a: b, b: a}.get(axis, axis) for axis in range(self.rank)])


@torch_op("aten::swapaxes", trace_only=True)
def aten_swapaxes(self: TAny, axis0: int, axis1: int) -> TAny:
    return aten_transpose(self, axis0, axis1)


@torch_op(("aten::t", "aten::numpy_T"), trace_only=True)
def aten_t(self: TAny) -> TAny:
    return op.Transpose(self, perm=range(self.rank)[::-1])


@torch_op("aten::mT", trace_only=True)
def aten_matrix_transpose(self: TAny) -> TAny:
    return aten_transpose(self, -2, -1)


@torch_op(("aten::mH", "aten::matrix_H", "aten::adjoint"), trace_only=True)
def aten_adjoint(self: TAny) -> TAny:
    return aten_transpose(self, -2, -1).conj()


@torch_op(("aten::movedim.intlist", "aten::moveaxis.intlist"), trace_only=True)
def aten_movedim(self: TAny, source: Sequence[int], destination: Sequence[int]) -> TAny:
    moved = {wrap_dim(to, self.rank): wrap_dim(axis, self.rank) for axis, to in zip(source, destination)}
    others = (axis for axis in range(self.rank) if axis not in moved.values())
    return op.Transpose(self, perm=[moved[at] if at in moved else next(others) for at in range(self.rank)])


@torch_op(("aten::movedim.int", "aten::moveaxis.int"), trace_only=True)
def aten_movedim_one(self: TAny, source: int, destination: int) -> TAny:
    return aten_movedim(self, [source], [destination])


@torch_op(("aten::flip", "prims::rev"), trace_only=True)
def aten_flip(self: TAny, dims: Sequence[int]) -> TAny:
    if not (dims and self.rank):
        return self
    backwards = [-1] * len(dims)
    return op.Slice(self, backwards, [-INT64_MAX] * len(dims), list(dims), backwards)


@torch_op("aten::rot90", trace_only=True)
def aten_rot90(self: TAny, k: int = 1, dims: Sequence[int] = (0, 1)) -> TAny:
    first, second = dims
    flipped = aten_flip(self, [[], [second], [first, second], [first]][k % 4])
    return aten_transpose(flipped, first, second) if k % 2 else flipped


@torch_op("aten::roll", trace_only=True)
def aten_roll(self: TAny, shifts: Sizes, dims: Sequence[int] = ()) -> TAny:
    if not (dims and self.rank):
        return reshape(aten_roll(flat(self), shifts, [0]), self.shape)
    axes = [wrap_dim(dim, self.rank) for dim in dims]
    run = range(min(axes), max(axes) + 1)
    if sorted(axes) != list(run) or not has_long_rows(self, run[-1]):
        for shift, axis in zip(shifts, axes):
            self = _rotate(self, shift, axis)
        return self
    # Gathering whole rows copies them once, where Slice and Concat copy them twice for each axis.
    order = lambda size, shift: (iota(size) - shift) % size_max(size, 1)
    orders = [order(self.size(axis), shifts[axes.index(axis)]) for axis in run]
    return aten_index(self, [*[None] * run[0], *(along(x, at, len(run)) for at, x in enumerate(orders))])


def _rotate(x: Value, shift: Value | int, axis: int) -> Value:
    cut = -shift % size_max(x.size(axis), 1)
    return op.Concat(op.Slice(x, [cut], [INT64_MAX], [axis]), op.Slice(x, [0], [cut], [axis]), axis=axis)
