"""Tensors filled with one value or a pattern. Where PyTorch leaves memory uninitialised, it is zero."""

import torch

from torchlib.authoring import Int64, Scalar, Size, Sizes, TAny, Value, cast, full, iota, known, op, torch_op


def _dtype_for(number: Scalar) -> torch.dtype:
    dtype, default = op.Identity(number).dtype, torch.get_default_dtype()
    return default.to_complex() if dtype.is_complex else default if dtype.is_floating_point else dtype


@torch_op("aten::full", trace_only=True)
def aten_full(size: Sizes, fill_value: Scalar, dtype: torch.dtype | None = None) -> Value:
    return full(size, fill_value, dtype or _dtype_for(fill_value))


@torch_op(("aten::zeros", "aten::empty.memory_format"), trace_only=True)
def aten_zeros(size: Sizes, dtype: torch.dtype | None = None, memory_format: str = "") -> Value:
    return aten_full(size, 0.0, dtype)


@torch_op(("aten::empty_strided", "aten::empty_permuted"), trace_only=True)
def aten_empty_strided(
    size: Sizes, stride: Sizes = (), physical_layout: Sizes = (), dtype: torch.dtype | None = None
) -> Value:
    return aten_zeros(size, dtype)


@torch_op(("prims::empty_strided", "prims::empty_permuted"), trace_only=True)
def prims_empty(shape: Sizes, dtype: torch.dtype, strides: Sizes = (), physical_layout: Sizes = ()) -> Value:
    return aten_zeros(shape, dtype)


@torch_op("aten::ones", trace_only=True)
def aten_ones(size: Sizes, dtype: torch.dtype | None = None) -> Value:
    return aten_full(size, 1.0, dtype)


@torch_op(("aten::scalar_tensor", "prims::scalar_tensor"), trace_only=True)
def aten_scalar_tensor(s: Scalar, dtype: torch.dtype | None = None) -> Value:
    return cast(s, dtype or torch.get_default_dtype())


@torch_op("aten::full_like", trace_only=True)
def aten_full_like(
    self: Value, fill_value: Scalar, dtype: torch.dtype | None = None, memory_format: str = ""
) -> Value:
    return full(self.shape, fill_value, dtype or self.dtype)


@torch_op(("aten::zeros_like", "aten::empty_like", "aten::zero"), trace_only=True)
def aten_zeros_like(self: Value, dtype: torch.dtype | None = None, memory_format: str = "") -> Value:
    return aten_full_like(self, 0, dtype)


@torch_op("aten::ones_like", trace_only=True)
def aten_ones_like(self: Value, dtype: torch.dtype | None = None, memory_format: str = "") -> Value:
    return aten_full_like(self, 1, dtype)


@torch_op("aten::new_full", trace_only=True)
def aten_new_full(self: Value, size: Sizes, fill_value: Scalar, dtype: torch.dtype | None = None) -> Value:
    return full(size, fill_value, dtype or self.dtype)


@torch_op(("aten::new_zeros", "aten::new_empty", "aten::new_empty_strided"), trace_only=True)
def aten_new_zeros(self: Value, size: Sizes, stride: Sizes = (), dtype: torch.dtype | None = None) -> Value:
    return aten_new_full(self, size, 0, dtype)


@torch_op("aten::new_ones", trace_only=True)
def aten_new_ones(self: Value, size: Sizes, dtype: torch.dtype | None = None) -> Value:
    return aten_new_full(self, size, 1, dtype)


@torch_op(("aten::fill.Scalar", "prims::fill"), trace_only=True)
def aten_fill(self: TAny, value: Scalar) -> TAny:
    return aten_full_like(self, value)


@torch_op("aten::fill.Tensor", trace_only=True)
def aten_fill_tensor(self: TAny, value: Value) -> TAny:
    return aten_full_like(self, value)


@torch_op(("aten::eye", "aten::eye.m"), trace_only=True)
def aten_eye(n: Size, m: Size | None = None, dtype: torch.dtype | None = None) -> Value:
    return cast(iota(n)[:, None] == iota(n if m is None else m), dtype or torch.get_default_dtype())


@torch_op("aten::one_hot", trace_only=True)
def aten_one_hot(self: Int64, num_classes: Size = -1) -> Int64:
    count = op.ReduceMax(self, keepdims=0) + 1 if known(num_classes == -1) else num_classes
    return cast(self[..., None] == iota(count), torch.int64)
