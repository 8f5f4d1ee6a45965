"""Python's floats, where they only take a ratio of sizes back to a whole number.

int(n * 0.75)  ->  3 * n // 4        ceil(n / m)  ->  (n + m - 1) // m

Sizes are far below 2^53, so the float64 is never rounded across a whole number.
"""

from fractions import Fraction
from typing import Any

import torch

from torchlib.graph.context import op
from torchlib.graph.rewrites.registry import rewrite
from torchlib.graph.tensors import known
from torchlib.graph.value import Value

_LARGEST_TERM = 1024


def _whole(x: Value) -> Any:
    """The size or the Python int that a float64 stands for, if it is not negative."""
    if x.const is not None:
        return int(x.const) if x.const.ndim == 0 and 0 <= x.const < 2**31 and x.const % 1 == 0 else None
    widened = x.made_by("Cast")
    size = widened.inputs[0] if widened else None
    return size if size is not None and size.formula is not None and known(size >= 0) else None


def _as_ratio(x: Value, rounds_up: bool) -> tuple[Any, Any] | None:
    if quotient := x.made_by("Div"):
        above, below = map(_whole, quotient.inputs)
        return (above, below) if above is not None and below is not None and known(below > 0) else None
    if not (product := x.made_by("Mul")):
        return None
    size, factor = sorted(product.inputs, key=lambda y: y.const is not None)
    if (size := _whole(size)) is None or factor.const is None or not 0 < factor.const < _LARGEST_TERM:
        return None
    exact = Fraction(float(factor.const))
    ratio = exact.limit_denominator(_LARGEST_TERM)
    # 0.7 is a little less than 7/10, so int(90 * 0.7) is 62. On the other side of the ratio that cannot be.
    is_safe = float(ratio) == exact and (exact <= ratio if rounds_up else exact >= ratio)
    return (size * ratio.numerator, ratio.denominator) if is_safe else None


@rewrite("Cast")
def _in_integers(x: Value, to: torch.dtype, **_: Any) -> Value | None:
    if to != torch.int64 or x.dtype != torch.float64 or x.dims != ():
        return None
    rounding, rounds_up = x.made_by("Floor") or x.made_by("Ceil"), bool(x.made_by("Ceil"))
    if (ratio := _as_ratio(rounding.inputs[0] if rounding else x, rounds_up)) is None:
        return None
    above, below = ratio
    return op.Div(above + (below - 1) if rounds_up else above, below)
