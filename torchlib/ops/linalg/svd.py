"""The singular value decomposition: V from a Hermitian eigenproblem, then U and S from the QR of A V."""

import torch

from torchlib.authoring import (
    Value,
    anywhere,
    branch,
    iota,
    known,
    native,
    op,
    require,
    reshape,
    size_max,
    size_min,
    torch_op,
)
from torchlib.ops.linalg.eigh import eigh
from torchlib.ops.linalg.matrices import (
    TMatrix,
    adjoint,
    diagonal,
    identity,
    indicator,
    narrow,
    nothing,
    pad,
    take_rows,
    unless_empty,
    widen,
    zeros,
)
from torchlib.ops.linalg.qr import householder, qr


def _right_vectors(a: Value, is_single: bool) -> Value:
    """Of a tall matrix, by descending singular value."""
    if is_single:  # squaring costs half the digits, and double precision has more than twice as many
        return eigh(-(adjoint(a) @ a))[1]
    n = a.size(-1)
    square = a if known(a.size(-2) == n) else householder(a)[2]
    # The eigenvectors of [[0, A^H], [A, 0]] are (v, u) for +s and (v, -u) for -s. Near 0 the two mix,
    # and QR makes the halves orthonormal again.
    _, vectors = eigh(op.Concat(pad(adjoint(square), n), pad(square, 0, n), axis=-2))
    return qr(reshape(vectors[..., :n, :n], square.shape))[0]


def _tall_svd(a: Value, complete: bool, is_single: bool) -> list[Value]:
    """S, and the left and right vectors as rows."""
    v = _right_vectors(a, is_single)
    u, r = qr(a @ v, complete)
    signed = diagonal(r.real)
    s, order = native("TopK", op.Abs(signed), [a.size(-1)])
    right = take_rows(v.mT * (1 - 2 * indicator(signed < 0))[..., None], order[..., None])
    if complete:
        others = iota(a.size(-2))[a.size(-1) :]
        order = op.Concat(order, op.Expand(others, [*a.shape[:-2], *others.shape]), axis=-1)
    return [s, take_rows(u.mT, order[..., None]), right]


def svd(a: Value, complete: bool = False) -> tuple[Value, Value, Value]:
    """U, S and V^H in double precision, accurate to the precision of `a`."""
    require(~anywhere(op.IsNaN(a)), "linalg.svd: the input contains NaN")
    is_single, a = a.dtype.to_real() == torch.float32, widen(a)
    *batch, m, n = a.shape
    short, long = size_min(m, n), size_max(m, n)
    tall = reshape(branch(m < n, lambda: adjoint(a), lambda: a), [*batch, long, short])
    trivial = zeros(a.real, short), identity(a, long if complete else short, long), zeros(a, short, short)
    s, left, right = unless_empty(tall, lambda: _tall_svd(tall, complete, is_single), *trivial)
    left, right = branch(m < n, lambda: (right, left), lambda: (left, right))
    left = reshape(left, [*batch, m if complete else short, m])
    return left.mT, s, reshape(right, [*batch, n if complete else short, n]).conj()


def singular_values(a: Value) -> Value:
    return svd(a)[1]


@torch_op(("aten::_linalg_svd", "aten::linalg_svd", "prims::svd"), trace_only=True)
def aten_linalg_svd(
    A: TMatrix, full_matrices: bool, compute_uv: bool = True
) -> tuple[TMatrix, Value, TMatrix]:
    if not compute_uv:
        return nothing(A.dtype), aten_linalg_svdvals(A), nothing(A.dtype)
    u, s, vh = svd(A, full_matrices)
    return narrow(u, A), narrow(s, A), narrow(vh, A)


@torch_op("aten::linalg_svdvals", trace_only=True)
def aten_linalg_svdvals(A: TMatrix) -> Value:
    return narrow(singular_values(A), A)


@torch_op("aten::svd", trace_only=True)
def aten_svd(self: TMatrix, some: bool = True, compute_uv: bool = True) -> tuple[TMatrix, Value, TMatrix]:
    m, n = self.shape[-2:]
    u, s, vh = aten_linalg_svd(self, not some, compute_uv)
    return (u, s, adjoint(vh)) if compute_uv else (zeros(self, m, m), s, zeros(self, n, n))
