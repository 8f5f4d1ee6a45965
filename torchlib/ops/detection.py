"""torchvision's ops. They are named, not imported, so torchvision stays optional."""

import numpy as np
import torch

from torchlib.authoring import (
    COMMON,
    INT64_MAX,
    Int64,
    Size,
    TFloat,
    Value,
    cast,
    const,
    iota,
    loop,
    op,
    reshape,
    size_max,
    spans,
    torch_op,
    window_maxima,
    window_sizes,
)


def _suppress_in_turn(low: Value, high: Value, scores: Value, threshold: float) -> Value:
    """Keep the best box and drop those that overlap it, until none is left."""
    area = lambda extent: extent[:, 0] * extent[:, 1]

    def keep_first(_: Value, left: Value) -> list[Value]:
        lows, highs = op.Gather(low, left), op.Gather(high, left)
        shared = area(op.Max(op.Min(highs[1:], highs[0]) - op.Max(lows[1:], lows[0]), 0))
        areas = area(highs - lows)
        return [op.Compress(left[1:], ~(shared / (areas[0] + areas[1:] - shared) > threshold)), left[0]]

    order = op.TopK(scores, [scores.size(0)])[1]
    return reshape(
        loop(None, keep_first, [order], proceed=lambda left: left.size(0) > 0, resizes=True)[1], [-1]
    )


@torch_op("torchvision::nms", trace_only=True, promote=COMMON)
def torchvision_nms(dets: TFloat, scores: TFloat, iou_threshold: float) -> Int64:
    low, high = dets[:, :2], dets[:, 2:]
    if dets.dtype == torch.float64 or not 0 <= iou_threshold <= 1:
        return _suppress_in_turn(low, high, scores, iou_threshold)
    boxes = op.Concat(low, op.Max(low, high), axis=1)  # an inverted box overlaps nothing; ONNX would flip it
    threshold = np.float32(iou_threshold)
    if float(threshold) > iou_threshold:  # torchvision compares with the float64 one
        threshold = np.nextafter(threshold, np.float32(0))
    return op.NonMaxSuppression(boxes[None], scores[None, None], [INT64_MAX], [float(threshold)])[:, 2]


def _pictures(rois: Value) -> Value:
    return cast(rois[:, 0], torch.int64)


@torch_op("torchvision::roi_align", trace_only=True, promote=COMMON)
def torchvision_roi_align(
    input: TFloat,
    rois: TFloat,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> TFloat:
    return op.RoiAlign(
        input,
        rois[:, 1:] * spatial_scale,
        _pictures(rois),
        output_height=pooled_height,
        output_width=pooled_width,
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


def _nearest(x: Value) -> Value:
    """As C rounds: halves go away from zero."""
    return op.Sign(x) * op.Floor(op.Abs(x) + 0.5)


def _bins(first: Value, last: Value, count: int, size: Size) -> Value:
    """The table of a region's bins along one axis."""
    edges = cast(iota(count + 1), first.dtype) * (op.Max(last - first + 1, 1) / count)
    start, stop = (
        cast(op.Clip(first + edge, 0, cast(size, first.dtype)), torch.int64)
        for edge in (op.Floor(edges[:-1]), op.Ceil(edges[1:]))
    )
    return spans(start, stop, size_max(op.ReduceMax(stop - start, keepdims=0), 1))


def _pool_in_turn(x: Value, rois: Value, corners: Value, shape: list[int]) -> Value:
    """MaxRoiPool, which ONNX Runtime lacks in float64."""

    def pool(at: Value) -> list[Value]:
        box = corners[at]
        tables = [_bins(box[1], box[3], shape[0], x.size(2)), _bins(box[0], box[2], shape[1], x.size(3))]
        return [op.Where(window_sizes(tables) == 0, 0, window_maxima(x[_pictures(rois)[at]], tables)[0])]

    return reshape(loop(rois.size(0), pool, [])[0], [rois.size(0), x.size(1), *shape])


@torch_op("torchvision::roi_pool", trace_only=True, promote=COMMON)
def torchvision_roi_pool(
    input: TFloat, rois: TFloat, spatial_scale: float, pooled_height: int, pooled_width: int
) -> tuple[TFloat, Value | None]:
    """The second result serves only the backward pass."""
    shape = [pooled_height, pooled_width]
    if input.dtype == torch.float64:
        return _pool_in_turn(input, rois, _nearest(rois[:, 1:] * spatial_scale), shape), None
    return op.MaxRoiPool(input, rois, pooled_shape=shape, spatial_scale=spatial_scale), None


def _bin_edges(extent: Value, height: int, width: int) -> tuple[Value, Value]:
    """[regions, bins, 2]: where each bin starts and ends, as (x, y) from its region's corner."""
    index = iota(height * width)[:, None]
    place = cast(op.Concat(index % width, index / width, axis=1), extent.dtype)
    step = extent / const([width, height], extent.dtype)
    return place * step, (place + 1) * step


def _pool_own_channels(
    x: Value, rois: Value, start: Value, end: Value, height: int, width: int, samples: int
) -> Value:
    """Each bin is averaged as a region of its own, in a picture made of the channels that belong to it."""
    (batch, depth, *plane), bins, count = x.shape, height * width, rois.size(0)
    by_bin = op.Transpose(reshape(x, [batch, depth // bins, bins, *plane]), perm=[0, 2, 1, 3, 4])
    pooled = op.RoiAlign(
        reshape(by_bin, [batch * bins, depth // bins, *plane]),
        reshape(op.Concat(start, end, axis=2), [count * bins, 4]),
        reshape(_pictures(rois)[:, None] * bins + iota(bins), [count * bins]),
        sampling_ratio=samples,
    )
    return reshape(reshape(pooled, [count, bins, depth // bins]).mT, [count, depth // bins, height, width])


@torch_op("torchvision::ps_roi_align", trace_only=True, promote=COMMON)
def torchvision_ps_roi_align(
    input: TFloat,
    rois: TFloat,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
) -> tuple[TFloat, Value | None]:
    corners = rois[:, None, 1:] * spatial_scale
    low, high = corners[..., :2], corners[..., 2:]
    start, end = _bin_edges(high - low, pooled_height, pooled_width)
    return _pool_own_channels(
        input, rois, low + start, low + end, pooled_height, pooled_width, max(sampling_ratio, 0)
    ), None


@torch_op("torchvision::ps_roi_pool", trace_only=True, promote=COMMON)
def torchvision_ps_roi_pool(
    input: TFloat, rois: TFloat, spatial_scale: float, pooled_height: int, pooled_width: int
) -> tuple[TFloat, Value | None]:
    """In a bin of whole pixels, RoiAlign samples the centre of each."""
    corners = _nearest(rois[:, None, 1:] * spatial_scale)
    low, high = corners[..., :2], corners[..., 2:]
    start, end = _bin_edges(op.Max(high - low, 1), pooled_height, pooled_width)
    last = cast(op.Identity([input.size(3) - 1, input.size(2) - 1]), input.dtype)
    start, end = (op.Min(op.Max(low + edge, 0), last) for edge in (op.Floor(start), op.Ceil(end)))
    return _pool_own_channels(input, rois, start, end, pooled_height, pooled_width, 0), None


@torch_op("torchvision::deform_conv2d", trace_only=True, promote=COMMON)
def torchvision_deform_conv2d(
    input: TFloat,
    weight: TFloat,
    offset: TFloat,
    mask: TFloat,
    bias: TFloat,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> TFloat:
    return op.DeformConv(
        input,
        weight,
        offset,
        bias,
        mask if use_mask else None,
        strides=[stride_h, stride_w],
        pads=[pad_h, pad_w] * 2,
        dilations=[dilation_h, dilation_w],
        group=groups,
        offset_group=offset_groups,
    )
