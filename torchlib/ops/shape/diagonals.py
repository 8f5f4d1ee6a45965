"""Diagonals and triangles of matrices."""

import math

import torch

from torchlib.authoring import (
    Scalar,
    Size,
    TAny,
    Value,
    cast,
    full,
    op,
    reshape,
    size_max,
    size_min,
    torch_op,
)
from torchlib.ops.indexing.slices import overwrite
from torchlib.ops.shape.axes import aten_movedim
from torchlib.ops.shape.views import aten_flatten, flat


def _locate(matrices: Value, offset: int) -> slice:
    """Where a diagonal lies once the last two axes are flattened."""
    rows, columns = matrices.shape[-2:]
    down, right = max(-offset, 0), max(offset, 0)
    start, step = down * columns + right, columns + 1
    return slice(start, start + size_max(size_min(rows - down, columns - right), 0) * step, step)


@torch_op(("aten::diagonal", "aten::linalg_diagonal"), trace_only=True)
def aten_diagonal(self: TAny, offset: int, dim1: int, dim2: int) -> TAny:
    matrices = aten_movedim(self, [dim1, dim2], [-2, -1])
    return aten_flatten(matrices, -2)[..., _locate(matrices, offset)]


@torch_op("aten::diagonal_scatter", trace_only=True)
def aten_diagonal_scatter(self: TAny, src: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> TAny:
    matrices = aten_movedim(self, [dim1, dim2], [-2, -1])
    where = _locate(matrices, offset)
    written = overwrite(aten_flatten(matrices, -2), cast(src, self.dtype), -1, where.start, where.step)
    return aten_movedim(reshape(written, matrices.shape), [-2, -1], [dim1, dim2])


@torch_op("aten::diag_embed", trace_only=True)
def aten_diag_embed(self: TAny, offset: int = 0, dim1: int = -2, dim2: int = -1) -> TAny:
    side = self.size(-1) + abs(offset)
    zeros = full([*self.shape[:-1], side, side], 0, self.dtype)
    return aten_movedim(aten_diagonal_scatter(zeros, self, offset, -2, -1), [-2, -1], [dim1, dim2])


@torch_op("aten::diag", trace_only=True)
def aten_diag(self: TAny, diagonal: int = 0) -> TAny:
    return aten_diag_embed(self, diagonal) if self.rank == 1 else aten_diagonal(self, diagonal, 0, 1)


@torch_op("aten::diagflat", trace_only=True)
def aten_diagflat(self: TAny, offset: int = 0) -> TAny:
    return aten_diag_embed(flat(self), offset)


@torch_op("aten::fill_diagonal_", trace_only=True)
def aten_fill_diagonal(self: TAny, fill_value: Scalar, wrap: bool = False) -> TAny:
    step = sum(math.prod(self.shape[axis + 1 :]) for axis in range(self.rank))
    length = size_min(self.size(0), self.size(1))
    count = (self.numel + step - 1) // step if wrap and self.rank == 2 else length
    filled = overwrite(flat(self), full([count], fill_value, self.dtype), 0, 0, step)
    return reshape(filled, self.shape)


@torch_op("aten::tril")
def aten_tril(self: TAny, diagonal: Size = 0) -> TAny:
    return op.Trilu(self, diagonal, upper=0)


@torch_op("aten::triu")
def aten_triu(self: TAny, diagonal: Size = 0) -> TAny:
    return op.Trilu(self, diagonal, upper=1)


@torch_op("aten::tril_indices", trace_only=True)
def aten_tril_indices(row: Size, col: Size, offset: Size = 0, dtype: torch.dtype = torch.int64) -> Value:
    return cast(op.NonZero(aten_tril(full([row, col], True, torch.bool), offset)), dtype)


@torch_op("aten::triu_indices", trace_only=True)
def aten_triu_indices(row: Size, col: Size, offset: Size = 0, dtype: torch.dtype = torch.int64) -> Value:
    return cast(op.NonZero(aten_triu(full([row, col], True, torch.bool), offset)), dtype)
