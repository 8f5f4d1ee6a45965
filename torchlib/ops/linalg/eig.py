"""Eigenpairs of general matrices: balancing, Hessenberg form, and the shifted QR algorithm."""

import torch

from torchlib.authoring import (
    Value,
    anywhere,
    aten,
    cast,
    iota,
    loop,
    make_complex,
    op,
    require,
    reshape,
    torch_op,
)
from torchlib.ops.linalg.matrices import (
    EPSILON,
    TMatrix,
    adjoint,
    border,
    column,
    diagonal,
    identity,
    in_double,
    indicator,
    listed,
    log2,
    magnitude,
    nonzero,
    pad,
    position_of_largest,
    row,
    scale_of,
    stacked,
    total,
    triu,
    unless_empty,
    zeros,
)
from torchlib.ops.linalg.qr import reflect, reflector
from torchlib.ops.reductions.norms import squared

_MOST_BALANCINGS, _MOST_SWEEPS = 100, 300
_NUDGE = 1e-100
"""Stands in for a zero that a rotation would divide by. The matrix is scaled to a norm near 1."""


def _balance(a: Value) -> tuple[Value, Value]:
    """D^-1 a D with rows and columns of like norms, and the powers of two in D as a column."""

    def step(_: Value, a: Value, d: Value, __: Value) -> list[Value]:
        across, down = total(magnitude(a)), total(magnitude(a), -2).mT
        # Half the usual step, since every row moves at once.
        exponent = op.Where((across > 0) & (down > 0), (log2(across) - log2(down)) * 0.25, 0.0)
        factor = 2.0 ** (op.Sign(exponent) * op.Floor(op.Abs(exponent)))
        return [a * (factor.mT / factor), d * factor, anywhere(factor != 1)]

    state = [a, zeros(a.real, a.size(-1), 1) + 1, True]
    balanced, d, _ = loop(_MOST_BALANCINGS, step, state, proceed=lambda a, d, moved: moved)
    # D magnifies the errors of the eigenvectors, which pays only if it shrinks the matrix by much.
    pays = scale_of(balanced, -2, -1) * 64 < scale_of(a, -2, -1)
    return op.Where(pays, balanced, a), op.Where(pays, d, 1.0)


def _hessenberg(a: Value) -> tuple[Value, Value]:
    """Q^H a Q, which is zero below its real subdiagonal, and Q^H."""

    def step(k: Value, a: Value) -> list[Value]:
        v, tau, _ = reflector(column(a, k).mT[..., k + 1 :])
        v = pad(v, k + 1)
        a = a - v.mT * (v.conj() @ a * tau.conj())
        return [a - (a @ v.mT * tau) * v.conj(), v, tau]

    h, vectors, tau = loop(a.size(-1), step, [border(a)])
    vectors, tau = reshape(stacked(vectors)[..., :-1], a.shape), reshape(listed(tau), a.shape[:-1])
    return triu(h[..., :-1, :-1], -1), reflect(vectors, tau, identity(a, *a.shape[-2:]), transposed=True)


def _shift(h: Value, sweep: Value) -> Value:
    """Wilkinson's: the eigenvalue of the last 2x2 block that is nearer its last entry."""
    last, link = h[..., -1:, -1:], h.real[..., -1:, -2:-1]
    half, product = (h[..., -2:-1, -2:-1] - last) * 0.5, h[..., -2:-1, -1:] * link
    root = aten.sqrt(half * half + product)
    root = op.Where((half.conj() * root).real < 0, -root, root)
    exceptional = op.Abs(link) * (0.75 + 0.25j)  # every tenth sweep, to break a cycle
    return last + op.Where(sweep % 10 == 9, exceptional, -product / nonzero(half + root))


def _hessenberg_qr(h: Value) -> tuple[Value, Value]:
    """R and Q^H by Givens rotations. Only the row that each leaves to the next is computed in turn."""
    n = h.size(-1)
    links = diagonal(h.real[..., 1:, :])[..., None]
    links = op.Where(op.Abs(links) < _NUDGE, _NUDGE, links)
    both = op.Concat(h, identity(h, n, n), axis=-1)
    first, below = both[..., :1, :], both[..., 1:, :]

    def rotate(k: Value, left: Value) -> list[Value]:
        head, link = column(left, k), row(links, k)
        left = (head * row(below, k) - link * left) / op.Sqrt(squared(head) + squared(link))
        return [left, left]

    left = op.Concat(first, stacked(loop(n - 1, rotate, [first])[-1]), axis=-2)
    heads, links = diagonal(left)[..., None], border(links)[..., :-1]
    heads = op.Where((links == 0) & (magnitude(heads) < _NUDGE), 1.0, heads)
    rotated = (heads.conj() * left + links * border(below)[..., :-1]) / op.Sqrt(
        squared(heads) + squared(links)
    )
    return triu(rotated[..., :n]), rotated[..., n:]


def _is_coupled(h: Value) -> Value:
    """Whether the last diagonal entry is not yet an eigenvalue. Empty for a 1x1 matrix."""
    neighbours = magnitude(h[..., -1:, -1:]) + magnitude(h[..., -2:-1, -2:-1])
    return op.Abs(h.real[..., -1:, -2:-1]) > EPSILON * (neighbours * 0.5 + EPSILON)


def _schur(a: Value) -> tuple[Value, Value]:
    """The eigenvalues, and the Z^H for which Z^H a Z is upper triangular with them on its diagonal."""

    def sweep(i: Value, h: Value, basis: Value) -> list[Value]:
        shift = _shift(h, i) * identity(h.real, *h.shape[-2:])
        r, qh = _hessenberg_qr(h - shift)
        is_coupled = _is_coupled(h)
        return [op.Where(is_coupled, r @ adjoint(qh) + shift, h), op.Where(is_coupled, qh @ basis, basis)]

    def deflate(_: Value, h: Value, basis: Value) -> list[Value]:
        h, basis = loop(_MOST_SWEEPS, sweep, [h, basis], proceed=lambda h, _: anywhere(_is_coupled(h)))
        require(~anywhere(_is_coupled(h)), "linalg.eig: the eigenvalues did not converge")
        return [h[..., :-1, :-1], basis[..., :-1, :], h[..., -1:, -1:], basis[..., -1:, :]]

    state = [cast(x, torch.complex128) for x in _hessenberg(a)]
    *_, values, basis = loop(a.size(-1), deflate, state, resizes=True)
    return reshape(listed(values)[..., ::-1], a.shape[:-1]), reshape(stacked(basis)[..., ::-1, :], a.shape)


def _triangular_vectors(t: Value, values: Value) -> Value:
    """Back substitution for all the eigenvectors at once. Equal eigenvalues count as a rounding apart."""
    n = t.size(-1)
    columns, gaps = iota(n), values[..., None, :] - values[..., None]
    t, reciprocals = triu(t, 1), 1 / op.Where(magnitude(gaps) < EPSILON, EPSILON, gaps)

    def step(i: Value, below: Value) -> list[Value]:
        k = n - 1 - i
        x = row(t, k)[..., k + 1 :] @ below * row(reciprocals, k) + indicator(columns == k)
        return [op.Concat(x, below, axis=-2) / op.Max(magnitude(x), 1.0)]

    return loop(n, step, [t[..., :0, :]], resizes=True)[0]


def _normalised(vectors: Value) -> Value:
    """As in LAPACK: each column has norm 1, and its largest entry is real."""
    vectors = vectors / op.GatherElements(vectors, position_of_largest(op.Abs(vectors), -2), axis=-2)
    return vectors / op.Sqrt(total(squared(vectors), -2))


def _eig(a: Value) -> list[Value]:
    a, d = _balance(a)
    scale = scale_of(a, -2, -1)
    a = a / scale
    values, basis = _schur(a)
    vectors = _normalised(adjoint(basis) @ _triangular_vectors(basis @ a @ adjoint(basis), values) * d)
    if not a.dtype.is_complex:  # complex shifts leave a few roundings on a real eigenvalue
        is_complex = op.Abs(values.imag) > 32 * EPSILON * op.Sqrt(total(total(squared(a)), -2))[..., 0]
        values = make_complex(values.real, op.Where(is_complex, values.imag, 0.0))
    return [values * scale[..., 0], vectors]


@torch_op("aten::linalg_eig", trace_only=True)
@in_double
def aten_linalg_eig(self: TMatrix) -> tuple[Value, Value]:
    require(~anywhere(op.IsNaN(self) | op.IsInf(self)), "linalg.eig: the input is not finite")
    vectors = cast(self, torch.complex128)
    values, vectors = unless_empty(self, lambda: _eig(self), zeros(vectors, self.size(-1)), vectors)
    return values, vectors


@torch_op(("aten::linalg_eigvals", "aten::_linalg_eigvals"), trace_only=True)
def aten_linalg_eigvals(self: TMatrix) -> Value:
    return aten_linalg_eig(self=self)[0]
