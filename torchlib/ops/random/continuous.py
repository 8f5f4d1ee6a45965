"""Uniform and normal numbers, and the distributions that are functions of them."""

import math
from collections.abc import Callable

import torch

from torchlib.authoring import (
    Scalar,
    Sizes,
    TFloat,
    Value,
    broadcast_shape,
    cast,
    dtypes,
    is_static,
    make_complex,
    op,
    torch_op,
)
from torchlib.ops.random.streams import digits, exponential, normal, uniform


def computed_in(dtype: torch.dtype) -> torch.dtype:
    """The float in which to draw numbers for a result of this dtype."""
    return torch.float32 if dtype.to_real() in dtypes.HALVES | {torch.float32} else torch.float64


def _for_each_part(shape: Sizes, dtype: torch.dtype, draw: Callable[[Sizes], Value]) -> Value:
    if not dtype.is_complex:
        return cast(draw(shape), dtype)
    parts = draw([2, *shape])
    return cast(make_complex(parts[0], parts[1]), dtype)


def _between(shape: Sizes, low: Scalar, high: Scalar, dtype: torch.dtype) -> Value:
    real, wide = dtype.to_real(), computed_in(dtype)
    is_unit = is_static(low, high) and (low, high) == (0, 1)

    def draw(shape: Sizes) -> Value:
        unit = uniform(shape, wide)
        if is_unit:
            steps = 2.0 ** digits(real)  # rounding to half precision could give 1
            return unit if real == wide else op.Floor(unit * steps) / steps
        result = cast(unit * (cast(high, wide) - cast(low, wide)) + cast(low, wide), real)
        return op.Where(result == cast(high, real), cast(low, real), result)

    return _for_each_part(shape, dtype, draw)


def _normal(shape: Sizes, mean: Scalar, std: Scalar, dtype: torch.dtype) -> Value:
    """The parts of a complex number share the variance, and each has the whole mean."""
    wide = computed_in(dtype)
    spread = cast(std, wide) * (math.sqrt(0.5) if dtype.is_complex else 1)
    is_centred = is_static(mean) and mean == 0

    def draw(shape: Sizes) -> Value:
        noise = normal(shape, wide) * spread
        return noise if is_centred else noise + cast(mean, wide)

    return _for_each_part(shape, dtype, draw)


@torch_op(("aten::rand", "aten::rand.generator"), trace_only=True)
def aten_rand(size: Sizes, dtype: torch.dtype | None = None) -> Value:
    return _between(size, 0, 1, dtype or torch.get_default_dtype())


@torch_op(("aten::rand_like", "aten::rand_like.generator"), trace_only=True)
def aten_rand_like(self: Value, dtype: torch.dtype | None = None, memory_format: str = "") -> Value:
    return aten_rand(self.shape, dtype or self.dtype)


@torch_op("aten::uniform", trace_only=True)
def aten_uniform(self: Value, from_: Scalar = 0.0, to: Scalar = 1.0) -> Value:
    return _between(self.shape, from_, to, self.dtype)


@torch_op("prims::uniform", trace_only=True)
def prims_uniform(shape: Sizes, low: Scalar, high: Scalar, dtype: torch.dtype, stride: Sizes) -> Value:
    return _between(shape, low, high, dtype)


@torch_op(("aten::randn", "aten::randn.generator", "aten::normal.float_float"), trace_only=True)
def aten_randn(size: Sizes, mean: Scalar = 0.0, std: Scalar = 1.0, dtype: torch.dtype | None = None) -> Value:
    return _normal(size, mean, std, dtype or torch.get_default_dtype())


@torch_op("prims::normal", trace_only=True)
def prims_normal(shape: Sizes, mean: Scalar, std: Scalar, dtype: torch.dtype) -> Value:
    return _normal(shape, mean, std, dtype)


@torch_op(("aten::randn_like", "aten::randn_like.generator", "aten::normal_functional"), trace_only=True)
def aten_randn_like(
    self: Value,
    mean: Scalar = 0.0,
    std: Scalar = 1.0,
    dtype: torch.dtype | None = None,
    memory_format: str = "",
) -> Value:
    return _normal(self.shape, mean, std, dtype or self.dtype)


def _shifted_and_scaled(mean: Value, std: Value, dtype: torch.dtype) -> Value:
    wide = computed_in(dtype).to_complex() if dtype.is_complex else computed_in(dtype)
    noise = _normal(broadcast_shape(mean, std), 0, 1, wide)
    return cast(noise * cast(std, wide.to_real()) + cast(mean, wide), dtype)


@torch_op(("aten::normal.Tensor_float", "aten::normal.Tensor_Tensor"), trace_only=True)
def aten_normal(mean: Value, std: Value) -> Value:
    return _shifted_and_scaled(mean, std, mean.dtype)


@torch_op("aten::normal.float_Tensor", trace_only=True)
def aten_normal_of_number(mean: Value, std: Value) -> Value:
    return _shifted_and_scaled(mean, std, std.dtype)


@torch_op("aten::log_normal", trace_only=True)
def aten_log_normal(self: TFloat, mean: float = 1.0, std: float = 2.0) -> TFloat:
    return cast(op.Exp(_normal(self.shape, mean, std, computed_in(self.dtype))), self.dtype)


@torch_op("aten::exponential", trace_only=True)
def aten_exponential(self: TFloat, lambd: float = 1.0) -> TFloat:
    return cast(exponential(self.shape, computed_in(self.dtype)) / lambd, self.dtype)


@torch_op("aten::cauchy", trace_only=True)
def aten_cauchy(self: TFloat, median: float = 0.0, sigma: float = 1.0) -> TFloat:
    angle = (uniform(self.shape, computed_in(self.dtype)) - 0.5) * math.pi
    # OpenVINO takes a constant less a random number for a constant, and adding 0 would be spelled so.
    return cast(op.Sin(angle) / op.Cos(angle) * sigma - (0 - median), self.dtype)
