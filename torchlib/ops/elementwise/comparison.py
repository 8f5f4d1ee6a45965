"""Comparisons, and tests for special values."""

import math

import torch

from torchlib.authoring import (
    SELECT,
    Bool,
    TAny,
    TFloat,
    TInexact,
    TIntegral,
    TOrdered,
    aten,
    cast,
    full,
    one_to_one,
    op,
    torch_op,
)
from torchlib.ops.elementwise.names import with_prim, with_scalar_and_prim

_ORDERINGS = {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}

one_to_one(__name__, TAny, {with_scalar_and_prim("eq"): "Equal"}, Bool, promote=SELECT)
one_to_one(
    __name__,
    TOrdered,
    {with_scalar_and_prim(name): op_type for name, op_type in _ORDERINGS.items()},
    Bool,
    promote=SELECT,
)
one_to_one(__name__, TInexact, {"aten::isnan": "IsNaN", "aten::isinf": "IsInf"}, Bool)


@torch_op(with_scalar_and_prim("ne"), promote=SELECT)
def aten_ne(self: TAny, other: TAny) -> Bool:
    return self != other


@torch_op(("aten::isnan", "aten::isinf", "aten::isposinf", "aten::isneginf"), trace_only=True)
def aten_is_special_int(self: TIntegral) -> Bool:
    return full(self.shape, False, torch.bool)


@torch_op("aten::isposinf")
def aten_isposinf(self: TFloat) -> Bool:
    return self == math.inf


@torch_op("aten::isneginf")
def aten_isneginf(self: TFloat) -> Bool:
    return self == -math.inf


@torch_op(with_prim("isfinite"), trace_only=True)
def aten_isfinite(self: TAny) -> Bool:
    if self.dtype.is_complex:
        return aten_isfinite(self.real) & aten_isfinite(self.imag)
    return op.Abs(self) < math.inf if self.dtype.is_floating_point else full(self.shape, True, torch.bool)


@torch_op("aten::isclose", trace_only=True, promote=SELECT)
def aten_isclose(
    self: TAny, other: TAny, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Bool:
    """Through ATen's ops, because PyTorch rounds each step to the inputs' precision."""
    same = self == other
    if equal_nan:
        same = same | (aten.isnan(self) & aten.isnan(other))
    if rtol == atol == 0:
        return same
    if not (self.dtype.is_floating_point or self.dtype.is_complex):
        self, other = (cast(x, torch.get_default_dtype()) for x in (self, other))
    error = op.Abs(self - other)
    allowed = aten.add.Scalar(op.Abs(aten.mul.Scalar(other, rtol)), atol)
    return same | ((error <= allowed) & (error < math.inf))
