"""Variance and standard deviation."""

from collections.abc import Sequence
from typing import Any

import torch

from torchlib.authoring import (
    COMMON,
    Scalar,
    TInexact,
    Value,
    aten,
    cast,
    is_static,
    op,
    torch_op,
)
from torchlib.ops.reductions.axes import Dim, average, axes_of, count_along, total
from torchlib.ops.reductions.norms import squared

_LARGE, _SHRINK = 2.0**48, 2.0**-80
"""Below the first, a billion float32 squares can be added up. Times the second, any others can."""


def _scale(x: Value, dim: Dim) -> Value:
    """A power of two for each row that keeps its squares finite, as they are in PyTorch's float64."""
    if x.dtype.to_real() != torch.float32 or not x.rank:
        return cast(1, x.dtype.to_real())
    size = op.Abs(x.real) + op.Abs(x.imag) if x.dtype.is_complex else op.Abs(x)
    return op.Where(op.ReduceSum(size, axes_of(x, dim)) > _LARGE, cast(_SHRINK, size.dtype), 1)


def _freedom(count: Any, correction: Any, dtype: torch.dtype) -> Value:
    """With no degrees of freedom left, or no elements, the divisor is 0."""
    if is_static(correction) and correction >= 0:
        return (
            op.Relu(cast(count, dtype) - correction)
            if not is_static(count)
            else cast(max(count - correction, 0), dtype)
        )
    return op.Where(count == 0, 0, op.Max(cast(count, dtype) - cast(correction, dtype), 0))


def _register(name: str, is_deviation: bool, with_mean: bool) -> None:
    """The three forms of an op, whose first result follows from the variance."""

    def statistic(
        self: TInexact,
        dim: Sequence[int] | None = None,
        unbiased: bool = True,
        correction: Scalar | None = None,
        keepdim: bool = False,
    ) -> TInexact:
        scale = _scale(self, dim)
        scaled = self * scale
        mean = average(scaled, dim, keepdim=True)
        freedom = _freedom(
            count_along(self, dim), int(unbiased) if correction is None else correction, scale.dtype
        )
        variance = total(squared(scaled - mean), dim, keepdim=True) / freedom
        results: Any = [(op.Sqrt(variance) if is_deviation else variance / scale) / scale, mean / scale]
        results = [y if keepdim else op.Squeeze(y, axes_of(self, dim)) for y in results]
        return results if with_mean else results[0]

    statistic.__name__ = f"aten_{name}"
    forms = [f"aten::{name}{form}" for form in ("", ".dim", ".correction")]
    torch_op(forms, trace_only=True, promote=COMMON)(statistic)


for _name in ("var", "std"):
    _register(_name, _name == "std", with_mean=False)
    _register(f"{_name}_mean", _name == "std", with_mean=True)


@torch_op("prims::var", trace_only=True, promote=COMMON)
def prims_var(inp: TInexact, dims: Sequence[int] | None, correction: float = 1) -> TInexact:
    return aten.var.correction(inp, dims, correction=correction)
