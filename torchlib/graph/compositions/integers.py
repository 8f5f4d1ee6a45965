"""Shifts of signed integers, and exact powers."""

import torch

from torchlib.graph import dtypes
from torchlib.graph.context import op
from torchlib.graph.control import loop
from torchlib.graph.legalise import composition
from torchlib.graph.numerics import anywhere, indicator, power
from torchlib.graph.tensors import broadcast, cast, full
from torchlib.graph.value import Value

_UNSIGNED = {dtype.itemsize: dtype for dtype in dtypes.UNSIGNED}


@composition("BitShift")
def _bit_shift(x: Value, count: Value, direction: str) -> Value | None:
    if x.dtype not in dtypes.SIGNED:
        return None

    def shift(bits: Value) -> Value:
        unsigned = _UNSIGNED[x.dtype.itemsize]
        return cast(op.BitShift(cast(bits, unsigned), cast(count, unsigned), direction=direction), x.dtype)

    if direction == "LEFT":
        return shift(x)
    fill = -indicator(x < 0, x)  # inverting a negative number before and after shifts ones in
    return shift(x ^ fill) ^ fill


@composition("Pow")
def integer_power(base: Value, exponent: Value) -> Value:
    """Exact, and wrapping on overflow. A negative power truncates to 0, unless the base is 1 or -1."""
    if base.dtype.is_floating_point or exponent.dtype.is_floating_point:
        real = base.dtype if base.dtype.is_floating_point else torch.float64
        return cast(op.Pow(cast(base, real), cast(exponent, real)), base.dtype)
    if exponent.const is not None and exponent.rank == 0 and (known := int(exponent)) >= 0:
        return power(base, known) if known else full(base.shape, 1, base.dtype)

    def step(_: Value, result: Value, square: Value, bits: Value) -> tuple[Value, ...]:
        return result * op.Where(bits % 2 == 1, square, 1), square * square, bits / 2

    negative = exponent < 0
    start, _ = broadcast(indicator(~negative | (op.Abs(base) == 1), base), exponent)
    state = start, base, op.Where(negative, exponent % 2, exponent)
    return loop(None, step, state, proceed=lambda _, __, bits: anywhere(bits > 0))[0]
