"""Eigenpairs of Hermitian matrices."""

from torchlib.authoring import Value, cast, loop, op, reshape, torch_op
from torchlib.ops.linalg.matrices import (
    TMatrix,
    adjoint,
    border,
    in_double,
    listed,
    minor,
    nothing,
    pad,
    stacked,
    total,
    triu,
    unless_empty,
    upper_with_real_diagonal,
    zeros,
)
from torchlib.ops.linalg.qr import reflect, reflector
from torchlib.ops.linalg.tridiagonal import tridiagonal_eigh


def _tridiagonalise(a: Value) -> list[Value]:
    """The diagonal and subdiagonal of the real Q^H a Q, and the vectors and tau of Q."""

    def step(k: Value, a: Value) -> list[Value]:
        top, rest = a[..., :1, :], minor(a)
        v, tau, beta = reflector(top[..., 1:].conj())
        image = (v.conj() @ rest).conj() * tau
        w = image - total(image.conj() * v) * tau * 0.5 * v
        rest = rest - op.Concat(v, w, axis=-2).mT @ op.Concat(w, v, axis=-2).conj()
        return [rest, top.real[..., :1], beta, pad(v, k + 1), tau]

    _, d, e, vectors, tau = loop(a.size(-1), step, [border(a)], resizes=True)
    d, e, tau = (reshape(listed(x), a.shape[:-1]) for x in (d, e, tau))
    return [d, e, reshape(stacked(vectors)[..., :-1], a.shape), tau]


def eigh(a: Value) -> tuple[Value, Value]:
    """Ascending eigenvalues, and eigenvectors as columns."""

    def decompose() -> list[Value]:
        d, e, reflectors, tau = _tridiagonalise(a)
        values, vectors = tridiagonal_eigh(d, e)
        return [values, reflectors, tau, vectors]

    real = a.real
    values, reflectors, tau, vectors = unless_empty(
        a, decompose, zeros(real, a.size(-1)), a, zeros(a, a.size(-1)), real
    )
    return values, reflect(reflectors, tau, cast(vectors.mT, a.dtype))


def hermitian_from(a: Value, upper: bool = False) -> Value:
    """The Hermitian matrix for which one triangle of `a` stands."""
    a = a if upper else adjoint(a)
    return upper_with_real_diagonal(a) + adjoint(triu(a, 1))


@torch_op(("aten::_linalg_eigh", "aten::linalg_eigh"), trace_only=True)
@in_double
def aten_linalg_eigh(A: TMatrix, UPLO: str = "L", compute_v: bool = True) -> tuple[Value, TMatrix]:
    values, vectors = eigh(hermitian_from(A, UPLO.upper() == "U"))
    return values, vectors if compute_v else nothing(A.dtype)


@torch_op("aten::linalg_eigvalsh", trace_only=True)
def aten_linalg_eigvalsh(self: TMatrix, UPLO: str = "L") -> Value:
    return aten_linalg_eigh(A=self, UPLO=UPLO)[0]
