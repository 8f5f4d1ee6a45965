"""Normalisation layers."""

from torchlib.authoring import COMMON, Sizes, TFloat, Value, cast, full, op, torch_op


def _or_filled(given: Value | None, fill: float, shape: Sizes, like: Value) -> Value:
    return full(shape, fill, like.dtype) if given is None else cast(given, like.dtype)


@torch_op("aten::layer_norm", trace_only=True, promote=COMMON, keeps_half=True)
def aten_layer_norm(
    input: TFloat,
    normalized_shape: Sizes,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> TFloat:
    scale, shift = (
        _or_filled(weight, 1, normalized_shape, input),
        None if bias is None else cast(bias, input.dtype),
    )
    return op.LayerNormalization(input, scale, shift, axis=-len(normalized_shape), epsilon=eps)[0]


@torch_op("aten::batch_norm", trace_only=True, promote=COMMON, when={"training": False}, keeps_half=True)
def aten_batch_norm(
    input: TFloat,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value,
    running_var: Value,
    momentum: float,
    eps: float,
) -> TFloat:
    given = [(weight, 1), (bias, 0), (running_mean, 0), (running_var, 1)]
    return op.BatchNormalization(
        input, *(_or_filled(x, fill, [input.size(1)], input) for x, fill in given), epsilon=eps
    )
