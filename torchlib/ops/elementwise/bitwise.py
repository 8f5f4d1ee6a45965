"""Logical and bitwise ops, and shifts."""

import torch

from torchlib.authoring import (
    COMMON,
    Bool,
    TBool,
    TInt,
    Value,
    dtypes,
    indicator,
    one_to_one,
    op,
    torch_op,
)
from torchlib.ops.elementwise.names import with_prim, with_scalar, with_scalar_and_prim


def _names(operation: str) -> tuple[str, ...]:
    name = f"bitwise_{operation}"
    return *with_scalar_and_prim(name), f"aten::{name}.Scalar_Tensor", *with_scalar(f"__{operation}__")


_ROWS = {_names("and"): "And", _names("or"): "Or", _names("xor"): "Xor", with_prim("bitwise_not"): "Not"}

one_to_one(__name__, TBool, _ROWS, promote=COMMON)
one_to_one(__name__, TInt, {names: f"Bitwise{op_type}" for names, op_type in _ROWS.items()}, promote=COMMON)


@torch_op("aten::logical_not")
def aten_logical_not(self: Value) -> Bool:
    return op.Not(op.Cast(self, to=torch.bool))


@torch_op("aten::logical_and")
def aten_logical_and(self: Value, other: Value) -> Bool:
    return op.And(op.Cast(self, to=torch.bool), op.Cast(other, to=torch.bool))


@torch_op("aten::logical_or")
def aten_logical_or(self: Value, other: Value) -> Bool:
    return op.Or(op.Cast(self, to=torch.bool), op.Cast(other, to=torch.bool))


@torch_op("aten::logical_xor")
def aten_logical_xor(self: Value, other: Value) -> Bool:
    return op.Xor(op.Cast(self, to=torch.bool), op.Cast(other, to=torch.bool))


def _shift_names(side: str, prim: str) -> tuple[str, ...]:
    overloads = (
        f"aten::bitwise_{side}_shift.{name}" for name in ("Tensor", "Tensor_Scalar", "Scalar_Tensor")
    )
    return *overloads, *with_scalar(f"__{side[0]}shift__"), prim


def _shift(x: Value, count: Value, direction: str) -> Value:
    """A count that is negative or too large shifts every bit out, where ONNX leaves the result open."""
    last = 8 * x.dtype.itemsize - 1
    fits = (count >= 0) & (count <= last)
    shifted = op.BitShift(x, op.Where(fits, count, last), direction=direction)
    return shifted if direction == "RIGHT" and x.dtype in dtypes.SIGNED else shifted * indicator(fits, x)


@torch_op(_shift_names("left", "prims::shift_left"), promote=COMMON)
def aten_left_shift(self: TInt, other: TInt) -> TInt:
    return _shift(self, other, "LEFT")


@torch_op(_shift_names("right", "prims::shift_right_arithmetic"), promote=COMMON)
def aten_right_shift(self: TInt, other: TInt) -> TInt:
    return _shift(self, other, "RIGHT")
