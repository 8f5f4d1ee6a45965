"""Reading and writing evenly spaced parts of a tensor."""

from torchlib.authoring import (
    INT64_MAX,
    Int64,
    Size,
    TAny,
    Value,
    as_size,
    cast,
    iota,
    is_static,
    known,
    op,
    reshape,
    size_max,
    torch_op,
    wrap_dim,
)
from torchlib.ops.indexing.gathering import has_long_rows
from torchlib.ops.indexing.targets import Targets

_MOST_LANES = 4
"""Up to this step, taking a tensor apart and interleaving it again is faster than scattering."""


@torch_op("aten::slice.Tensor", trace_only=True)
def aten_slice(
    self: TAny, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> TAny:
    return op.Slice(self, [0 if start is None else start], [INT64_MAX if end is None else end], [dim], [step])


@torch_op("aten::select.int", trace_only=True)
def aten_select(self: TAny, dim: int, index: Size) -> TAny:
    return op.Gather(self, index, axis=dim)


@torch_op("aten::narrow", trace_only=True)
def aten_narrow(self: TAny, dim: int, start: Size, length: Size) -> TAny:
    start = _from_the_front(start, self.size(dim))
    return aten_slice(self, dim, start, start + length)


@torch_op("aten::narrow.Tensor", trace_only=True)
def aten_narrow_at(self: TAny, dim: int, start: Int64, length: Size) -> TAny:
    return aten_narrow(self, dim, as_size(start), length)


@torch_op("aten::slice_scatter", trace_only=True)
def aten_slice_scatter(
    self: TAny, src: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> TAny:
    axis, src, start = wrap_dim(dim, self.rank), cast(src, self.dtype), 0 if start is None else start
    if known(step == 1) and (end is None or known(end == INT64_MAX)) and not _is_sliver(src, self, axis):
        return op.Concat(aten_slice(self, axis, 0, start), src, axis=axis)
    return overwrite(self, src, axis, start, step)


@torch_op("aten::select_scatter", trace_only=True)
def aten_select_scatter(self: TAny, src: Value, dim: int, index: Size) -> TAny:
    return overwrite(self, op.Unsqueeze(cast(src, self.dtype), [dim]), dim, index)


def overwrite(x: Value, src: Value, dim: int, start: Size, step: Size = 1) -> Value:
    """`x` with `src` at every `step`-th position along `dim`, from `start`."""
    axis = wrap_dim(dim, x.rank)
    count, size = src.size(axis), x.size(axis)
    start = _from_the_front(start, size)
    if known(count == 0):
        return x
    if known(step == 1) and not _is_sliver(src, x, axis):
        return op.Concat(aten_slice(x, axis, 0, start), src, aten_slice(x, axis, start + count), axis=axis)
    is_lane = is_static(start, step, count, size) and count * step == size and step <= _MOST_LANES
    if is_lane and not has_long_rows(x, axis):
        lanes = [src if lane == start else aten_slice(x, axis, lane, None, step) for lane in range(step)]
        return reshape(op.Concat(*(op.Unsqueeze(y, [axis + 1]) for y in lanes), axis=axis + 1), x.shape)
    return Targets.slices(x, axis, start + iota(count) * step).write(x, src)


def _is_sliver(src: Value, x: Value, axis: int) -> bool:
    """Whether so few rows change that ScatterND, which copies the rest once, beats Slice and Concat."""
    count = src.size(axis)
    return has_long_rows(x, axis) and is_static(count) and not known(2 * count >= x.size(axis))


def _from_the_front(position: Size, size: Size) -> Size:
    if known(position >= 0):
        return position
    wrapped = size_max(position + size, 0)
    return wrapped if known(position < 0) else op.Where(position < 0, wrapped, position)
