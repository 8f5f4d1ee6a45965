"""Sampling pictures and volumes at the points of a grid."""

import math

from torchlib.authoring import (
    COMMON,
    Size,
    Sizes,
    TFloat,
    Value,
    cast,
    full,
    iota,
    op,
    reshape,
    size_max,
    torch_op,
)

_MODES = ("linear", "nearest", "cubic")
_PADDINGS = ("zeros", "border", "reflection")
_FAR = 1e5
"""A coordinate that is well outside any picture. ONNX Runtime reads much larger ones as -1."""


@torch_op(
    ("aten::grid_sampler", "aten::grid_sampler_2d", "aten::grid_sampler_3d"), trace_only=True, promote=COMMON
)
def aten_grid_sampler(
    input: TFloat, grid: TFloat, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> TFloat:
    mode, padding = _MODES[interpolation_mode], _PADDINGS[padding_mode]

    # Coordinates that are not finite give what PyTorch's CPU kernels give.
    edge = _FAR if padding == "zeros" or input.rank == 5 else -_FAR
    if padding == "reflection":
        points = op.Where(op.Abs(grid) < math.inf, grid, math.copysign(1, edge))
    else:
        points = op.Where(grid == grid, op.Clip(grid, -_FAR, _FAR), edge)
    values = op.GridSample(input, points, mode=mode, padding_mode=padding, align_corners=align_corners)
    spreads_nan = mode == "cubic" or (mode, padding, input.rank) == ("linear", "zeros", 4)
    return values + op.ReduceSum(grid - grid, [3], keepdims=0)[:, None] if spreads_nan else values


def _centres(count: Size, align_corners: bool, like: Value) -> Value:
    """Those of an axis's elements, from -1 to 1."""
    extent = size_max(count - 1, 1) if align_corners else count
    return cast(2 * iota(count) + (1 - count), like.dtype) / cast(extent, like.dtype)


@torch_op("aten::affine_grid_generator", trace_only=True, promote=COMMON)
def aten_affine_grid_generator(theta: TFloat, size: Sizes, align_corners: bool) -> TFloat:
    sizes = size[2:]
    coordinates = [
        op.Expand(_centres(count, align_corners, theta)[(..., *[None] * (at + 1))], [*sizes, 1])
        for at, count in enumerate(reversed(sizes))
    ]
    points = op.Concat(*coordinates, full([*sizes, 1], 1, theta.dtype), axis=-1)
    moved = reshape(points, [1, math.prod(sizes), len(sizes) + 1]) @ theta.mT
    return reshape(moved, [theta.size(0), *sizes, len(sizes)])
