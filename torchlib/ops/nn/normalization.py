"""Normalisation layers. Parameters may be wider than a half-precision input."""

import math

import torch

from torchlib.authoring import (
    COMMON,
    Size,
    Sizes,
    TComplex,
    TFloat,
    Value,
    at_least,
    aten,
    cast,
    convolved_axes,
    full,
    is_static,
    known,
    moments,
    op,
    reshape,
    sum_over,
    torch_op,
)


def _or_filled(given: Value | None, fill: float, shape: Sizes, like: Value) -> Value:
    return full(shape, fill, like.dtype) if given is None else cast(given, like.dtype)


def _channel_affine(x: Value, weight: Value | None, bias: Value | None) -> tuple[Value, Value]:
    return _or_filled(weight, 1, [x.size(1)], x), _or_filled(bias, 0, [x.size(1)], x)


def _statistics(x: Value, axes: list[int], eps: float) -> tuple[Value, Value]:
    """The mean and the reciprocal deviation, which the native forms keep for training."""
    mean, variance = moments(at_least(x, torch.float32), axes)
    return cast(mean, x.dtype), cast(op.Reciprocal(op.Sqrt(variance + eps)), x.dtype)


@torch_op("aten::layer_norm", trace_only=True, promote=COMMON, keeps_half=True)
def aten_layer_norm(
    input: TFloat, normalized_shape: Sizes, weight: Value | None, bias: Value | None, eps: float
) -> TFloat:
    scale = _or_filled(weight, 1, normalized_shape, input)
    shift = None if bias is None else cast(bias, input.dtype)
    return op.LayerNormalization(input, scale, shift, axis=-len(normalized_shape), epsilon=eps)[0]


@torch_op("aten::native_layer_norm", trace_only=True, promote=COMMON, keeps_half=True)
def aten_native_layer_norm(
    input: TFloat, normalized_shape: Sizes, weight: Value | None, bias: Value | None, eps: float
) -> tuple[TFloat, TFloat, TFloat]:
    mean, inverse = _statistics(input, list(range(input.rank))[-len(normalized_shape) :], eps)
    mean = op.Where(math.prod(normalized_shape) == 0, 0, mean)
    return aten_layer_norm(input, normalized_shape, weight, bias, eps), mean, inverse


@torch_op("aten::rms_norm", trace_only=True, promote=COMMON, keeps_half=True)
def aten_rms_norm(input: TFloat, normalized_shape: Sizes, weight: Value | None, eps: float | None) -> TFloat:
    epsilon = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps if eps is None else eps
    scale = _or_filled(weight, 1, normalized_shape, input)
    return op.RMSNormalization(input, scale, axis=-len(normalized_shape), epsilon=epsilon)


@torch_op("aten::rms_norm", trace_only=True, promote=COMMON)
def aten_rms_norm_complex(
    input: TComplex, normalized_shape: Sizes, weight: Value | None, eps: float | None
) -> TComplex:
    """PyTorch squares the numbers themselves, not their moduli."""
    power = aten.mean.dim(input * input, list(range(-len(normalized_shape), 0)), True)
    scaled = input * aten.rsqrt(power + (torch.finfo(input.dtype).eps if eps is None else eps))
    return scaled if weight is None else scaled * cast(weight, input.dtype)


def _groups(x: Value, count: Size) -> Value:
    return reshape(x, [x.size(0), count, x.size(1) // count * math.prod(x.shape[2:])])


@torch_op("aten::group_norm", trace_only=True, promote=COMMON, keeps_half=True)
def aten_group_norm(
    input: TFloat, num_groups: int, weight: Value | None, bias: Value | None, eps: float
) -> TFloat:
    affine = _channel_affine(input, weight, bias)
    if input.rank > 2 and known(input.size(1) == num_groups):
        return op.InstanceNormalization(input, *affine, epsilon=eps)
    standardise = lambda x: op.InstanceNormalization(x, *_channel_affine(x, None, None), epsilon=eps)
    batch, channels, *sides = input.shape
    if input.rank > 4:  # runtimes allow five axes
        standard = reshape(standardise(_groups(input, num_groups)), input.shape)
    elif convolved_axes(input) and is_static(channels):  # no side is empty, so the shapes can be constants
        with_channels = lambda x, count: op.Reshape(x, [-1, count, *[0] * len(sides)])
        groups = op.Unsqueeze(with_channels(input, channels // num_groups), [1])
        standard = with_channels(op.Squeeze(standardise(groups), [1]), channels)
    else:
        standard = reshape(
            standardise(reshape(input, [batch, num_groups, channels // num_groups, *sides])), input.shape
        )
    if weight is None and bias is None:
        return standard
    ones, zeros = _channel_affine(input, None, None)
    return op.BatchNormalization(standard, *affine, zeros, ones, epsilon=0.0)  # Mul and Add in one pass


@torch_op("aten::native_group_norm", trace_only=True, promote=COMMON, keeps_half=True)
def aten_native_group_norm(
    input: TFloat,
    weight: Value | None,
    bias: Value | None,
    N: Size,
    C: Size,
    HxW: Size,
    group: int,
    eps: float,
) -> tuple[TFloat, TFloat, TFloat]:
    planes = input if input.rank > 1 and known(input.size(1) == C) else reshape(input, [N, C, HxW])
    mean, inverse = (op.Squeeze(y, [2]) for y in _statistics(_groups(planes, group), [2], eps))
    output = reshape(aten_group_norm(planes, group, weight, bias, eps), input.shape)
    return output, op.Where(C * HxW == 0, 0, mean), inverse


def _batch_moments(x: Value) -> tuple[Value, ...]:
    axes = [0, *range(2, x.rank)]
    wide = at_least(x, torch.float32)
    return tuple(cast(op.Squeeze(moment, axes), x.dtype) for moment in moments(wide, axes))


@torch_op("aten::batch_norm", trace_only=True, promote=COMMON, keeps_half=True)
def aten_batch_norm(
    input: TFloat,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    training: bool,
    momentum: float,
    eps: float,
) -> TFloat:
    if input.rank < 2:  # which PyTorch accepts if it is empty
        return input
    used = (
        _batch_moments(input)
        if training
        else (cast(running_mean, input.dtype), cast(running_var, input.dtype))
    )
    return op.BatchNormalization(input, *_channel_affine(input, weight, bias), *used, epsilon=eps)


@torch_op("aten::instance_norm", trace_only=True, promote=COMMON, keeps_half=True)
def aten_instance_norm(
    input: TFloat,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> TFloat:
    if not use_input_stats:
        return aten_batch_norm(input, weight, bias, running_mean, running_var, False, momentum, eps)
    return op.InstanceNormalization(input, *_channel_affine(input, weight, bias), epsilon=eps)


@torch_op(
    (
        "aten::native_batch_norm",
        "aten::_native_batch_norm_legit.no_stats",
        "aten::_native_batch_norm_legit_no_training",
    ),
    trace_only=True,
    promote=COMMON,
    keeps_half=True,
)
def aten_native_batch_norm(
    input: TFloat,
    weight: Value | None,
    bias: Value | None,
    *,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = False,
    momentum: float,
    eps: float,
) -> tuple[TFloat, TFloat, TFloat]:
    output = aten_batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps)
    if not training:
        return output, full([0], 0, input.dtype), full([0], 0, input.dtype)
    mean, variance = _batch_moments(input)
    return output, mean, op.Reciprocal(op.Sqrt(variance + eps))


@torch_op("aten::_native_batch_norm_legit_functional", trace_only=True, promote=COMMON)
def aten_native_batch_norm_with_updates(
    input: TFloat,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value,
    running_var: Value,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[TFloat, TFloat, TFloat, Value, Value]:
    """As in PyTorch's trace, half-precision running statistics come back in float32."""
    results: tuple[Value, Value, Value] = aten_native_batch_norm(
        input,
        weight,
        bias,
        running_mean=running_mean,
        running_var=running_var,
        training=training,
        momentum=momentum,
        eps=eps,
    )
    if not training:
        return *results, cast(running_mean, input.dtype), cast(running_var, input.dtype)
    mean, variance = _batch_moments(input)
    count = cast(input.size(0) * math.prod(input.shape[2:]), input.dtype)
    updated = lambda old, new: momentum * new + (1 - momentum) * cast(old, input.dtype)
    return *results, updated(running_mean, mean), updated(running_var, variance * count / (count - 1))


@torch_op("aten::_weight_norm", trace_only=True, promote=COMMON)
def aten_weight_norm(v: TFloat, g: TFloat, dim: int) -> TFloat:
    """A `dim` of -1 stands for none: the norm is that of the whole tensor."""
    axes = [axis for axis in range(v.rank) if dim == -1 or axis != dim % v.rank]
    return v * (g / op.Sqrt(sum_over(v * v, axes, keepdim=True)))
