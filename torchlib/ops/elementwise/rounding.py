"""Rounding to whole numbers and to decimals."""

from torchlib.authoring import COMMON, TFloat, TInt, one_to_one, op, torch_op, trunc
from torchlib.ops.elementwise.names import with_prim

_ROWS = {with_prim("floor"): "Floor", with_prim("ceil"): "Ceil", with_prim("round"): "Round"}

one_to_one(__name__, TFloat, _ROWS)
one_to_one(__name__, TInt, dict.fromkeys([*_ROWS, with_prim("trunc")], "Identity"))


@torch_op(with_prim("trunc"), promote=COMMON)
def aten_trunc(self: TFloat) -> TFloat:
    return trunc(self)


@torch_op("aten::frac", promote=COMMON)
def aten_frac(self: TFloat) -> TFloat:
    return self - trunc(self)


@torch_op("aten::round.decimals", trace_only=True, promote=COMMON)
def aten_round_decimals(self: TFloat, decimals: int) -> TFloat:
    scale = 10.0 ** abs(decimals)
    return op.Round(self * scale) / scale if decimals >= 0 else op.Round(self / scale) * scale
