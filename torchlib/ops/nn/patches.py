"""Cutting pictures into patches, putting them together, and shuffling pixels and channels."""

import math
from collections.abc import Sequence

from torchlib.authoring import COMMON, Size, Sizes, TAny, Value, iota, op, reshape, torch_op, window_count
from torchlib.ops.nn.pooling import per_axis


def _taps(length: Size, taps: int, dilation: int, stride: int) -> Value:
    """[taps, windows]: the positions that each tap visits."""
    return iota(taps)[:, None] * dilation + iota(window_count(length, taps, stride, dilation)) * stride


@torch_op("aten::im2col", trace_only=True)
def aten_im2col(
    self: TAny,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> TAny:
    """The columns are picked while the data is small. The large result is then one copy of whole rows."""
    kernel, dilation, padding, stride = (per_axis(x, 2) for x in (kernel_size, dilation, padding, stride))
    padded = op.Pad(self, [*[0] * (self.rank - 2), *padding] * 2) if any(padding) else self
    *planes, height, width = padded.shape
    down, across = map(_taps, (height, width), kernel, dilation, stride)
    shifted = reshape(op.Gather(padded.mT, across, axis=-2).mT, [*planes, kernel[1] * height, across.size(1)])
    patches = op.Gather(shifted, down[:, None] + iota(kernel[1])[:, None] * height, axis=-2)
    return reshape(patches, [*planes[:-1], planes[-1] * math.prod(kernel), down.size(1) * across.size(1)])


@torch_op("aten::col2im", trace_only=True, promote=COMMON)
def aten_col2im(
    self: TAny,
    output_size: Sizes,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> TAny:
    sizes, kernel, dilation, padding, stride = (
        per_axis(x, 2) for x in (output_size, kernel_size, dilation, padding, stride)
    )
    batch = self if self.rank == 3 else self[None]
    pictures = op.Col2Im(batch, sizes, kernel, dilations=dilation, pads=padding * 2, strides=stride)
    return reshape(pictures, [*self.shape[:-2], self.size(-2) // math.prod(kernel), *sizes])


@torch_op("aten::pixel_shuffle", trace_only=True)
def aten_pixel_shuffle(self: TAny, upscale_factor: int) -> TAny:
    (*batch, depth, height, width), side = self.shape, upscale_factor
    pictures = op.DepthToSpace(
        reshape(self, [math.prod(batch), depth, height, width]), blocksize=side, mode="CRD"
    )
    return reshape(pictures, [*batch, depth // side**2, height * side, width * side])


@torch_op("aten::pixel_unshuffle", trace_only=True)
def aten_pixel_unshuffle(self: TAny, downscale_factor: int) -> TAny:
    """SpaceToDepth orders the channels otherwise, so each goes through it alone."""
    (*batch, channels, height, width), side = self.shape, downscale_factor
    blocks = op.SpaceToDepth(reshape(self, [math.prod(batch) * channels, 1, height, width]), blocksize=side)
    return reshape(blocks, [*batch, channels * side**2, height // side, width // side])


@torch_op(("aten::channel_shuffle", "aten::native_channel_shuffle"), trace_only=True)
def aten_channel_shuffle(self: TAny, groups: Size) -> TAny:
    order = iota(self.size(1) // groups)[:, None] + iota(groups) * (self.size(1) // groups)
    return op.Gather(self, reshape(order, [self.size(1)]), axis=1)
