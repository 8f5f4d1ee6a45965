"""Tensors filled with one value."""

import torch

from torchlib.authoring import Scalar, Sizes, TAny, Value, cast, full, op, torch_op


def _dtype_for(number: Scalar) -> torch.dtype:
    dtype, default = op.Identity(number).dtype, torch.get_default_dtype()
    return default.to_complex() if dtype.is_complex else default if dtype.is_floating_point else dtype


@torch_op("aten::full", trace_only=True)
def aten_full(size: Sizes, fill_value: Scalar, dtype: torch.dtype | None = None) -> Value:
    return full(size, fill_value, dtype or _dtype_for(fill_value))


@torch_op("aten::zeros", trace_only=True)
def aten_zeros(size: Sizes, dtype: torch.dtype | None = None) -> Value:
    return aten_full(size, 0.0, dtype)


@torch_op("aten::ones", trace_only=True)
def aten_ones(size: Sizes, dtype: torch.dtype | None = None) -> Value:
    return aten_full(size, 1.0, dtype)


@torch_op("aten::scalar_tensor", trace_only=True)
def aten_scalar_tensor(s: Scalar, dtype: torch.dtype | None = None) -> Value:
    return cast(s, dtype or torch.get_default_dtype())


@torch_op("aten::full_like", trace_only=True)
def aten_full_like(
    self: Value, fill_value: Scalar, dtype: torch.dtype | None = None, memory_format: str = ""
) -> Value:
    return full(self.shape, fill_value, dtype or self.dtype)


@torch_op(("aten::zeros_like", "aten::zero"), trace_only=True)
def aten_zeros_like(self: Value, dtype: torch.dtype | None = None, memory_format: str = "") -> Value:
    return aten_full_like(self, 0, dtype)


@torch_op("aten::new_ones", trace_only=True)
def aten_new_ones(self: Value, size: Sizes, dtype: torch.dtype | None = None) -> Value:
    return full(size, 1, dtype or self.dtype)


@torch_op("aten::fill.Scalar", trace_only=True)
def aten_fill(self: TAny, value: Scalar) -> TAny:
    return aten_full_like(self, value)


@torch_op("aten::fill.Tensor", trace_only=True)
def aten_fill_tensor(self: TAny, value: Value) -> TAny:
    return aten_full_like(self, value)
