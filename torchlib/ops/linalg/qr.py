"""Householder reflectors I - tau v v^H, with LAPACK's signs, and QR from them."""

import torch

from torchlib.authoring import Value, loop, native, op, size_min, torch_op
from torchlib.ops.linalg.matrices import (
    TMatrix,
    adjoint,
    identity,
    in_double,
    largest,
    listed,
    magnitude,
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
from torchlib.ops.linalg.triangular import solve_triangular
from torchlib.ops.reductions.norms import squared

_SMALLEST = torch.finfo(torch.float64).smallest_normal


def reflector(x: Value) -> tuple[Value, Value, Value]:
    """v, tau and the real beta such that the reflector's adjoint takes the vector x to (beta, 0, ...)."""
    scale = native("Max", largest(magnitude(x), -1), _SMALLEST)
    x = x / scale  # so that no square overflows or underflows
    head, tail = x[..., :1], x[..., 1:]
    excess = total(squared(tail))
    if x.dtype.is_complex:
        excess = excess + squared(head.imag)
    norm = op.Sqrt(squared(head.real) + excess + _SMALLEST)
    beta = op.Where(head.real < 0, norm, -norm)
    is_reduced, lead = excess == 0, head - beta
    v = op.Concat(norm / norm, tail / lead, axis=-1)
    return v, op.Where(is_reduced, 0.0, -lead / beta), op.Where(is_reduced, head.real, beta) * scale


def reflect(vectors: Value, tau: Value, c: Value, transposed: bool = False) -> Value:
    """Q @ c, or Q^H @ c, where Q is the product of the reflectors whose v are the rows of `vectors`.

    How much of each v is taken from c depends on the reflectors applied before it: a triangular system.
    """

    def apply() -> list[Value]:
        weighted = vectors.conj() * (tau.conj() if transposed else tau)[..., None]
        amounts = solve_triangular(weighted @ vectors.mT, weighted @ c, upper=not transposed, unit=True)
        return [c - vectors.mT @ amounts]

    return unless_empty(vectors, apply, c)[0]


def householder(a: Value) -> tuple[Value, Value, Value]:
    """The vectors and tau of Q, and the first min(m, n) rows of R."""
    (m, n), steps = a.shape[-2:], size_min(*a.shape[-2:])

    def step(k: Value, columns: Value) -> list[Value]:
        v, tau, _ = reflector(columns[..., :1, :])
        columns = columns - (columns @ adjoint(v) * tau.conj()) * v
        return [minor(columns), pad(v, k), tau, pad(columns[..., :1].mT, k)]

    def factor() -> list[Value]:
        _, vectors, tau, r = loop(steps, step, [a.mT], resizes=True)
        return [stacked(vectors), listed(tau), upper_with_real_diagonal(stacked(r))]

    vectors, tau, r = unless_empty(a, factor, zeros(a, steps, m), zeros(a, steps), zeros(a, steps, n))
    return vectors, tau, r


def qr(a: Value, complete: bool = False) -> tuple[Value, Value]:
    """R has min(m, n) rows, even if Q is complete."""
    vectors, tau, r = householder(a)
    return reflect(vectors, tau, identity(a, a.size(-2), a.size(-2) if complete else r.size(-2))), r


def _with_rows_of(a: Value, r: Value) -> Value:
    return op.Concat(r, zeros(a, a.size(-2) - r.size(-2), a.size(-1)), axis=-2)


def _unpack(packed: Value, tau: Value) -> Value:
    count = tau.size(-1)
    return triu(packed[..., :count].mT, 1) + identity(packed, count, packed.size(-2))


@torch_op("aten::linalg_qr", trace_only=True)
@in_double
def aten_linalg_qr(A: TMatrix, mode: str = "reduced") -> tuple[TMatrix, TMatrix]:
    q, r = qr(A, mode == "complete")
    return nothing(A.dtype) if mode == "r" else q, _with_rows_of(A, r) if mode == "complete" else r


@torch_op("aten::geqrf", trace_only=True)
@in_double
def aten_geqrf(self: TMatrix) -> tuple[TMatrix, TMatrix]:
    vectors, tau, r = householder(self)
    return _with_rows_of(self, r) + _with_rows_of(self.mT, triu(vectors, 1)).mT, tau


@torch_op("aten::linalg_householder_product", trace_only=True)
@in_double
def aten_linalg_householder_product(input: TMatrix, tau: TMatrix) -> TMatrix:
    return reflect(_unpack(input, tau), tau, identity(input, *input.shape[-2:]))


@torch_op("aten::ormqr", trace_only=True)
@in_double
def aten_ormqr(
    self: TMatrix, input2: TMatrix, input3: TMatrix, left: bool = True, transpose: bool = False
) -> TMatrix:
    vectors = _unpack(self, input2)
    if left:
        return reflect(vectors, input2, input3, transpose)
    return adjoint(reflect(vectors, input2, adjoint(input3), not transpose))
