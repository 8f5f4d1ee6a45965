"""Linear, cubic and Lanczos interpolation, with and without antialiasing."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from torchlib.authoring import (
    COMMON,
    Scalar,
    Sizes,
    Value,
    builder,
    cast,
    const,
    iota,
    op,
    size_min,
    spans,
    take_rows,
    torch_op,
)
from torchlib.ops.nn.resize.axes import Axis, TPixel, axes_of, grows, resize, separably

_MOST_WEIGHT_BITS = 22


def _triangle(distance: Value) -> Value:
    return op.Where(distance < 1, 1 - distance, 0)


def _cubic(a: float, distance: Value) -> Value:
    """Keys' cubic convolution."""
    inner = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    outer = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return op.Where(distance < 1, inner, op.Where(distance < 2, outer, 0))


def _lanczos(distance: Value) -> Value:
    angle = distance * math.pi
    lobes = 3 * op.Sin(angle) * op.Sin(angle / 3) / (angle * angle)
    return op.Where(distance == 0, 1, op.Where(distance < 3, lobes, 0))


@dataclasses.dataclass(frozen=True)
class _Filter:
    weight: Callable[[Value], Value]
    radius: int
    antialias: bool = False
    """Whether it stretches when shrinking, so that every element counts."""
    resize: dict[str, Any] | None = None
    """The attributes with which Resize does the same, and faster."""


_ANTIALIASED = {"antialias": 1, "exclude_outside": 1}
_LINEAR = _Filter(_triangle, 1, resize={"mode": "linear"})
_CUBIC = _Filter(functools.partial(_cubic, -0.75), 2)  # ONNX Runtime's kernel is many times slower
_LINEAR_AA = _Filter(_triangle, 1, True, {"mode": "linear", **_ANTIALIASED})
_CUBIC_AA = _Filter(
    functools.partial(_cubic, -0.5), 2, True, {"mode": "cubic", "cubic_coeff_a": -0.5, **_ANTIALIASED}
)
_LANCZOS_AA = _Filter(_lanczos, 3, True)


def _plain_taps(axis: Axis, step: Value, kind: _Filter, align_corners: bool) -> tuple[Value, Value]:
    """The table of the elements around each coordinate, with the edges repeated, and their weights."""
    index = cast(iota(axis.count), step.dtype)[:, None]
    coordinate = index * step if align_corners else (index + 0.5) * step - 0.5
    coordinate = op.Max(coordinate, 0) if kind.radius == 1 else coordinate
    positions = op.Floor(coordinate) + const(range(1 - kind.radius, 1 + kind.radius), step.dtype)
    table = op.Min(op.Max(positions, 0), cast(axis.size - 1, step.dtype))
    return cast(table, torch.int64), kind.weight(op.Abs(positions - coordinate))


def _stretched_taps(axis: Axis, step: Value, kind: _Filter) -> tuple[Value, Value]:
    """The same for antialiasing, where what lies beyond the edges is left out."""
    stretch = op.Max(step, 1)
    reach, centre = stretch * kind.radius, (cast(iota(axis.count), step.dtype) + 0.5) * step
    start = cast(op.Max(centre - reach + 0.5, 0), torch.int64)
    stop = cast(op.Min(centre + reach + 0.5, cast(axis.size, step.dtype)), torch.int64)
    table = spans(start, stop, size_min(cast(2 * reach, torch.int64) + 2, axis.size))
    distance = op.Abs(cast(table, step.dtype) - centre[:, None] + 0.5) * (1 / stretch)
    weights = op.Where(table < 0, 0, kind.weight(distance))
    total = op.ReduceSum(weights, [1])
    return table, weights / op.Where(total == 0, 1, total)


def _weighted(rows: Value, table: Value, weights: Value, kind: _Filter) -> Value:
    taps = take_rows(rows, table, 0 if kind.antialias else None)
    return op.Squeeze(weights[:, None] @ taps, [-2])


def _weighted_bytes(rows: Value, table: Value, weights: Value, kind: _Filter) -> Value:
    """PyTorch's fixed-point arithmetic, with weights of 16 bits.

    Unless they are spread by antialiasing, they add up to about 2**15, so float32 holds every total exactly.
    """
    kept = weights
    if not kind.antialias:  # the weights of a repeated edge are added up before they are rounded
        order = iota(table.size(1))
        same, earlier = table[:, None] == table[..., None], order <= order[:, None]
        weights = op.ReduceSum(op.Where(same & earlier, weights[:, None], 0), [2], keepdims=0)
        is_last = op.Concat(table[:, :-1] != table[:, 1:], table[:, -1:] >= 0, axis=1)
        kept = op.Where(is_last, weights, 0)
    units = const(2.0 ** np.arange(_MOST_WEIGHT_BITS + 1))
    unit = op.ReduceMax(
        op.Where(op.ReduceMax(weights, keepdims=0) * units + 0.5 < 2**15, units, 1), keepdims=0
    )
    whole = op.Sign(kept) * op.Floor(op.Abs(kept) * unit + 0.5)
    wide = torch.float64 if kind.antialias else torch.float32
    total = _weighted(cast(rows, wide), table, cast(whole / unit, wide), kind)
    return cast(op.Clip(total + 0.5, 0, 255), torch.uint8)


def _filtered(x: Value, axes: Sequence[Axis], kind: _Filter, align_corners: bool) -> Value:
    is_bytes = x.dtype == torch.uint8
    antialiases_alike = not kind.antialias or (builder().opset >= 18 and not align_corners)
    if kind.resize and x.dtype not in (torch.uint8, torch.float64) and antialiases_alike:
        mode = "align_corners" if align_corners else "half_pixel"
        picture = x[:, :, None] if x.rank == 3 else x  # ONNX Runtime takes rank 3 for a volume
        resized = resize(picture, axes, align_corners, coordinate_transformation_mode=mode, **kind.resize)
        if resized is not None:
            return op.Squeeze(resized, [2]) if x.rank == 3 else resized
    wide = torch.float64 if is_bytes or x.dtype == torch.float64 else torch.float32

    def resample(axis: Axis, rows: Value) -> Value:
        step = axis.step(wide, align_corners)
        if is_bytes or kind is not _CUBIC:  # these copy an axis that keeps its size, whatever the scale
            step = op.Where(axis.size == axis.count, 1, step)
        taps = (
            _stretched_taps(axis, step, kind)
            if kind.antialias
            else _plain_taps(axis, step, kind, align_corners)
        )
        return _weighted_bytes(rows, *taps, kind) if is_bytes else _weighted(cast(rows, wide), *taps, kind)

    return cast(separably(x, axes, resample, is_bytes or grows(axes[-1])), x.dtype)


def _register_with_factors(name: str, kind: _Filter) -> None:
    @torch_op(f"aten::{name}.vec", trace_only=True, promote=COMMON, keeps_half=True)
    def aten_upsample_vec(
        input: TPixel, output_size: Sizes | None, align_corners: bool, scale_factors: Sequence[Scalar] | None
    ) -> TPixel:
        return _filtered(input, axes_of(input, output_size, scale_factors), kind, align_corners)


def _register_with_scales(name: str, kind: _Filter) -> None:
    @torch_op(f"aten::{name}", trace_only=True, promote=COMMON, keeps_half=True)
    def aten_upsample(
        self: TPixel, output_size: Sizes, align_corners: bool, scales_h: float | None, scales_w: float | None
    ) -> TPixel:
        return _filtered(self, axes_of(self, output_size, [scales_h, scales_w]), kind, align_corners)


@torch_op(
    ("aten::upsample_linear1d", "aten::upsample_trilinear3d"),
    trace_only=True,
    promote=COMMON,
    keeps_half=True,
)
def aten_upsample_linear(
    self: TPixel,
    output_size: Sizes,
    align_corners: bool,
    scales: float | None = None,
    scales_d: float | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> TPixel:
    given = [scales] if self.rank == 3 else [scales_d, scales_h, scales_w]
    return _filtered(self, axes_of(self, output_size, given), _LINEAR, align_corners)


_PICTURE_FILTERS = {
    "upsample_bilinear2d": _LINEAR,
    "upsample_bicubic2d": _CUBIC,
    "_upsample_bilinear2d_aa": _LINEAR_AA,
    "_upsample_bicubic2d_aa": _CUBIC_AA,
    "_upsample_lanczos2d_aa": _LANCZOS_AA,
}
for _name, _kind in _PICTURE_FILTERS.items():
    _register_with_scales(_name, _kind)
for _name, _kind in {
    **_PICTURE_FILTERS,
    "upsample_linear1d": _LINEAR,
    "upsample_trilinear3d": _LINEAR,
}.items():
    _register_with_factors(_name, _kind)
