"""Reading sizes, and Python's arithmetic on them. Floats are float64, as in Python."""

import functools
from typing import Any

import torch

from torchlib.authoring import (
    Bool,
    Int64,
    Scalar,
    Size,
    TBool,
    TFloat,
    TInt,
    TOrdered,
    TReal,
    Value,
    aten,
    branch,
    cast,
    known,
    one_to_one,
    op,
    power,
    require,
    reshape,
    torch_op,
)

_LOGIC = {"operator::and_": "And", "operator::or_": "Or", "operator::xor": "Xor"}

one_to_one(
    __name__,
    TReal,
    {
        "operator::add": "Add",
        "operator::sub": "Sub",
        "operator::mul": "Mul",
        "operator::neg": "Neg",
        "operator::abs": "Abs",
        "torch::sym_max": "Max",
        "torch::sym_min": "Min",
    },
)
one_to_one(
    __name__,
    TOrdered,
    {
        "operator::eq": "Equal",
        "operator::lt": "Less",
        "operator::le": "LessOrEqual",
        "operator::gt": "Greater",
        "operator::ge": "GreaterOrEqual",
    },
    Bool,
)
one_to_one(__name__, TBool, {**_LOGIC, ("torch::sym_not", "operator::not_"): "Not"})
one_to_one(__name__, TInt, {name: f"Bitwise{op_type}" for name, op_type in _LOGIC.items()})


@torch_op("aten::sym_size.int", trace_only=True)
def aten_sym_size(self: Value, dim: int) -> Size:
    return self.size(dim)


@torch_op(("aten::item", "aten::_local_scalar_dense"), trace_only=True)
def aten_item(self: TOrdered) -> Scalar:
    wide = torch.float64 if self.dtype.is_floating_point else torch.int64
    return cast(reshape(self, []), torch.bool if self.dtype == torch.bool else wide)


@torch_op("aten::is_nonzero", trace_only=True)
def aten_is_nonzero(self: Value) -> Scalar:
    return cast(reshape(self, []), torch.bool)


@torch_op("aten::allclose", trace_only=True)
def aten_allclose(
    self: Value, other: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Scalar:
    return aten.all(aten.isclose(self, other, rtol, atol, equal_nan))


@torch_op("aten::is_same_size", trace_only=True)
def aten_is_same_size(self: Value, other: Value) -> Scalar:
    sizes = (a == b for a, b in zip(self.shape, other.shape))
    return functools.reduce(op.And, sizes, op.Identity(self.rank == other.rank))


@torch_op("aten::equal", trace_only=True)
def aten_equal(self: Value, other: Value) -> Scalar:
    return branch(
        aten_is_same_size(self, other),
        lambda: aten.all(aten.eq.Tensor(self, other)),
        lambda: op.Identity(False),
    )


@torch_op("operator::ne")
def operator_ne(a: TOrdered, b: TOrdered) -> Bool:
    return a != b


@torch_op("operator::truediv")
def operator_truediv(a: TOrdered, b: TOrdered) -> TFloat:
    return sym_float(a) / sym_float(b)


@torch_op("operator::floordiv", trace_only=True)
def operator_floordiv(a: TReal, b: TReal) -> TReal:
    return aten.floor_divide(a, b) if a.dtype.is_floating_point else a // b


@torch_op("operator::mod", trace_only=True)
def operator_mod(a: TReal, b: TReal) -> TReal:
    return aten.remainder.Tensor(a, b) if a.dtype.is_floating_point else a % b


@torch_op("operator::pow", trace_only=True)
def operator_pow(a: TReal, b: TReal) -> TReal:
    """A whole number to a power that is known to be negative is a float."""
    if a.dtype == torch.int64 and known(b > 0) and known(b < 9) and b.const is not None:
        return power(a, int(b))  # products have a formula
    return op.Pow(sym_float(a), sym_float(b)) if known(b < 0) else op.Pow(a, b)


@torch_op("operator::lshift")
def operator_lshift(a: TInt, b: TInt) -> TInt:
    return op.BitShift(a, b, direction="LEFT")


@torch_op("operator::rshift", trace_only=True)
def operator_rshift(a: TInt, b: TInt) -> TInt:
    return aten.bitwise_right_shift.Tensor(a, b)


@torch_op("torch::sym_float")
def sym_float(a: TOrdered) -> TFloat:
    return op.Cast(a, to=torch.float64)


@torch_op(("torch::sym_int", "math::trunc"))
def sym_int(a: TOrdered) -> Int64:
    return op.Cast(a, to=torch.int64)


@torch_op("math::floor", trace_only=True)
def math_floor(a: TOrdered) -> Int64:
    return sym_int(op.Floor(a) if a.dtype.is_floating_point else a)


@torch_op("math::ceil", trace_only=True)
def math_ceil(a: TOrdered) -> Int64:
    return sym_int(op.Ceil(a) if a.dtype.is_floating_point else a)


@torch_op("builtins::round", trace_only=True)
def builtins_round(a: TReal, ndigits: int | None = None) -> Scalar:
    if ndigits is None:
        return sym_int(op.Round(a) if a.dtype.is_floating_point else a)
    if ndigits <= 0 or not a.dtype.is_floating_point:
        return cast(aten.round.decimals(sym_float(a), decimals=min(ndigits, 0)), a.dtype)
    # Python rounds the exact product: 0.15 is below the tie that 0.15 * 10 rounds to.
    scale, head = 10.0**ndigits, sym_float(cast(a, torch.float32))
    scaled = a * scale
    lost = (head * scale - scaled) + (a - head) * scale
    is_tie = scaled - op.Floor(scaled) == 0.5
    return op.Round(op.Where(is_tie, scaled + op.Sign(lost) * 0.25, scaled)) / scale


@torch_op("torch::_sym_sqrt")
def sym_sqrt(a: TOrdered) -> TFloat:
    return op.Sqrt(sym_float(a))


@torch_op("torch::sym_ite")
def sym_ite(condition: Bool, a: TOrdered, b: TOrdered) -> TOrdered:
    return op.Where(condition, a, b)


@torch_op("aten::_assert_scalar", trace_only=True)
def aten_assert_scalar(self: Scalar, assert_msg: str) -> None:
    require(cast(self, torch.bool), assert_msg)


@torch_op(("aten::_assert_async", "aten::_assert_async.msg"), trace_only=True)
def aten_assert_async(self: Value, assert_msg: str = "an assertion of the model") -> None:
    require(cast(reshape(self, []), torch.bool), assert_msg)


@torch_op("aten::sym_constrain_range", trace_only=True)
def aten_sym_constrain_range(size: Scalar, min: int | None = None, max: int | None = None) -> None:
    if min is not None:
        require(size >= min, f"a number must be at least {min}")
    if max is not None:
        require(size <= max, f"a number must be at most {max}")


@torch_op("aten::sym_constrain_range_for_size", trace_only=True)
def aten_sym_constrain_range_for_size(size: Scalar, min: int | None = None, max: int | None = None) -> None:
    aten_sym_constrain_range(size, min or 0, max)


@torch_op("aten::_assert_tensor_metadata", trace_only=True)
def aten_assert_tensor_metadata(a: Value, size: Any = None, stride: Any = None, dtype: Any = None) -> None:
    """The trace has already checked it."""
