"""Vector norms and log-sum-exp."""

import math
from collections.abc import Sequence

import torch

from torchlib.authoring import COMMON, TO_FLOAT, TInexact, Value, aten, cast, known, native, op, torch_op
from torchlib.ops.reductions.axes import Dim, axes_of, count_along, reduce, total


def squared(x: Value) -> Value:
    """The squared modulus."""
    return x.real * x.real + x.imag * x.imag if x.dtype.is_complex else x * x


def norm(x: Value, p: float, dim: Dim = None, keepdim: bool = False) -> Value:
    """By sums: ReduceL1 and ReduceL2 are slower along an axis, and lose the digits of a long one."""
    if p == 0:
        return total(cast(cast(x, torch.bool), x.dtype.to_real()), dim, keepdim)
    if math.isinf(p) or known(count_along(x, dim) == 1):
        return reduce("ReduceMax" if p > 0 else "ReduceMin", op.Abs(x), dim, keepdim)
    if p == 2:
        return op.Sqrt(total(squared(x), dim, keepdim))
    return total(op.Abs(x) ** p, dim, keepdim) ** (1 / p)


@torch_op("aten::linalg_vector_norm", trace_only=True, promote=COMMON)
def aten_vector_norm(
    self: TInexact, ord: float = 2, dim: Sequence[int] | None = None, keepdim: bool = False
) -> TInexact:
    return norm(self, ord, dim, keepdim)


@torch_op(
    tuple(f"aten::norm.Scalar{form}" for form in ("", "Opt_dim", "Opt_dtype", "Opt_dim_dtype")),
    trace_only=True,
    promote=COMMON,
)
def aten_norm(self: TInexact, p: float = 2, dim: Sequence[int] = (), keepdim: bool = False) -> TInexact:
    return norm(self, p, dim, keepdim)


@torch_op("aten::dist", trace_only=True, promote=COMMON)
def aten_dist(self: TInexact, other: TInexact, p: float = 2) -> TInexact:
    return norm(self - other, p)


def finite_peak(x: Value, axes: Sequence[int]) -> Value:
    """What to subtract before `exp` so that it cannot overflow. It may ignore NaN, which `exp` keeps."""
    peak = native("ReduceMax", x.real, axes)
    return op.Where(op.IsInf(peak), 0, peak)


@torch_op(("aten::logsumexp", "aten::special_logsumexp"), trace_only=True, promote=TO_FLOAT)
def aten_logsumexp(self: TInexact, dim: Sequence[int], keepdim: bool = False) -> TInexact:
    """Five times as fast as ReduceLogSumExp, which is not vectorised."""
    axes = axes_of(self, dim)
    if not self.rank:
        return aten_logsumexp(self[None], [0])
    peak = finite_peak(self, axes)
    result = aten.log(total(aten.exp(self - peak), axes, keepdim=True)) + peak
    return result if keepdim else op.Squeeze(result, axes)
