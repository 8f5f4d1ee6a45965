"""Reading and writing parts of a tensor."""

from collections.abc import Sequence

from torchlib.authoring import (
    INT64_MAX,
    Int64,
    Size,
    TAny,
    TAny2,
    UnsupportedError,
    broadcast,
    cast,
    iota,
    move_axis,
    op,
    torch_op,
)


@torch_op("aten::slice.Tensor", trace_only=True)
def aten_slice(
    self: TAny, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> TAny:
    return op.Slice(self, [0 if start is None else start], [INT64_MAX if end is None else end], [dim], [step])


@torch_op("aten::select.int", trace_only=True)
def aten_select(self: TAny, dim: int, index: Size) -> TAny:
    return op.Gather(self, index, axis=dim)


@torch_op("aten::slice_scatter", trace_only=True)
def aten_slice_scatter(
    self: TAny, src: TAny2, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> TAny:
    positions = aten_slice(iota(self.size(dim)), 0, start, end, step)
    rows = op.ScatterND(move_axis(self, dim, 0), positions[:, None], move_axis(cast(src, self.dtype), dim, 0))
    return move_axis(rows, 0, dim)


@torch_op("aten::select_scatter", trace_only=True)
def aten_select_scatter(self: TAny, src: TAny2, dim: int, index: Size) -> TAny:
    start = index % self.size(dim)
    return aten_slice_scatter(self, op.Unsqueeze(src, [dim]), dim, start, start + 1)


@torch_op("aten::embedding")
def aten_embedding(
    weight: TAny,
    indices: Int64,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> TAny:
    return op.Gather(weight, indices)


@torch_op("aten::gather", trace_only=True)
def aten_gather(self: TAny, dim: int, index: Int64, sparse_grad: bool = False) -> TAny:
    return op.GatherElements(self, index, axis=dim)


@torch_op("aten::index.Tensor", trace_only=True)
def aten_index(self: TAny, indices: Sequence[Int64 | None]) -> TAny:
    if any(index is None for index in indices):
        raise UnsupportedError("indices mixed with slices")
    return op.GatherND(
        self,
        op.Concat(
            *(index[..., None] for index in broadcast(*(x for x in indices if x is not None))), axis=-1
        ),
    )
