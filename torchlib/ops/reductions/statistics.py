"""Variance and standard deviation."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchlib.authoring import (
    COMMON,
    Scalar,
    TInexact,
    Value,
    at_least,
    aten,
    branch,
    builder,
    cast,
    is_all_finite,
    op,
    torch_op,
)
from torchlib.ops.reductions.axes import Dim, average, axes_of, count_along, total
from torchlib.ops.reductions.norms import squared


def _moments(x: Value, dim: Dim, correction: Any, keepdim: bool) -> tuple[Value, Value]:
    """The variance and the mean. With no degrees of freedom left, the divisor is 0."""
    mean = average(x, dim, keepdim=True)
    spread = total(squared(x - mean), dim, keepdim)
    count = cast(count_along(x, dim), torch.float64)
    freedom = op.Where(count == 0, 0, count - cast(correction, torch.float64))
    variance = spread / cast(op.Max(freedom, 0), spread.dtype)
    return variance, mean if keepdim else op.Squeeze(mean, axes_of(x, dim))


def _without_overflow(x: Value, compute: Callable[[Value], Sequence[Value]]) -> Sequence[Value]:
    """PyTorch squares in float64. That is needed only where float32 has overflowed."""
    results = compute(x)
    if builder().target == "onnx" or x.dtype.to_real() == torch.float64:
        return results
    again = lambda: [cast(y, like.dtype) for y, like in zip(compute(at_least(x, torch.float64)), results)]
    return branch(is_all_finite(results[0]), lambda: results, again)


def _register(name: str, finish: Callable[[Value], Value], with_mean: bool) -> None:
    """The three forms of an op, whose first result follows from the variance."""

    def statistic(
        self: TInexact,
        dim: Sequence[int] | None = None,
        unbiased: bool = True,
        correction: Scalar | None = None,
        keepdim: bool = False,
    ) -> TInexact:
        def compute(x: Value) -> list[Value]:
            variance, mean = _moments(x, dim, unbiased if correction is None else correction, keepdim)
            return [finish(variance), *[mean] * with_mean]

        results: Any = _without_overflow(self, compute)
        return results if with_mean else results[0]

    statistic.__name__ = f"aten_{name}"
    forms = [f"aten::{name}{form}" for form in ("", ".dim", ".correction")]
    torch_op(forms, trace_only=True, promote=COMMON)(statistic)


for _name, _finish in {"var": op.Identity, "std": op.Sqrt}.items():
    _register(_name, _finish, with_mean=False)
    _register(f"{_name}_mean", _finish, with_mean=True)


@torch_op("prims::var", trace_only=True, promote=COMMON)
def prims_var(inp: TInexact, dims: Sequence[int] | None, correction: float = 1) -> TInexact:
    return aten.var.correction(inp, dims, correction=correction)
