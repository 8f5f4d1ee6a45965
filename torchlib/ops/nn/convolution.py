"""Convolutions and their transposes."""

from collections.abc import Sequence
from typing import Any

from torchlib.authoring import COMMON, Sizes, TNumber, Value, is_static, op, torch_op


def _per_axis(numbers: Sizes, weight: Value) -> list[Any]:
    """One number stands for every spatial axis."""
    return list(numbers) * (weight.rank - 2 if len(numbers) == 1 else 1)


def _batched(input: Value, weight: Value) -> Value:
    return input if input.rank == weight.rank else input[None]


def _batched_like(output: Value, input: Value) -> Value:
    return output if output.rank == input.rank else op.Squeeze(output, [0])


def _conv(
    input: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    pads: Sizes,
    dilation: Sequence[int],
    groups: int,
) -> Value:
    if not is_static(*pads):
        input, pads = op.Pad(input, pads, None, list(range(2 - weight.rank, 0))), [0] * len(pads)
    strides, dilations = _per_axis(stride, weight), _per_axis(dilation, weight)
    output = op.Conv(
        _batched(input, weight), weight, bias, strides=strides, pads=pads, dilations=dilations, group=groups
    )
    return _batched_like(output, input)


def _both_sides(padding: Sizes, weight: Value) -> list[Any]:
    return _per_axis(padding, weight) * 2


def _same_pads(dilation: Sequence[int], weight: Value) -> Sizes:
    """An odd total puts the extra element at the end."""
    totals = [gap * (taps - 1) for gap, taps in zip(_per_axis(dilation, weight), weight.shape[2:])]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


@torch_op(("aten::conv1d", "aten::conv2d", "aten::conv3d"), promote=COMMON, keeps_half=True)
def aten_conv(
    input: TNumber,
    weight: TNumber,
    bias: TNumber | None,
    stride: Sequence[int],
    padding: Sizes,
    dilation: Sequence[int],
    groups: int,
) -> TNumber:
    return _conv(input, weight, bias, stride, _both_sides(padding, weight), dilation, groups)


@torch_op(
    ("aten::conv1d.padding", "aten::conv2d.padding", "aten::conv3d.padding"), promote=COMMON, keeps_half=True
)
def aten_conv_named_padding(
    input: TNumber,
    weight: TNumber,
    bias: TNumber | None,
    stride: Sequence[int],
    padding: str,
    dilation: Sequence[int],
    groups: int,
) -> TNumber:
    if padding == "same":
        output = _conv(input, weight, bias, stride, _same_pads(dilation, weight), dilation, groups)
    else:
        output = _conv(input, weight, bias, stride, _both_sides([0], weight), dilation, groups)
    return output


def _conv_transpose(
    input: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sizes,
    extra: Sizes,
    dilation: Sequence[int],
    groups: int,
) -> Value:
    strides, pads, extra = _per_axis(stride, weight), _both_sides(padding, weight), _per_axis(extra, weight)
    options = {"strides": strides, "dilations": _per_axis(dilation, weight), "group": groups}
    batch = _batched(input, weight)
    if is_static(*pads, *extra) and all(more < step for more, step in zip(extra, strides)):
        return _batched_like(
            op.ConvTranspose(batch, weight, bias, pads=pads, output_padding=extra, **options), input
        )
    # ONNX Runtime wants fixed padding, and output padding below the stride. Pad and crop the result instead.
    margins = [0, 0, *(-p for p in pads[: len(extra)]), 0, 0, *(more - p for more, p in zip(extra, pads))]
    output = op.Pad(op.ConvTranspose(batch, weight, **options), margins)
    return _batched_like(
        output if bias is None else output + op.Reshape(bias, [-1] + [1] * len(extra)), input
    )


@torch_op(
    ("aten::conv_transpose1d", "aten::conv_transpose2d.input", "aten::conv_transpose3d.input"),
    promote=COMMON,
    keeps_half=True,
)
def aten_conv_transpose(
    input: TNumber,
    weight: TNumber,
    bias: TNumber | None,
    stride: Sequence[int],
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sequence[int],
) -> TNumber:
    return _conv_transpose(input, weight, bias, stride, padding, output_padding, dilation, groups)


@torch_op("aten::convolution", promote=COMMON, keeps_half=True)
def aten_convolution(
    input: TNumber,
    weight: TNumber,
    bias: TNumber | None,
    stride: Sequence[int],
    padding: Sizes,
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> TNumber:
    if transposed:
        output = _conv_transpose(input, weight, bias, stride, padding, output_padding, dilation, groups)
    else:
        output = aten_conv(input, weight, bias, stride, padding, dilation, groups)
    return output


@torch_op("aten::_convolution", promote=COMMON, keeps_half=True)
def aten_convolution_with_backend_flags(
    input: TNumber,
    weight: TNumber,
    bias: TNumber | None,
    stride: Sequence[int],
    padding: Sizes,
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    benchmark: bool,
    deterministic: bool,
    allow_tf32: bool,
) -> TNumber:
    return aten_convolution(
        input, weight, bias, stride, padding, dilation, transposed, output_padding, groups
    )


@torch_op("aten::conv_tbc", trace_only=True, promote=COMMON, keeps_half=True)
def aten_conv_tbc(self: TNumber, weight: TNumber, bias: TNumber, pad: int) -> TNumber:
    """The axes are time, batch and channel."""
    signal, kernel = op.Transpose(self, perm=[1, 2, 0]), op.Transpose(weight, perm=[2, 1, 0])
    return op.Transpose(op.Conv(signal, kernel, bias, pads=[pad, pad]), perm=[2, 0, 1])
