"""Variance and standard deviation."""

from collections.abc import Sequence
from typing import Any

import torch

from torchlib.authoring import COMMON, Scalar, TInexact, Value, cast, op, torch_op
from torchlib.ops.reductions.axes import Dim, average, axes_of, count_along, total
from torchlib.ops.reductions.norms import squared


def _forms(name: str) -> tuple[str, ...]:
    return f"aten::{name}", f"aten::{name}.dim", f"aten::{name}.correction"


def _moments(x: Value, dim: Dim, correction: Any, keepdim: bool) -> tuple[Value, Value]:
    """The variance and the mean. With no degrees of freedom left, the divisor is 0."""
    mean = average(x, dim, keepdim=True)
    spread = total(squared(x - mean), dim, keepdim)
    count = cast(count_along(x, dim), torch.float64)
    freedom = op.Where(count == 0, 0, count - cast(correction, torch.float64))
    variance = spread / cast(op.Max(freedom, 0), spread.dtype)
    return variance, mean if keepdim else op.Squeeze(mean, axes_of(x, dim))


@torch_op(_forms("var_mean"), trace_only=True, promote=COMMON)
def aten_var_mean(
    self: TInexact,
    dim: Sequence[int] | None = None,
    unbiased: bool = True,
    correction: Scalar | None = None,
    keepdim: bool = False,
) -> tuple[TInexact, TInexact]:
    return _moments(self, dim, unbiased if correction is None else correction, keepdim)


@torch_op(_forms("std_mean"), trace_only=True, promote=COMMON)
def aten_std_mean(
    self: TInexact,
    dim: Sequence[int] | None = None,
    unbiased: bool = True,
    correction: Scalar | None = None,
    keepdim: bool = False,
) -> tuple[TInexact, TInexact]:
    variance, mean = aten_var_mean(self, dim, unbiased, correction, keepdim)
    return op.Sqrt(variance), mean


@torch_op(_forms("var"), trace_only=True, promote=COMMON)
def aten_var(
    self: TInexact,
    dim: Sequence[int] | None = None,
    unbiased: bool = True,
    correction: Scalar | None = None,
    keepdim: bool = False,
) -> TInexact:
    return aten_var_mean(self, dim, unbiased, correction, keepdim)[0]


@torch_op(_forms("std"), trace_only=True, promote=COMMON)
def aten_std(
    self: TInexact,
    dim: Sequence[int] | None = None,
    unbiased: bool = True,
    correction: Scalar | None = None,
    keepdim: bool = False,
) -> TInexact:
    return aten_std_mean(self, dim, unbiased, correction, keepdim)[0]


@torch_op("prims::var", trace_only=True, promote=COMMON)
def prims_var(inp: TInexact, dims: Sequence[int] | None, correction: float = 1) -> TInexact:
    return _moments(inp, dims, correction, keepdim=False)[0]
