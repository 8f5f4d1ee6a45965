"""Variance and standard deviation."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchlib.authoring import COMMON, Scalar, TInexact, Value, cast, op, torch_op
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


def _register(name: str, results: Callable[[Value, Value], Any]) -> None:
    """The three forms of an op, whose `results` follow from the variance and the mean."""

    def statistic(
        self: TInexact,
        dim: Sequence[int] | None = None,
        unbiased: bool = True,
        correction: Scalar | None = None,
        keepdim: bool = False,
    ) -> TInexact:
        return results(*_moments(self, dim, unbiased if correction is None else correction, keepdim))

    statistic.__name__ = f"aten_{name}"
    forms = [f"aten::{name}{form}" for form in ("", ".dim", ".correction")]
    torch_op(forms, trace_only=True, promote=COMMON)(statistic)


_register("var", lambda variance, _: variance)
_register("std", lambda variance, _: op.Sqrt(variance))
_register("var_mean", lambda variance, mean: (variance, mean))
_register("std_mean", lambda variance, mean: (op.Sqrt(variance), mean))


@torch_op("prims::var", trace_only=True, promote=COMMON)
def prims_var(inp: TInexact, dims: Sequence[int] | None, correction: float = 1) -> TInexact:
    return _moments(inp, dims, correction, keepdim=False)[0]
