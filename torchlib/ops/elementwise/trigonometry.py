"""Circular and hyperbolic functions."""

import math

from torchlib.authoring import TO_FLOAT, TFloat, TInexact, atan2, one_to_one, op, torch_op
from torchlib.ops.elementwise.names import with_prim

_OP_TYPES = ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh")

one_to_one(__name__, TInexact, {with_prim(name.lower()): name for name in _OP_TYPES}, promote=TO_FLOAT)


@torch_op(with_prim("atan2"), promote=TO_FLOAT)
def aten_atan2(self: TFloat, other: TFloat) -> TFloat:
    return atan2(self, other)


@torch_op("aten::sinc", promote=TO_FLOAT)
def aten_sinc(self: TInexact) -> TInexact:
    angle = self * math.pi
    return op.Where(self == 0, 1, op.Sin(angle) / angle)
