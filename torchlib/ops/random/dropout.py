"""Layers that are random in training mode.

ONNX's Dropout is of no use here: runtimes remove it, whatever its `training_mode`.
"""

import math

import torch

from torchlib.authoring import COMMON, Sizes, TFloat, TInexact, Value, aten, cast, op, torch_op
from torchlib.ops.random.continuous import computed_in
from torchlib.ops.random.discrete import coin_flips
from torchlib.ops.random.streams import uniform

_SELU_FLOOR = -1.7580993408473766


def _features(x: Value) -> Sizes:
    return [*x.shape[:2], *[1] * (x.rank - 2)]


def _rescaled(x: Value, kept: Value, p: float) -> Value:
    return x * (cast(kept, x.dtype.to_real()) * (1 / (1 - p) if p < 1 else 0))


def _dropout(x: Value, shape: Sizes, p: float) -> Value:
    return _rescaled(x, coin_flips(shape, 1 - p, torch.bool), p) if p else x


def _alpha_dropout(x: Value, shape: Sizes, p: float) -> Value:
    """Dropped elements go to SELU's floor, and an affine map restores the mean and the variance."""
    if p in (0, 1):
        return x * (1 - p)
    gain, kept = 1 / math.sqrt((1 + p * _SELU_FLOOR**2) * (1 - p)), coin_flips(shape, 1 - p, x.dtype)
    return x * (kept * gain) + (kept - (1 - p)) * -(_SELU_FLOOR * gain)


@torch_op("aten::dropout", when={"train": True}, trace_only=True)
def aten_dropout(input: TInexact, p: float) -> TInexact:
    return _dropout(input, input.shape, p)


@torch_op("aten::feature_dropout", when={"train": True}, trace_only=True)
def aten_feature_dropout(input: TInexact, p: float) -> TInexact:
    return _dropout(input, _features(input), p)


@torch_op("aten::alpha_dropout", promote=COMMON, when={"train": True}, trace_only=True)
def aten_alpha_dropout(input: TFloat, p: float) -> TFloat:
    return _alpha_dropout(input, input.shape, p)


@torch_op("aten::feature_alpha_dropout", promote=COMMON, when={"train": True}, trace_only=True)
def aten_feature_alpha_dropout(input: TFloat, p: float) -> TFloat:
    return _alpha_dropout(input, _features(input), p)


@torch_op("aten::native_dropout", when={"train": (True, None)}, trace_only=True)
def aten_native_dropout(input: TFloat, p: float) -> tuple[TFloat, Value]:
    kept = coin_flips(input.shape, 1 - p, torch.bool)
    return _rescaled(input, kept, p), kept


def _random_slopes(x: Value, lower: float, upper: float) -> Value:
    slopes = uniform(x.shape, computed_in(x.dtype)) * (upper - lower) + lower
    return op.Where(x <= 0, cast(slopes, x.dtype), 1)


@torch_op("aten::rrelu", when={"training": True}, trace_only=True)
def aten_rrelu(self: TFloat, lower: float, upper: float) -> TFloat:
    return self * _random_slopes(self, lower, upper)


@torch_op("aten::rrelu_with_noise_functional", trace_only=True)
def aten_rrelu_with_noise(
    self: TFloat, noise: TFloat, lower: float, upper: float, training: bool
) -> tuple[TFloat, TFloat]:
    if not training:
        return aten.rrelu(self, lower, upper), noise
    slopes = _random_slopes(self, lower, upper)
    return self * slopes, slopes
