"""Rank, the pseudo-inverse and least squares."""

from typing import Any

import torch

from torchlib.authoring import (
    Scalar,
    Value,
    anywhere,
    aten,
    branch,
    cast,
    op,
    require,
    reshape,
    size_max,
    torch_op,
)
from torchlib.ops.linalg.eigh import eigh, hermitian_from
from torchlib.ops.linalg.matrices import (
    TMatrix,
    adjoint,
    broadcast_batches,
    diagonal,
    greatest,
    indicator,
    narrow,
    nothing,
    widen,
)
from torchlib.ops.linalg.qr import qr
from torchlib.ops.linalg.solve import holds_vectors
from torchlib.ops.linalg.svd import svd
from torchlib.ops.linalg.triangular import solve_triangular
from torchlib.ops.reductions.norms import squared


def _spectrum(a: Value, hermitian: bool) -> tuple[Value, Value, Value]:
    """a = U diag(S) V^H, where S has signs if `a` is Hermitian."""
    if not hermitian:
        return svd(a)
    values, vectors = eigh(hermitian_from(widen(a)))
    return vectors, values, adjoint(vectors)


def _significant(a: Value, s: Value, atol: Any, rtol: Any) -> Value:
    """Which singular values of `a` count. A tolerance is None, a number, or a tensor over the batch."""
    atol = cast(0.0 if atol is None else atol, torch.float64)
    if rtol is None:
        rounding = cast(size_max(*a.shape[-2:]), torch.float64) * torch.finfo(a.dtype).eps
        rtol = op.Where(atol > 0, 0.0, rounding)
    s = op.Abs(s)
    return s > op.Max(atol, cast(rtol, torch.float64) * greatest(s))[..., None]


def _reciprocals(s: Value, kept: Value) -> Value:
    return op.Where(kept, 1 / s, 0.0)[..., None]


def _count(kept: Value) -> Value:
    return aten.sum.dim_IntList(kept, [-1])


@torch_op(("aten::linalg_pinv.atol_rtol_tensor", "aten::linalg_pinv.atol_rtol_float"), trace_only=True)
def aten_linalg_pinv(
    self: TMatrix, atol: Value | None = None, rtol: Value | None = None, hermitian: bool = False
) -> TMatrix:
    u, s, vh = _spectrum(self, hermitian)
    return narrow(adjoint(u @ (_reciprocals(s, _significant(self, s, atol, rtol)) * vh)), self)


@torch_op(
    ("aten::linalg_matrix_rank.atol_rtol_tensor", "aten::linalg_matrix_rank.atol_rtol_float"), trace_only=True
)
def aten_linalg_matrix_rank(
    input: TMatrix, atol: Value | None = None, rtol: Value | None = None, hermitian: bool = False
) -> Value:
    return _count(_significant(input, _spectrum(input, hermitian)[1], atol, rtol))


def _solve_full_rank(a: Value, b: Value) -> Value:
    """LAPACK's gels: by the QR of `a` or of its adjoint. A matrix of zeros has the solution 0."""
    is_wide = a.size(-2) < a.size(-1)
    q, r = qr(branch(is_wide, lambda: adjoint(a), lambda: a))
    is_zero = ~aten.any.dims(r != 0, [-2, -1], True)
    singular = (diagonal(r) == 0)[..., None] & ~is_zero
    require(~anywhere(singular), "linalg.lstsq: the input does not have full rank")
    r = r + indicator(is_zero)
    x = branch(
        is_wide,
        lambda: q @ solve_triangular(adjoint(r), b, upper=False),
        lambda: solve_triangular(r, adjoint(q) @ b, upper=True),
    )
    return x * indicator(~is_zero)


@torch_op("aten::linalg_lstsq", trace_only=True)
def aten_linalg_lstsq(
    self: TMatrix, b: TMatrix, rcond: Scalar | None = None, driver: str | None = None
) -> tuple[TMatrix, Value, Value, Value]:
    driver, is_vector = (driver or "gelsy").lower(), holds_vectors(self, b)
    a, (_, b) = self, broadcast_batches(self, widen(b[..., None] if is_vector else b))
    *batch, m, n = *b.shape[:-2], *a.shape[-2:]
    has_residuals, rank, s = m > n, nothing(torch.int64), nothing(torch.float64)
    if driver == "gels":
        x = _solve_full_rank(widen(a), b)
    else:
        if rcond is not None and driver != "gelsy":
            rcond = cast(rcond, torch.float64)
            rcond = op.Where(rcond < 0, torch.finfo(a.dtype).eps / 2, rcond)
        u, s, vh = svd(a)
        kept = _significant(a, s, None, rcond)
        x = adjoint(vh) @ (_reciprocals(s, kept) * (adjoint(u) @ b))
        rank = _count(kept & (b.size(-1) > 0))  # with nothing to solve for, LAPACK returns at once
        if has_residuals is not False:
            has_residuals = ~anywhere(~kept) & has_residuals
    x = reshape(x, [*batch, n, b.size(-1)])
    absent = nothing(torch.float64)
    if driver == "gelsy":
        residuals = s = absent
    else:
        # LAPACK reports no error where there is no unknown.
        errors = lambda: aten.sum.dim_IntList(squared(widen(a) @ x - b), [-2]) * indicator(n > 0)
        residuals = branch(has_residuals, errors, lambda: absent)
    return narrow(op.Squeeze(x, [-1]) if is_vector else x, a), narrow(residuals, a), rank, narrow(s, a)
