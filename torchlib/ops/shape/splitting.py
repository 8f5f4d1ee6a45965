"""Cutting a tensor into pieces. Their number is fixed at export, while their sizes may vary."""

import itertools
from collections.abc import Sequence

from torchlib.authoring import (
    Int64,
    Size,
    Sizes,
    TAny,
    UnsupportedError,
    Value,
    as_size,
    op,
    require,
    size_max,
    size_min,
    torch_op,
)
from torchlib.ops.indexing.slices import aten_slice


@torch_op(("aten::split_with_sizes", "aten::unsafe_split_with_sizes"), trace_only=True)
def aten_split_with_sizes(self: TAny, split_sizes: Sizes, dim: int = 0) -> Sequence[TAny]:
    return op.Split(self, split_sizes, axis=dim) if len(split_sizes) > 1 else [self] * len(split_sizes)


@torch_op(("aten::split.Tensor", "aten::unsafe_split.Tensor"), trace_only=True)
def aten_split(self: TAny, split_size: Size, dim: int = 0) -> Sequence[TAny]:
    count = _count_pieces(_in_example(self.size(dim)), _in_example(split_size), if_empty=1)
    return _equal_pieces(self, dim, split_size, count, if_empty=1)


@torch_op(("aten::chunk", "aten::unsafe_chunk"), trace_only=True)
def aten_chunk(self: TAny, chunks: int, dim: int = 0) -> Sequence[TAny]:
    """There may be fewer pieces than `chunks`."""
    size = self.size(dim)
    if isinstance(size, Value) and size.hint is None:
        count = chunks
    else:
        count = _count_pieces(_in_example(size), -(-_in_example(size) // chunks), if_empty=chunks)
    return _equal_pieces(self, dim, (size + (chunks - 1)) // chunks, count, if_empty=chunks)


def _in_example(size: Size) -> int:
    if isinstance(size, Value) and size.hint is None:
        raise UnsupportedError("the number of pieces depends on the data")
    return size.hint if isinstance(size, Value) else size  # type: ignore[return-value]


def _fixed_count(size: Size) -> int:
    count = _in_example(size)
    require(size == count, f"a split was exported for an axis of size {count}")
    return count


def _count_pieces(size: int, piece: int, if_empty: int) -> int:
    return -(-size // piece) if size else if_empty


def _equal_pieces(x: Value, dim: int, piece: Size, count: int, if_empty: int) -> Sequence[Value]:
    """`count` pieces, of which only the last may be shorter."""
    size = x.size(dim)
    last = size - piece * (count - 1)
    fits = (last > 0) & (last <= piece)
    require(fits | (size == 0) if count == if_empty else fits, f"a split was exported for {count} pieces")
    return aten_split_with_sizes(x, [*[piece] * (count - 1), size_max(last, 0)], dim)


@torch_op("aten::tensor_split.sections", trace_only=True)
def aten_tensor_split_sections(self: TAny, sections: int, dim: int = 0) -> Sequence[TAny]:
    short, extra = self.size(dim) // sections, self.size(dim) % sections
    return aten_tensor_split(self, [short * at + size_min(at, extra) for at in range(1, sections)], dim)


@torch_op("aten::tensor_split.indices", trace_only=True)
def aten_tensor_split(self: TAny, indices: Sizes, dim: int = 0) -> Sequence[TAny]:
    return [aten_slice(self, dim, *bounds) for bounds in itertools.pairwise([None, *indices, None])]


@torch_op("aten::tensor_split.tensor_indices_or_sections", trace_only=True)
def aten_tensor_split_at(self: TAny, indices: Int64, dim: int = 0) -> Sequence[TAny]:
    if not indices.rank:
        return aten_tensor_split_sections(self, int(indices), dim)
    return aten_tensor_split(self, [as_size(indices[at]) for at in range(_fixed_count(indices.size(0)))], dim)


@torch_op("aten::unbind.int", trace_only=True)
def aten_unbind(self: TAny, dim: int = 0) -> Sequence[TAny]:
    return [
        op.Squeeze(x, [dim]) for x in aten_split_with_sizes(self, [1] * _fixed_count(self.size(dim)), dim)
    ]
