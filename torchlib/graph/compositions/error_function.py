"""The error function in float64, and its complement with full relative accuracy in the tail."""

import math

import torch

from torchlib.graph.context import op
from torchlib.graph.legalise import composition
from torchlib.graph.numerics import polynomial, unit
from torchlib.graph.value import Value

# From tools/erfc_coefficients.py.
_CENTRE = 3
_SCALED_ERFC = {
    torch.float32: (  # within 8e-08
        1.25300805826973, -0.13562021387623835, -0.04756225170646391, 0.1296271748907352,
        -0.11927451860596387, 0.0684107595217183, -0.023765692174038663, 0.002284952149476468,
        0.0018774946493697168, -0.0005131594362108057, -9.351062958927121e-05,
    ),
    torch.float64: (  # within 1e-17
        1.2530080582697296, -0.13562110612458117, -0.04756229435345087, 0.1296451587027606,
        -0.11927366341530699, 0.06830802734397848, -0.023770514918645888, 0.0025293918160662395,
        0.0018886903591561555, -0.0007798322721084001, -0.00010515979981501301, 0.00012509935235563546,
        4.949484992575796e-06, -2.0100567931301357e-05, -7.315105164300532e-07, 3.472414602897638e-06,
        3.568383915651629e-07, -6.166496077862631e-07, -1.4160064943201536e-07, 1.0187000601976078e-07,
        4.180784700987953e-08, -1.3326364820979299e-08, -8.500397938677183e-09, 9.885798845640288e-10,
        8.864219032503568e-10,
    ),
}  # fmt: skip
_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(9)]
_UNDERFLOW = 30
"""Beyond this, erfc is 0 even in float64."""


def positive_erfcx(x: Value) -> Value:
    """exp(x^2) erfc(x) for x >= 0."""
    t = 1 - 2 * _CENTRE / (x + _CENTRE)
    return polynomial(t, [c / 2 for c in _SCALED_ERFC[x.dtype]]) / (x + 0.5)


def _tail(x: Value) -> Value:
    """erfc(|x|). Rounding the square would cost digits, so x is split where it squares exactly."""
    x = op.Min(op.Abs(x), _UNDERFLOW)
    head = op.Round(x * 64) / 64
    return op.Exp((head - x) * (head + x)) * positive_erfcx(x) * op.Exp(-head * head)


def erfc(x: Value) -> Value:
    sign = unit(x)
    return (1 - sign) + sign * _tail(x)


@composition("Erf")
def _erf(x: Value) -> Value:
    return op.Where(op.Abs(x) > 0.25, (1 - _tail(x)) * unit(x), x * polynomial(x * x, _ERF_SERIES))
