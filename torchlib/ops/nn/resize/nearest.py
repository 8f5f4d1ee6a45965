"""Nearest-neighbour interpolation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchlib.authoring import (
    SELECT,
    Scalar,
    Sizes,
    Value,
    cast,
    iota,
    is_static,
    op,
    torch_op,
)
from torchlib.ops.nn.resize.axes import Axis, TPixel, axes_of, grows, resize, separably

_SMALL_PICTURE = 128
"""Up to this height plus width of the result, PyTorch runs another nearest-neighbour kernel."""


def _nearest_sources(axis: Axis, dtype: torch.dtype, exact: bool, is_small: Any) -> Value:
    """Where a coordinate is a whole number, the element taken depends on how PyTorch rounds it."""
    wide = torch.float64 if exact or dtype == torch.float64 else torch.float32
    step = cast(axis.step(torch.float32), wide)
    if dtype == torch.float64:
        step = op.Where(is_small, step, axis.step(dtype))
    if not exact and axis.scale is not None:
        for factor in (1, 2):
            step = op.Where(op.And(is_small, axis.count == factor * axis.size), 1 / factor, step)
    index = cast(iota(axis.count), wide)
    coordinates = (index + 0.5 if exact else index) * step
    rounded = cast(coordinates, torch.float32)
    if exact and dtype != torch.float64:  # the other kernel rounds twice, half an element apart
        rounded = op.Where(is_small, rounded, cast(coordinates - 0.5, torch.float32) + 0.5)
    return op.Min(cast(rounded, torch.int64), axis.size - 1)


def _resize_takes(axis: Axis, sources: Value, exact: bool) -> bool:
    """Whether Resize takes these same elements, however it rounds."""
    is_static_ratio = is_static(axis.size, axis.count)
    ratio = axis.count / axis.size if axis.scale is None and is_static_ratio else axis.scale
    if not isinstance(ratio, float):
        return False
    if math.log2(ratio).is_integer() or (ratio.is_integer() and ratio <= 32):
        return True
    if sources.const is None:
        return False
    centres = np.arange(axis.count) + exact / 2
    results = centres.astype(np.float32) / np.float32(ratio), centres / ratio + 1e-5
    return all(np.array_equal(np.floor(result), sources.const) for result in results)


def _nearest(x: Value, axes: Sequence[Axis], exact: bool) -> Value:
    is_small = len(axes) == 2 and axes[0].count + axes[1].count <= _SMALL_PICTURE
    sources = lambda axis: _nearest_sources(axis, x.dtype, exact, is_small)
    if x.dtype != torch.float64 and all(_resize_takes(a, sources(a), exact) for a in axes):
        coordinates, rounding = ("half_pixel", "round_prefer_ceil") if exact else ("asymmetric", "floor")
        resized = resize(
            x, axes, mode="nearest", coordinate_transformation_mode=coordinates, nearest_mode=rounding
        )
        if resized is not None:
            return resized
    return separably(x, axes, lambda axis, rows: op.Gather(rows, sources(axis), axis=-2), grows(axes[-1]))


def _register_nearest(stem: str, exact: bool) -> None:
    names = [f"aten::{stem}{count}d" for count in (1, 2, 3)]

    @torch_op([f"{name}.vec" for name in names], trace_only=True, promote=SELECT)
    def aten_upsample_nearest_vec(
        input: TPixel, output_size: Sizes | None, scale_factors: Sequence[Scalar] | None
    ) -> TPixel:
        return _nearest(input, axes_of(input, output_size, scale_factors), exact)

    @torch_op(names, trace_only=True, promote=SELECT)
    def aten_upsample_nearest(
        self: TPixel,
        output_size: Sizes,
        scales: float | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> TPixel:
        given = [scales_d, scales_h, scales_w or scales][-len(output_size) :]
        return _nearest(self, axes_of(self, output_size, given), exact)


_register_nearest("upsample_nearest", exact=False)
_register_nearest("_upsample_nearest_exact", exact=True)
