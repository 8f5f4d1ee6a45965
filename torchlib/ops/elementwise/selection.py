"""Choosing between values: by a mask, by order, or in place of NaN."""

import math

import torch

from torchlib.authoring import (
    SELECT,
    Bool,
    Scalar,
    TAny,
    TFloat,
    TIntegral,
    TOrdered,
    Value,
    cast_like,
    dtypes,
    finite,
    indicator,
    make_complex,
    one_to_one,
    op,
    select,
    torch_op,
)
from torchlib.ops.elementwise.names import with_prim

_WHERE = ("aten::where.self", "aten::where.ScalarSelf", "aten::where.ScalarOther", "aten::where.Scalar")

one_to_one(
    __name__,
    TOrdered,
    {
        (*with_prim("maximum"), "aten::max.other", "aten::clamp_min.Tensor"): "Max",
        (*with_prim("minimum"), "aten::min.other", "aten::clamp_max.Tensor"): "Min",
    },
    promote=SELECT,
)
one_to_one(__name__, TIntegral, {with_prim("fmax"): "Max", with_prim("fmin"): "Min"}, promote=SELECT)


@torch_op((*_WHERE, "prims::where"), promote=SELECT)
def aten_where(condition: Value, self: TAny, other: TAny) -> TAny:
    return select(op.Cast(condition, to=torch.bool), self, other)


@torch_op("aten::masked_fill.Scalar")
def aten_masked_fill(self: TAny, mask: Bool, value: Scalar) -> TAny:
    return select(mask, cast_like(value, self), self)


@torch_op("aten::masked_fill.Tensor")
def aten_masked_fill_tensor(self: TAny, mask: Bool, value: Value) -> TAny:
    return aten_masked_fill(self, mask, value)


def _unless_nan(x: Value, otherwise: Value) -> Value:
    return op.Where(op.IsNaN(x), otherwise, x)


@torch_op(with_prim("fmax"), promote=SELECT)
def aten_fmax(self: TFloat, other: TFloat) -> TFloat:
    return op.Max(_unless_nan(self, other), _unless_nan(other, self))


@torch_op(with_prim("fmin"), promote=SELECT)
def aten_fmin(self: TFloat, other: TFloat) -> TFloat:
    return op.Min(_unless_nan(self, other), _unless_nan(other, self))


@torch_op(
    ("aten::clamp", "aten::clamp.Tensor", "aten::clip", "aten::clip.Tensor"), trace_only=True, promote=SELECT
)
def aten_clamp(self: TOrdered, min: TOrdered | None = None, max: TOrdered | None = None) -> TOrdered:
    """Clip, which runtimes fuse, takes scalars only, ignores a NaN bound, and has finite defaults."""
    bounds = [bound for bound in (min, max) if bound is not None]
    if self.dtype in dtypes.FLOATS and all(map(_is_number, bounds)):
        return op.Clip(self, -math.inf if min is None else min, math.inf if max is None else max)
    raised = self if min is None else op.Max(self, min)
    return raised if max is None else op.Min(raised, max)


def _is_number(x: Value) -> bool:
    return x.const is not None and x.rank == 0 and not math.isnan(x.const)


@torch_op("aten::clamp_min", trace_only=True, promote=SELECT)
def aten_clamp_min(self: TOrdered, min: TOrdered) -> TOrdered:
    return aten_clamp(self, min, None)


@torch_op("aten::clamp_max", trace_only=True, promote=SELECT)
def aten_clamp_max(self: TOrdered, max: TOrdered) -> TOrdered:
    return aten_clamp(self, None, max)


@torch_op("aten::heaviside", promote=SELECT)
def aten_heaviside(self: TOrdered, values: TOrdered) -> TOrdered:
    return select(self == 0, values, indicator(self > 0, self))


@torch_op("aten::nan_to_num", trace_only=True)
def aten_nan_to_num(
    self: TAny, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> TAny:
    if self.dtype.is_complex:
        return make_complex(*(aten_nan_to_num(part, nan, posinf, neginf) for part in (self.real, self.imag)))
    if not self.dtype.is_floating_point:
        return self
    result = finite(self)
    for infinity, replacement in ((math.inf, posinf), (-math.inf, neginf)):
        if replacement is not None:
            result = select(self == infinity, cast_like(replacement, self), result)
    return select(op.IsNaN(self), cast_like(0 if nan is None else nan, self), result)
