"""The aliases, prims and scalar overloads of the special functions."""

import functools
from typing import Any

import torch

from torchlib.testing import opinfo

aten, prims = torch.ops.aten, torch.ops.prims
_FLOATS = ["float32", "float64"]

_UNARY = [
    *(getattr(aten, f"special_{name}") for name in ("gammaln", "digamma", "psi", "erfinv", "i0")),
    *(getattr(prims, f"bessel_{name}") for name in ("i0", "i0e", "i1", "i1e", "j0", "j1")),
    *(prims.lgamma, prims.digamma, prims.erfcx, prims.ndtri, prims.spherical_bessel_j0),
]
_BINARY = [aten.special_gammainc, aten.special_gammaincc, prims.igamma, prims.igammac, prims.zeta]
_POLYNOMIALS = [
    *(f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"),
    *("hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"),
]


def _with_number(function: Any, x: torch.Tensor, number: float) -> tuple[torch.Tensor, ...]:
    return function(x, number), function(number / 8, x)


OPINFOS = [
    *(opinfo(str(f), f, lambda make: [(make(3, 4, low=-1, high=2),)], _FLOATS) for f in _UNARY),
    *(opinfo(str(f), f, lambda make: [(make(3, 4, low=1), make(3, 4, low=0))], _FLOATS) for f in _BINARY),
    opinfo("aten.special_multigammaln", aten.special_multigammaln, lambda m: [(m(4, low=2), 3)], _FLOATS),
    *(
        opinfo(
            f"special.{name}.scalar",
            functools.partial(_with_number, getattr(torch.special, name)),
            lambda make: [(make(3, 4), number) for number in (-1, 0, 3, 9.5, 20)],
            _FLOATS,
        )
        for name in (*_POLYNOMIALS, "zeta")
    ),
]
