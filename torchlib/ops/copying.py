"""Copies and casts. ONNX tensors have no memory layout, so most of these emit nothing."""

import torch

from torchlib.authoring import TAny, TAny2, TNumber, Value, dtypes, op, torch_op

_ALIASES = (
    *("aten::alias", "aten::detach", "aten::lift_fresh", "aten::lift_fresh_copy", "aten::positive"),
    *("aten::resolve_conj", "aten::resolve_neg", "prims::device_put"),
)
_CASTS = (
    *("aten::_to_copy", "aten::to.dtype", "aten::to.device", "aten::to.dtype_layout"),
    "prims::convert_element_type",
)


@torch_op(("aten::clone", "aten::contiguous", "prims::clone"))
def aten_clone(self: TAny, memory_format: str = "") -> TAny:
    return op.Identity(self)


@torch_op(_ALIASES)
def aten_alias(self: TAny) -> TAny:
    return op.Identity(self)


@torch_op("aten::_neg_view")
def aten_neg_view(self: TNumber) -> TNumber:
    return self * -1


@torch_op(_CASTS, trace_only=True)
def aten_to(
    self: Value, dtype: torch.dtype | None = None, copy: bool = False, memory_format: str = ""
) -> Value:
    if dtype in dtypes.FLOAT8 - {torch.float8_e4m3fn}:  # the only one that PyTorch saturates
        return op.Cast(self, to=dtype, saturate=0)
    return op.Cast(self, to=dtype or self.dtype)


@torch_op(("aten::type_as", "aten::to.other"), trace_only=True)
def aten_type_as(self: TAny, other: TAny2, copy: bool = False, memory_format: str = "") -> TAny2:
    return aten_to(self, other.dtype)


@torch_op("aten::copy")
def aten_copy(self: TAny, src: TAny2) -> TAny:
    return op.Expand(aten_type_as(src, self), op.Shape(self))


@torch_op("aten::chalf", trace_only=True)
def aten_chalf(self: Value, memory_format: str = "") -> Value:
    return op.Cast(self, to=torch.complex32)
