"""The normal distribution's functions, their relatives among the error functions, and entropy."""

import math

from torchlib.authoring import TO_FLOAT, TFloat, Value, log1p, op, positive_erfcx, torch_op
from torchlib.ops.special.approximation import Series
from torchlib.ops.special.tables import ERFINV, ERFINV_FAR_TAIL, ERFINV_TAIL

_ROOT_HALF = math.sqrt(0.5)


@torch_op(("aten::special_erfcx", "prims::erfcx"), promote=TO_FLOAT)
def aten_erfcx(self: TFloat) -> TFloat:
    positive = positive_erfcx(op.Abs(self))
    return op.Where(self < 0, 2 * op.Exp(self * self) - positive, positive)


@torch_op("aten::special_ndtr", promote=TO_FLOAT)
def aten_ndtr(self: TFloat) -> TFloat:
    return (1 + op.Erf(self * _ROOT_HALF)) * 0.5


@torch_op("aten::special_log_ndtr", promote=TO_FLOAT)
def aten_log_ndtr(self: TFloat) -> TFloat:
    t = self * _ROOT_HALF
    scaled_tail = positive_erfcx(op.Abs(t)) * 0.5
    return op.Where(self < 0, op.Log(scaled_tail) - t * t, log1p(-scaled_tail * op.Exp(-t * t)))


def _erfinv_ratio(complement: Value, *tails: Series) -> Value:
    """erfinv(x) / x from 1 - x^2, in the variable of Giles, "Approximating the erfinv function"."""
    w = -op.Log(complement)
    log = op.Min(op.Log(w), tails[-1].high)
    tail = tails[0](log)
    for further in tails[1:]:
        tail = op.Where(log < further.low, tail, further(log))
    return op.Where(w < ERFINV.high, ERFINV(w), op.Sqrt(w) * tail)


@torch_op(("aten::erfinv", "aten::special_erfinv"), promote=TO_FLOAT, trace_only=True)
def aten_erfinv(self: TFloat) -> TFloat:
    return self * _erfinv_ratio((1 - self) * (1 + self), ERFINV_TAIL)


@torch_op(("aten::special_ndtri", "prims::ndtri"), promote=TO_FLOAT, trace_only=True)
def aten_ndtri(self: TFloat) -> TFloat:
    return (self - 0.5) * math.sqrt(8) * _erfinv_ratio(4 * self * (1 - self), ERFINV_TAIL, ERFINV_FAR_TAIL)


@torch_op("aten::special_entr", promote=TO_FLOAT, trace_only=True)
def aten_entr(self: TFloat) -> TFloat:
    return op.Where(self < 0, -math.inf, op.Where(self == 0, 0, -self * op.Log(self)))
