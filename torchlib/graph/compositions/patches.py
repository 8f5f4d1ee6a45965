"""Moving data between the channels and the spatial axes."""

import math
from collections.abc import Sequence
from typing import Any

from torchlib.graph.context import op
from torchlib.graph.legalise import composition
from torchlib.graph.tensors import const, full, reshape
from torchlib.graph.value import Value, entries
from torchlib.graph.windows import sliding


@composition("DepthToSpace")
def depth_to_space(x: Value, blocksize: int, mode: str = "DCR") -> Value:
    (batch, depth, height, width), side = x.shape, blocksize
    channels = depth // side**2
    if mode == "DCR":
        x = op.Transpose(reshape(x, [batch, side**2, channels, height * width]), perm=[0, 2, 1, 3])
    rows = reshape(x, [batch * channels * side, side, height * width]).mT
    planes = op.Transpose(reshape(rows, [batch * channels, side, height, width * side]), perm=[0, 2, 1, 3])
    return reshape(planes, [batch, channels, height * side, width * side])


@composition("SpaceToDepth")
def _space_to_depth(x: Value, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), side = x.shape, blocksize
    blocks = reshape(x, [batch, channels, height // side, side, width // side, side])
    moved = op.Transpose(blocks, perm=[0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return reshape(moved, [batch, channels * side**2, height // side, width // side])


def add_patches(
    columns: Value,
    sizes: Sequence[Any],
    kernel: Sequence[Any],
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    """From [batch, channels, taps * windows]. Padding goes to a spare place at the end of each axis."""
    count = len(sizes)
    ones, pads = [1] * count, pads or [0] * 2 * count
    place = const(0)
    for at, (size, *window) in enumerate(
        zip(sizes, kernel, strides or ones, pads, pads[count:], dilations or ones)
    ):
        table = sliding(size, *window).mT % (size + 1)
        place = place * (size + 1) + op.Unsqueeze(
            table, [axis for axis in range(2 * count) if axis % count != at]
        )
    planes, spare = columns.shape[:2], [size + 1 for size in sizes]
    zeros = full([*planes, math.prod(spare)], 0, columns.dtype)
    index = op.Expand(op.Reshape(place, [-1]), columns.shape)
    total = op.ScatterElements(zeros, index, columns, axis=2, reduction="add")
    return reshape(total, [*planes, *spare])[(..., *[slice(-1)] * count)]


@composition("Col2Im")
def _col2im(x: Value, image_shape: Value, block_shape: Value, **window: Any) -> Value | None:
    sizes, kernel = entries(image_shape), entries(block_shape)
    if sizes is None or kernel is None:
        return None
    taps = math.prod(kernel)
    return add_patches(reshape(x, [x.size(0), x.size(1) // taps, taps * x.size(2)]), sizes, kernel, **window)
