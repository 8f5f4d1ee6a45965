"""Comparing and choosing."""

from torchlib.authoring import SELECT, Bool, Scalar, TAny, TBool, TOrdered, one_to_one, op, torch_op


def _both(name: str) -> tuple[str, str]:
    return f"aten::{name}.Tensor", f"aten::{name}.Scalar"


one_to_one(__name__, TAny, {_both("eq"): "Equal"}, Bool, promote=SELECT)
one_to_one(
    __name__,
    TOrdered,
    {_both("lt"): "Less", _both("le"): "LessOrEqual", _both("gt"): "Greater", _both("ge"): "GreaterOrEqual"},
    Bool,
    promote=SELECT,
)
one_to_one(
    __name__,
    TOrdered,
    {("aten::maximum", "aten::max.other"): "Max", ("aten::minimum", "aten::min.other"): "Min"},
    promote=SELECT,
)
one_to_one(
    __name__, TBool, {"aten::__and__.Tensor": "And", "aten::__or__.Tensor": "Or", "aten::bitwise_not": "Not"}
)


@torch_op(_both("ne"), promote=SELECT)
def aten_ne(self: TAny, other: TAny) -> Bool:
    return self != other


@torch_op(
    ("aten::where.self", "aten::where.ScalarSelf", "aten::where.ScalarOther", "aten::where.Scalar"),
    promote=SELECT,
)
def aten_where(condition: Bool, self: TAny, other: TAny) -> TAny:
    return op.Where(condition, self, other)


@torch_op("aten::masked_fill.Scalar")
def aten_masked_fill(self: TAny, mask: Bool, value: Scalar) -> TAny:
    return op.Where(mask, op.CastLike(value, self), self)
