"""Convolutions as matrix products, for float64 and integers."""

import math
from collections.abc import Sequence
from typing import Any

from torchlib.graph.compositions.patches import add_patches
from torchlib.graph.context import op
from torchlib.graph.legalise import composition
from torchlib.graph.tensors import as_size, iota, reshape
from torchlib.graph.value import Value


def _per_axis(given: Sequence[int] | None, default: int, count: int) -> Sequence[int]:
    return given or [default] * count


def _pad_spatial(x: Value, before: Sequence[Any], after: Sequence[Any]) -> Value:
    return op.Pad(x, [0, 0, *before, 0, 0, *after])


@composition("Conv")
def _conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    auto_pad: str = "NOTSET",
    kernel_shape: Sequence[int] | None = None,
) -> Value | None:
    if auto_pad != "NOTSET":
        return None
    count, (batch, _, *_), (channels, fan_in, *kernel) = x.rank - 2, x.shape, weight.shape
    windows = _pad_spatial(x, pads[:count], pads[count:]) if pads and any(pads) else x
    sizes = []
    for axis, (taps, stride, gap) in enumerate(
        zip(kernel, _per_axis(strides, 1, count), _per_axis(dilations, 1, count))
    ):
        at = 2 + 2 * axis  # each Gather turns one axis into two: tap and position
        sizes.append(as_size((windows.size(at) - gap * (taps - 1) - 1) // stride + 1))
        windows = op.Gather(windows, iota(taps)[:, None] * gap + iota(sizes[-1]) * stride, axis=at)
    windows = op.Transpose(windows, perm=[0, 1, *range(2, windows.rank, 2), *range(3, windows.rank, 2)])
    depth = fan_in * math.prod(kernel)
    columns = reshape(windows, [batch, group, depth, math.prod(sizes)])
    result = reshape(reshape(weight, [group, channels // group, depth]) @ columns, [batch, channels, *sizes])
    return result if bias is None else result + reshape(bias, [channels] + [1] * count)


@composition("ConvTranspose")
def _conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **others: Any,
) -> Value | None:
    """Each input element gives a patch, and the patches are added where they overlap."""
    if others:
        return None
    count, (fan_in, fan_out, *kernel) = x.rank - 2, weight.shape
    strides, pads = _per_axis(strides, 1, count), _per_axis(pads, 0, 2 * count)
    dilations, extras = _per_axis(dilations, 1, count), _per_axis(output_padding, 0, count)
    sizes = [
        as_size(
            (size - 1) * strides[at]
            + dilations[at] * (kernel[at] - 1)
            + (1 + extras[at] - pads[at] - pads[count + at])
        )
        for at, size in enumerate(x.shape[2:])
    ]
    batch, length, depth = x.size(0), math.prod(x.shape[2:]), fan_out * math.prod(kernel)
    patches = reshape(weight, [group, fan_in // group, depth]).mT @ reshape(
        x, [batch, group, fan_in // group, length]
    )
    columns = reshape(patches, [batch, group * fan_out, math.prod(kernel) * length])
    result = add_patches(columns, sizes, kernel, dilations, pads, strides)
    return result if bias is None else result + reshape(bias, [group * fan_out] + [1] * count)
