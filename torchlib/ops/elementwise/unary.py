"""Roots, exponentials and the like."""

from torchlib.authoring import COMMON, TO_FLOAT, TFloat, TReal, one_to_one, op, torch_op

one_to_one(__name__, TReal, {"aten::abs": "Abs"}, promote=COMMON)
one_to_one(
    __name__,
    TFloat,
    {
        "aten::cos": "Cos",
        "aten::exp": "Exp",
        "aten::log": "Log",
        "aten::sin": "Sin",
        "aten::sqrt": "Sqrt",
        "aten::tanh": "Tanh",
    },
    promote=TO_FLOAT,
)


@torch_op("aten::rsqrt", promote=TO_FLOAT, keeps_half=True)
def aten_rsqrt(self: TFloat) -> TFloat:
    return op.Reciprocal(op.Sqrt(self))
