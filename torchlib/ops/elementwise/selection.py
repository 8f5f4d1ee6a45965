"""Choosing between values: by a mask, by order, or in place of NaN."""

import math
from collections.abc import Callable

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
    branch,
    broadcast_dims,
    builder,
    cast_like,
    dtypes,
    finite,
    holds_nan,
    indicator,
    known,
    make_complex,
    one_to_one,
    op,
    same_dims,
    select,
    torch_op,
    unexpanded,
)
from torchlib.ops.elementwise.names import with_prim

_WHERE = ("aten::where.self", "aten::where.ScalarSelf", "aten::where.ScalarOther", "aten::where.Scalar")
_ORDERINGS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_WORTH_BOUNDS = 1 << 15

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


def _choose(mask: Value, a: Value, b: Value) -> Value:
    for x, fill, sign in ((b, unexpanded(a), 1), (a, unexpanded(b), -1)):
        if _is_number(fill) and _suits_bounds(x, mask, a, b):
            return _fill_by_bounds(x, mask, fill, sign, lambda: select(mask, a, b))
    return select(mask, a, b)


def _suits_bounds(x: Value, mask: Value, *operands: Value) -> bool:
    """Where is as fast for whole rows, and for a mask as large as `x` unless it is irregular."""
    if builder().target != "onnxruntime" or x.dtype != torch.float32 or x.made_by("Expand"):
        return False
    if not same_dims(x.dims, broadcast_dims(mask.dims, *(y.dims for y in operands))):
        return False
    if known(x.numel < _WORTH_BOUNDS) or not mask.rank or known(mask.size(-1) == 1):
        return False
    is_shared = mask.rank < x.rank or any(
        known(m == 1) and not known(n == 1) for m, n in zip(mask.shape, x.shape)
    )
    return is_shared or _tests_sign(mask)


def _tests_sign(mask: Value) -> bool:
    node = next(filter(None, map(mask.made_by, _ORDERINGS)), None)
    return node is not None and any(
        y.dtype in dtypes.FLOATS and _is_number(y) and not y.const for y in node.inputs
    )


def _fill_by_bounds(x: Value, mask: Value, fill: Value, sign: int, otherwise: Callable[[], Value]) -> Value:
    """Fill where the mask is true, or false for a negative `sign`, with Min and Max.

    They are vectorised and Where is not, but they would keep a NaN that should be covered.
    """
    ceiling = (indicator(mask, x) - 0.5) * (-sign * math.inf)

    def bounded() -> Value:
        lowered = op.Min(x, ceiling)
        return lowered if fill.const == -math.inf else op.Max(lowered, op.Min(-ceiling, fill))

    return branch(holds_nan(x), otherwise, bounded)


@torch_op((*_WHERE, "prims::where"), promote=SELECT)
def aten_where(condition: Value, self: TAny, other: TAny) -> TAny:
    return _choose(op.Cast(condition, to=torch.bool), self, other)


@torch_op("aten::masked_fill.Scalar")
def aten_masked_fill(self: TAny, mask: Bool, value: Scalar) -> TAny:
    return _choose(mask, cast_like(value, self), self)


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
