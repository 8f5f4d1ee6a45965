"""Constants, casts, and arithmetic that changes nothing, such as `x * 1` and `-(-x)`."""

from typing import Any

import numpy as np
import torch

from torchlib.graph import dtypes
from torchlib.graph.context import op
from torchlib.graph.rewrites.registry import rewrite
from torchlib.graph.shapes import broadcast_dims
from torchlib.graph.tensors import const
from torchlib.graph.value import Value, same_dims


def _is_neutral(x: Value, number: float, beside: Value) -> bool:
    """Whether `x` is the constant `number`, not negative zero, and broadcasts into `beside`."""
    if x.const is None or x.const.size != 1 or x.const.item() != number or np.signbit(x.const.item()):
        return False
    return x.const.ndim <= len(beside.dims or ())


def _drop_neutral(a: Value, b: Value, number: float) -> Value | None:
    return a if _is_neutral(b, number, a) else b if _is_neutral(a, number, b) else None


@rewrite("Identity")
def _identity(x: Value) -> Value:
    return x


@rewrite("Constant")
def _constant(**attributes: Any) -> Value:
    ((kind, data),) = attributes.items()
    return data if kind == "value" else const(data, torch.float32 if "float" in kind else torch.int64)


@rewrite("ConstantOfShape")
def _constant_of_shape(shape: Value, value: Value | None = None) -> Value:
    return op.Expand(const(0, torch.float32) if value is None else op.Squeeze(value), shape)


@rewrite("CastLike")
def _cast_like(x: Value, like: Value, **_: Any) -> Value | None:
    return None if like.dtype is None else op.Cast(x, to=like.dtype)


@rewrite("Cast")
def _cast(x: Value, to: torch.dtype, **options: Any) -> Value | None:
    if x.dtype == to:
        return x
    earlier = x.made_by("Cast")
    source = earlier.inputs[0].dtype if earlier else None
    # A float that is out of an integer's range casts differently from an integer that is.
    if (
        source
        and dtypes.holds(x.dtype, source)
        and (source == to or source not in dtypes.INTS or x.dtype in dtypes.INTS)
    ):
        return op.Cast(earlier.inputs[0], to=to, **options)
    return None


@rewrite("Add", "Or", "Xor")
def _add(a: Value, b: Value) -> Value | None:
    return None if a.dtype in dtypes.FLOATS else _drop_neutral(a, b, 0)  # -0.0 + 0.0 is 0.0


@rewrite("Sub")
def _sub(a: Value, b: Value) -> Value | None:
    return a if _is_neutral(b, 0, a) else None


@rewrite("Mul", "And")
def _mul(a: Value, b: Value) -> Value | None:
    return _drop_neutral(a, b, 1)


@rewrite("Div", "Pow")
def _div_or_pow(a: Value, b: Value) -> Value | None:
    return a if _is_neutral(b, 1, a) else None


@rewrite("And", "Or")
def _settled(a: Value, b: Value) -> Value | None:
    """`a and False`, `a or True`. It runs after the rules that drop a neutral operand."""
    return next((x for x in (a, b) if x.const is not None), None) if a.dims == () == b.dims else None


@rewrite("Not", "Neg")
def _undo(x: Value) -> Value | None:
    earlier = x.made_by("Not" if x.dtype == torch.bool else "Neg")
    return earlier.inputs[0] if earlier else None


@rewrite("Where")
def _where(condition: Value, a: Value, b: Value) -> Value | None:
    if condition.const is None or condition.const.any() != condition.const.all():
        return None
    chosen = a if condition.const.all() else b
    return chosen if same_dims(broadcast_dims(condition.dims, a.dims, b.dims), chosen.dims) else None
