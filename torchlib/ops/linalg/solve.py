"""Inverses, square systems and determinants, mostly from LU."""

import functools
import math
from collections.abc import Callable, Sequence

import torch

from torchlib.authoring import Value, anywhere, aten, branch, cast, iota, op, require, reshape, torch_op
from torchlib.ops.linalg.adjugate import inverse_by_cofactors, is_tiny
from torchlib.ops.linalg.lu import LU, lu, solve_lu
from torchlib.ops.linalg.matrices import (
    TMatrix,
    check,
    diagonal,
    identity,
    in_double,
    narrow,
    total,
    unless_empty,
    widen,
    zeros,
)


def inverse(a: Value) -> tuple[Value, Value]:
    """The inverse and LAPACK's `info`."""
    factors = lu(a)
    return solve_lu(factors.packed, factors.order, identity(a, *a.shape[-2:])), factors.info


def holds_vectors(a: Value, b: Value) -> bool:
    """Whether PyTorch reads the right-hand side as vectors, which it does if their batch is that of `a`."""
    if b.rank == 1 or b.rank != a.rank - 1:
        return b.rank == 1
    pairs = list(zip(a.shape, b.shape))
    is_alike = functools.reduce(op.And, (x == y for x, y in pairs), True)
    in_example = all(getattr(x, "hint", x) == getattr(y, "hint", y) for x, y in pairs)
    kind = "vectors" if in_example else "matrices"
    require(is_alike if in_example else ~is_alike, f"solve was exported for sizes at which it takes {kind}")
    return in_example


@torch_op("aten::linalg_inv_ex", trace_only=True)
@in_double
def aten_linalg_inv_ex(A: TMatrix, check_errors: bool = False) -> tuple[TMatrix, Value]:
    result, info = inverse(A)
    if check_errors:
        check(info, "linalg.inv: the input is singular")
    return result, info


def _unless_tiny(a: Value, by_lu: Callable[[], Value], from_inverse: Callable[[Value], Value]) -> Value:
    if not is_tiny(a):
        return by_lu()
    inverted, is_sound = inverse_by_cofactors(a)
    return branch(is_sound, lambda: narrow(from_inverse(inverted), a), by_lu)


@torch_op(("aten::linalg_inv", "aten::inverse"), trace_only=True)
def aten_linalg_inv(A: TMatrix) -> TMatrix:
    return _unless_tiny(A, lambda: aten_linalg_inv_ex(A=A, check_errors=True)[0], op.Identity)


@torch_op("aten::_linalg_solve_ex", trace_only=True)
@in_double
def aten_linalg_solve_ex(
    A: TMatrix, B: TMatrix, left: bool = True, check_errors: bool = False
) -> tuple[TMatrix, TMatrix, Value, Value]:
    packed, pivots, info, order = lu(A)
    if check_errors:
        check(info, "linalg.solve: the input is singular")
    if holds_vectors(A, B):
        return op.Squeeze(solve_lu(packed, order, B[..., None], left), [-1]), packed, pivots, info
    return solve_lu(packed, order, B, left), packed, pivots, info


@torch_op("aten::linalg_solve", trace_only=True)
def aten_linalg_solve(A: TMatrix, B: TMatrix, left: bool = True) -> TMatrix:
    def multiply(inverted: Value) -> Value:
        if holds_vectors(A, B):
            return op.Squeeze(aten.matmul(inverted, widen(B)[..., None]), [-1])
        return aten.matmul(inverted, widen(B)) if left else aten.matmul(widen(B), inverted)

    return _unless_tiny(A, lambda: aten_linalg_solve_ex(A=A, B=B, left=left, check_errors=True)[0], multiply)


@torch_op("aten::linalg_tensorinv", trace_only=True)
def aten_linalg_tensorinv(self: TMatrix, ind: int = 2) -> TMatrix:
    rows, columns = self.shape[:ind], self.shape[ind:]
    return reshape(aten_linalg_inv(reshape(self, [math.prod(columns)] * 2)), columns + rows)


@torch_op("aten::linalg_tensorsolve", trace_only=True)
def aten_linalg_tensorsolve(self: TMatrix, other: TMatrix, dims: Sequence[int] | None = None) -> TMatrix:
    if dims:
        self = aten.movedim.intlist(self, dims, list(range(-len(dims), 0)))
    shape = self.shape[other.rank :]
    size = math.prod(shape)
    return reshape(aten_linalg_solve(reshape(self, [size, size]), reshape(other, [size])), shape)


def _signed_pivots(factors: LU) -> Value:
    """Their product is the determinant."""
    exchanged = cast(factors.pivots, torch.int64) != iota(factors.packed.size(-1)) + 1
    return diagonal(factors.packed) * (1 - 2 * cast(exchanged, torch.float64))


@torch_op("aten::_linalg_det", trace_only=True)
def aten_linalg_det_with_factors(A: TMatrix) -> tuple[TMatrix, TMatrix, Value]:
    factors = lu(widen(A))
    if A.dtype == torch.float32:  # the one dtype of ONNX Runtime's Det
        determinant = branch(A.size(-1) > 0, lambda: op.Det(A), lambda: zeros(A) + 1)
    else:
        determinant = narrow(aten.prod.dim_int(_signed_pivots(factors), -1), A)
    return determinant, narrow(factors.packed, A), factors.pivots


@torch_op(("aten::linalg_det", "aten::det"), trace_only=True)
def aten_linalg_det(A: TMatrix) -> TMatrix:
    return aten_linalg_det_with_factors(A)[0]


def _slogdet_from(factors: LU) -> tuple[Value, Value]:
    pivots = _signed_pivots(factors)
    return aten.prod.dim_int(aten.sgn(pivots), -1), aten.sum.dim_IntList(op.Log(op.Abs(pivots)), [-1])


def _slogdet_single(a: Value) -> tuple[Value, Value]:
    """From Det, which is ten times as fast, unless its product of pivots may have left float32's range.

    By Hadamard's inequality, the rows' norms bound how far a partial product can have recovered.
    """
    determinant = op.Det(a)
    logarithm = op.Log(op.Abs(determinant))
    recovery = op.ReduceSum(op.Log(op.Max(total(a * a)[..., 0], 1.0)), [-1], keepdims=0) * 0.5
    in_range = (logarithm - recovery > math.log(1e-30)) & (logarithm < math.inf)
    careful = lambda: [narrow(y, a) for y in _slogdet_from(lu(widen(a)))]
    return branch(anywhere(~in_range), careful, lambda: (op.Sign(determinant), logarithm))


@torch_op("aten::_linalg_slogdet", trace_only=True)
def aten_linalg_slogdet_with_factors(A: TMatrix) -> tuple[TMatrix, Value, TMatrix, Value]:
    factors = lu(widen(A))
    if A.dtype == torch.float32:
        sign, logarithm = unless_empty(A, lambda: _slogdet_single(A), zeros(A) + 1, zeros(A))
    else:
        sign, logarithm = _slogdet_from(factors)
    return narrow(sign, A), narrow(logarithm, A), narrow(factors.packed, A), factors.pivots


@torch_op(("aten::linalg_slogdet", "aten::slogdet"), trace_only=True)
def aten_linalg_slogdet(A: TMatrix) -> tuple[TMatrix, Value]:
    return aten_linalg_slogdet_with_factors(A)[:2]


@torch_op("aten::logdet", trace_only=True)
def aten_logdet(self: TMatrix) -> TMatrix:
    sign, logarithm = aten_linalg_slogdet(self)
    return aten.log(sign) + logarithm
