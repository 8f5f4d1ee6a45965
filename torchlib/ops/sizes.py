"""Reading sizes, and Python's arithmetic on them. Floats are float64, as in Python."""

from typing import Any

from torchlib.authoring import (
    Bool,
    Scalar,
    Size,
    TBool,
    TOrdered,
    TReal,
    Value,
    one_to_one,
    require,
    torch_op,
)

one_to_one(
    __name__,
    TReal,
    {
        "operator::add": "Add",
        "operator::sub": "Sub",
        "operator::mul": "Mul",
        "operator::neg": "Neg",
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
one_to_one(__name__, TBool, {"operator::and_": "And", "operator::or_": "Or", "torch::sym_not": "Not"})


@torch_op("aten::sym_size.int", trace_only=True)
def aten_sym_size(self: Value, dim: int) -> Size:
    return self.size(dim)


@torch_op("aten::sym_numel", trace_only=True)
def aten_sym_numel(self: Value) -> Size:
    return self.numel


@torch_op("operator::ne")
def operator_ne(a: TOrdered, b: TOrdered) -> Bool:
    return a != b


@torch_op("operator::floordiv", trace_only=True)
def operator_floordiv(a: Size, b: Size) -> Size:
    return a // b


@torch_op("operator::mod", trace_only=True)
def operator_mod(a: Size, b: Size) -> Size:
    return a % b


@torch_op("aten::_assert_scalar", trace_only=True)
def aten_assert_scalar(self: Scalar, assert_msg: str) -> None:
    require(self, assert_msg)


@torch_op("aten::_assert_tensor_metadata", trace_only=True)
def aten_assert_tensor_metadata(a: Value, size: Any = None, stride: Any = None, dtype: Any = None) -> None:
    """The trace has already checked it."""
