"""Pooling over sliding, adaptive and fractional windows, and unpooling."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchlib.authoring import (
    COMMON,
    SELECT,
    Int64,
    Size,
    Sizes,
    TFloat,
    TReal,
    Value,
    aten,
    cast,
    const,
    full,
    iota,
    is_feature_map,
    is_static,
    known,
    op,
    reshape,
    size_max,
    sliding,
    spans,
    strict,
    torch_op,
    window_maxima,
    window_sizes,
    window_sums,
)


def per_axis(numbers: Sequence[int], count: int) -> list[int]:
    """One number stands for every spatial axis."""
    return list(numbers) * (count if len(numbers) == 1 else 1)


@dataclasses.dataclass
class _Window:
    """A sliding window, with one entry in each list for each spatial axis."""

    kernel: list[int]
    stride: list[int]
    before: list[int]
    after: list[int]
    dilation: list[int]

    @classmethod
    def of(
        cls,
        count: int,
        kernel: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        dilation: Sequence[int] = (1,),
        ceil_mode: bool = False,
    ) -> "_Window":
        kernel, stride, padding, dilation = (
            per_axis(numbers, count) for numbers in (kernel, stride or kernel, padding, dilation)
        )
        # `ceil_mode` is more padding at the end, short of letting a window start in it. ONNX's own
        # `ceil_mode` lets one do so before opset 22.
        after = [min(p + s - 1, d * (k - 1)) for k, s, p, d in zip(kernel, stride, padding, dilation)]
        return cls(kernel, stride, padding, after if ceil_mode else padding, dilation)

    @property
    def attributes(self) -> dict[str, Any]:
        dilations = self.dilation if max(self.dilation) > 1 else None
        pads = self.before + self.after
        return {"kernel_shape": self.kernel, "strides": self.stride, "pads": pads, "dilations": dilations}

    def tables(self, sizes: Sizes) -> list[Value]:
        axes = zip(sizes, self.kernel, self.stride, self.before, self.after, self.dilation)
        return [sliding(*axis) for axis in axes]


def _in_batch(x: Value, count: int, pool: Callable[[Value], Value]) -> Value:
    return pool(x) if x.rank == count + 2 else op.Squeeze(pool(x[None]), [0])


def _may_miss(x: Value, window: _Window) -> bool:
    """Whether a dilated window may step over a short axis, from padding to padding."""
    axes = zip(x.shape[-len(window.kernel) :], window.before, window.dilation)
    return any(pad and gap > 1 and not known(size >= gap) for size, pad, gap in axes)


def _fits_max_pool(x: Value, window: _Window) -> bool:
    """ONNX Runtime has no int64 kernel, and wants less padding than taps even if they are dilated."""
    has_little_padding = all(pad < taps for pad, taps in zip(window.after, window.kernel))
    return x.dtype != torch.int64 and has_little_padding and not _may_miss(x, window)


def _exact_max_pool(x: Value, window: _Window) -> tuple[Value, Value]:
    sizes = x.shape[-len(window.kernel) :]
    tables = window.tables(sizes)
    values, indices = window_maxima(x, tables)
    if not _may_miss(x, window):
        return values, indices
    first = const(0)  # for an empty window, PyTorch names the first tap after the leading padding
    for size, table, stride, pad, gap in zip(sizes, tables, window.stride, window.before, window.dilation):
        start = iota(table.size(0)) * stride - pad
        first = first[..., None] * size + op.Where(start < 0, start % gap, start)
    return values, op.Where(window_sizes(tables) == 0, first, indices)


def _max_values(x: Value, window: _Window) -> Value:
    if not _fits_max_pool(x, window):
        return _exact_max_pool(x, window)[0]
    return _in_batch(x, len(window.kernel), lambda batch: op.MaxPool(batch, **window.attributes)[0])


def _max_indices(x: Value, window: _Window) -> Value:
    def in_plane(batch: Value) -> Value:
        """ONNX counts from the start of the tensor, and PyTorch from that of the plane."""
        planes = reshape(iota(batch.size(0) * batch.size(1)), [*batch.shape[:2], *[1] * (batch.rank - 2)])
        return strict("MaxPool", batch, **window.attributes)[1] - planes * math.prod(batch.shape[2:])

    if not _fits_max_pool(x, window):
        return _exact_max_pool(x, window)[1]
    return _in_batch(x, len(window.kernel), in_plane)


def _avg_pool(x: Value, window: _Window, count_include_pad: bool, divisor: int | None) -> Value:
    count, overhangs = len(window.kernel), window.after != window.before
    counts_pad = divisor is not None or (count_include_pad and any(window.before))
    if x.dtype.is_floating_point and (divisor is not None or not (counts_pad and overhangs)):
        pool = lambda batch: op.AveragePool(batch, count_include_pad=counts_pad, **window.attributes)
        return _in_batch(x, count, pool) * (math.prod(window.kernel) / divisor if divisor else 1)
    sizes = x.shape[-count:]
    counted = window.tables(sizes)
    if counts_pad:  # but not the part of it that `ceil_mode` has added
        overhang = [after - before for before, after in zip(window.before, window.after)]
        padded = [size + 2 * pad for size, pad in zip(sizes, window.before)]
        counted = dataclasses.replace(window, before=[0] * count, after=overhang).tables(padded)
    return window_sums(x, window.tables(sizes)) / cast(divisor or window_sizes(counted), x.dtype)


def _register_max_pools(count: int) -> None:
    @torch_op(f"aten::max_pool{count}d", trace_only=True, promote=SELECT)
    def aten_max_pool(
        self: TReal,
        kernel_size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        ceil_mode: bool,
    ) -> TReal:
        return _max_values(self, _Window.of(count, kernel_size, stride, padding, dilation, ceil_mode))

    @torch_op(f"aten::max_pool{count}d_with_indices", trace_only=True, promote=SELECT)
    def aten_max_pool_with_indices(
        self: TReal,
        kernel_size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        ceil_mode: bool,
    ) -> tuple[TReal, Int64]:
        window = _Window.of(count, kernel_size, stride, padding, dilation, ceil_mode)
        return _max_values(self, window), _max_indices(self, window)


def _register_avg_pool(count: int) -> None:
    @torch_op(f"aten::avg_pool{count}d", trace_only=True, promote=COMMON, keeps_half=True)
    def aten_avg_pool(
        self: TReal,
        kernel_size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None = None,
    ) -> TReal:
        window = _Window.of(count, kernel_size, stride, padding, ceil_mode=ceil_mode)
        return _avg_pool(self, window, count_include_pad, divisor_override)


for _count in (1, 2, 3):
    _register_max_pools(_count)
for _count in (2, 3):
    _register_avg_pool(_count)


@torch_op("aten::avg_pool1d", trace_only=True, promote=COMMON, keeps_half=True)
def aten_avg_pool1d(
    self: TReal,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
) -> TReal:
    window = _Window.of(1, kernel_size, stride, padding, ceil_mode=ceil_mode)
    return _avg_pool(self, window, count_include_pad, None)


def _even_window(x: Value, output_size: Sizes) -> _Window | None:
    """The sliding window that adaptive pooling amounts to, if it divides each axis evenly."""
    axes = list(zip(x.shape[-len(output_size) :], output_size))
    if all(is_static(size, count) and 0 < count <= size and size % count == 0 for size, count in axes):
        return _Window.of(len(axes), [size // count for size, count in axes])
    return None


def _adaptive_bounds(size: Size, count: Size) -> tuple[Value, Value]:
    index, parts = iota(count), size_max(count, 1)
    return index * size / parts, ((index + 1) * size + (parts - 1)) / parts


def _adaptive_tables(x: Value, output_size: Sizes) -> list[Value]:
    return [
        spans(*_adaptive_bounds(size, count), (size + 2 * count - 2) // size_max(count, 1))
        for size, count in zip(x.shape[-len(output_size) :], output_size)
    ]


def _global_axes(x: Value, output_size: Sizes) -> list[int] | None:
    is_global = all(known(count == 1) for count in output_size)
    return list(range(x.rank - len(output_size), x.rank)) if is_global else None


@torch_op(
    (
        *(f"aten::adaptive_avg_pool{count}d" for count in (1, 2, 3)),
        *(f"aten::_adaptive_avg_pool{count}d" for count in (2, 3)),
    ),
    trace_only=True,
    promote=COMMON,
    keeps_half=True,
)
def aten_adaptive_avg_pool(self: TFloat, output_size: Sizes) -> TFloat:
    if axes := _global_axes(self, output_size):
        # GlobalAveragePool is the slower one, unless it saves leaving the blocked layout.
        is_blocked = axes == [2, 3] and is_feature_map(self)
        return op.GlobalAveragePool(self) if is_blocked else aten.mean.dim(self, axes, True)
    if window := _even_window(self, output_size):
        return _avg_pool(self, window, False, None)
    tables = _adaptive_tables(self, output_size)
    return window_sums(self, tables) / cast(window_sizes(tables), self.dtype)


@torch_op([f"aten::adaptive_max_pool{count}d" for count in (1, 2, 3)], trace_only=True, promote=SELECT)
def aten_adaptive_max_pool(self: TFloat, output_size: Sizes) -> tuple[TFloat, Int64]:
    axes = _global_axes(self, output_size)
    if not axes and (window := _even_window(self, output_size)):
        return _max_values(self, window), _max_indices(self, window)
    values, indices = window_maxima(self, _adaptive_tables(self, output_size))
    return op.ReduceMax(self, axes) if axes else values, indices


def _fractional_table(sample: Value, size: Any, taps: int, count: int) -> Value:
    """Each plane has windows of its own. Every step rounds to the samples' dtype, as PyTorch's do."""
    room, sample = size - taps, sample[..., None]
    step = cast(room, sample.dtype) / cast(max(count - 1, 1), sample.dtype)
    start = lambda index: cast((cast(index, sample.dtype) + sample) * step, torch.int64)
    starts = op.Where(iota(count) == count - 1, room, start(iota(count)) - start(0))
    return starts[..., None] + iota(taps)


@torch_op(("aten::fractional_max_pool2d", "aten::fractional_max_pool3d"), trace_only=True, promote=SELECT)
def aten_fractional_max_pool(
    self: TFloat, kernel_size: Sequence[int], output_size: Sequence[int], random_samples: TFloat
) -> tuple[TFloat, Int64]:
    count = len(kernel_size)
    samples = random_samples[: self.size(0)] if self.rank == count + 2 else random_samples[0]
    order = (1, 0) if count == 2 else (0, 1, 2)  # in two dimensions the width's sample comes first
    axes = zip(order, self.shape[-count:], kernel_size, output_size)
    return window_maxima(self, [_fractional_table(samples[..., at], *axis) for at, *axis in axes])


def _max_unpool(x: Value, indices: Value, output_size: Sizes) -> Value:
    planes = x.shape[: -len(output_size)]
    flat = [*planes, math.prod(x.shape[len(planes) :])]
    zeros = full([*planes, math.prod(output_size)], 0, x.dtype)
    spread = op.ScatterElements(zeros, reshape(indices, flat), reshape(x, flat), axis=-1)
    return reshape(spread, [*planes, *output_size])


@torch_op("aten::max_unpool2d")
def aten_max_unpool2d(self: TFloat, indices: Int64, output_size: Sizes) -> TFloat:
    return _max_unpool(self, indices, output_size)


@torch_op("aten::max_unpool3d")
def aten_max_unpool3d(
    self: TFloat, indices: Int64, output_size: Sizes, stride: Sequence[int], padding: Sequence[int]
) -> TFloat:
    return _max_unpool(self, indices, output_size)
