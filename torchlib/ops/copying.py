"""Copies and casts. ONNX tensors have no memory layout, so most of these emit nothing."""

import torch

from torchlib.authoring import TAny, TAny2, Value, cast, op, torch_op


@torch_op(("aten::clone", "aten::contiguous"))
def aten_clone(self: TAny, memory_format: str = "") -> TAny:
    return op.Identity(self)


@torch_op(("aten::alias", "aten::detach", "aten::lift_fresh", "aten::lift_fresh_copy"))
def aten_alias(self: TAny) -> TAny:
    return op.Identity(self)


@torch_op(("aten::_to_copy", "aten::to.dtype", "aten::to.device", "aten::to.dtype_layout"), trace_only=True)
def aten_to(
    self: Value, dtype: torch.dtype | None = None, copy: bool = False, memory_format: str = ""
) -> Value:
    return cast(self, dtype or self.dtype)


@torch_op("aten::type_as")
def aten_type_as(self: TAny, other: TAny2) -> TAny2:
    return op.CastLike(self, other)


@torch_op("aten::copy")
def aten_copy(self: TAny, src: TAny2) -> TAny:
    return op.Expand(op.CastLike(src, self), op.Shape(self))
