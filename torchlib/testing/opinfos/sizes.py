"""Python's arithmetic on numbers that are only known at run time."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from torchlib.testing import opinfo

aten = torch.ops.aten

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod)
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)


def _on_items(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *tensors: function(*(x.item() for x in tensors))


def _arithmetic(a: Any, b: Any) -> list[Any]:
    return [*(f(a, b) for f in _ARITHMETIC), torch.sym_max(a, b), torch.sym_min(a, b), -a, abs(b), b**2]


def _logic(a: Any, b: Any) -> list[Any]:
    return [
        *(f(a, b) for f in _COMPARISONS),
        (a > 0) & (b > 1),
        (a > 1) | (b > 0),
        (a > 1) ^ (b > 0),
        torch.sym_not(a > 2),
        torch.sym_ite(a > b, a, b),
    ]


def _whole(a: Any, b: Any) -> list[Any]:
    return [a // b, a & b, a | b, a ^ b, a << 2, a >> 1, torch.sym_sum([a, b, 3]), torch.sym_float(a)]


def _rounded(a: Any, b: Any) -> list[Any]:
    return [
        math.floor(a / b),
        math.ceil(a / b),
        math.trunc(a / b),
        torch.sym_int(a / b),
        round(a / b),
        round(a / b, 1),
    ]


def _constrained(x: torch.Tensor, count: int) -> torch.Tensor:
    aten.sym_constrain_range(count, min=0, max=100)
    aten.sym_constrain_range_for_size(count)
    return x + count


# Capture rewrites such ops, so they come only from decompositions and from programs saved by older versions.
_LIBRARY = torch.library.Library("torchlib_samples", "FRAGMENT")
_LIBRARY.define("constrained(Tensor x, SymInt count) -> Tensor")
_LIBRARY.impl("constrained", _constrained, "CompositeImplicitAutograd")


def _asserting(x: torch.Tensor) -> torch.Tensor:
    count = aten._local_scalar_dense(x)
    aten._assert_scalar(count > 0, "too small")
    aten._assert_tensor_metadata(x, dtype=x.dtype)
    aten._assert_async(x > 0)
    aten._assert_async.msg(x < 100, "too large")
    return torch.ops.torchlib_samples.constrained(x, count)


def _pairs(make: Any) -> list[Any]:
    return [(make(low=low, high=low + 8), make(low=at, high=at + 4)) for low in (-9, 1) for at in (-5, 1)]


_NUMBERS = ["int64", "float64"]

OPINFOS = [
    opinfo("sizes.arithmetic", _on_items(_arithmetic), _pairs, _NUMBERS),
    opinfo("sizes.logic", _on_items(_logic), _pairs, _NUMBERS),
    opinfo("sizes.whole", _on_items(_whole), _pairs, ["int64"]),
    opinfo("sizes.rounded", _on_items(_rounded), _pairs, _NUMBERS),
    opinfo("sizes.sqrt", _on_items(torch.sym_sqrt), lambda make: [(make(low=1),)], _NUMBERS),
    opinfo("sizes.assertions", _asserting, lambda make: [(make(low=1, high=9),)], ["int64"]),
    opinfo("is_nonzero", torch.is_nonzero, lambda make: [(make(),), (make(1, 1) * 0,)], _NUMBERS),
    opinfo(
        "is_same_size", torch.is_same_size, lambda make: [(make(2, 3), make(2, n)) for n in (3, 4)], _NUMBERS
    ),
    opinfo(
        "sizes.numel",
        lambda x: x * x.numel() + x.shape[0],
        lambda make: [(make(3, 4),)],
        _NUMBERS,
    ),
]
