"""Eigenpairs of real symmetric tridiagonal matrices, by Cuppen's divide and conquer.

All the merges of one level are one batch. LAPACK would first deflate each merge, which leaves them of
unequal sizes. Here equal poles are parted and zero weights raised instead, by far less than a rounding.
"""

from typing import Any

import torch

from torchlib.authoring import (
    Value,
    anywhere,
    cast,
    const,
    iota,
    is_static,
    loop,
    native,
    op,
    require,
    reshape,
)
from torchlib.ops.linalg.matrices import (
    EPSILON,
    indicator,
    pad,
    position_of_largest,
    scale_of,
    take_rows,
    total,
)
from torchlib.ops.reductions.norms import squared

_NUDGE = 1e-50
"""The least weight, and the least distance between poles. Its sixth power must not underflow."""
_NEGLIGIBLE = 1e-30
"""Smaller eigenvalues become 0, so that those which differ at all differ by far more than the nudges."""
_BEYOND_SPECTRUM = 16.0
_MOST_ITERATIONS = 200


def _two_pole_root(constant: Value, near: Value, far: Value, gap: Value) -> Value:
    """The x in (0, gap) at which constant - near / x + far / (gap - x) is 0, free of cancellation."""
    rest = constant * gap + far
    slope = rest + near
    larger = op.Abs(slope) + op.Sqrt(squared(rest - near) + 4 * near * far)
    return op.Where(slope > 0, 2 * near * gap / larger, larger / (-2 * constant))


def _refine(constant: Value, weights: Value, poles: Value, gap: Value, guess: Value) -> Value:
    """For each row, the root in (0, gap / 2] of constant + sum(weights / (poles - x)).

    Each step fits one pole at 0 and one at `gap` (Li's "middle way"), and bisects if that leaves the bracket.
    """
    is_near = indicator(poles <= 0)
    is_far = 1 - is_near

    def step(_: Value, x: Value, low: Value, high: Value, is_open: Value) -> list[Value]:
        distances = poles - x
        terms = weights / distances
        slopes = terms / distances
        value = constant + total(terms)
        is_open = is_open & (op.Abs(value) > 8 * EPSILON * (1 + total(op.Abs(terms))))
        is_past = value > 0
        low, high = op.Where(is_past, low, x), op.Where(is_past, x, high)
        near, far = total(slopes * is_near) * x, total(slopes * is_far) * (gap - x)
        fitted = _two_pole_root(value + near - far, near * x, far * (gap - x), gap)
        fallback = op.Where(is_open, (low + high) * 0.5, x)
        return [op.Where((fitted > low) & (fitted < high), fitted, fallback), low, high, is_open]

    state = [native("Min", guess, gap * 0.5), gap * 0, gap * 0.75, gap > 0]
    x, _, _, is_open = loop(_MOST_ITERATIONS, step, state, proceed=lambda *state: anywhere(state[-1]))
    require(~anywhere(is_open), "the eigenvalues did not converge")
    return x


def _rank_one_update(d: Value, z: Value) -> tuple[Value, Value]:
    """The eigenvalues of diag(d) + z z^T as a column, and its eigenvectors as rows. d and z are columns.

    Eigenvalue j lies between d[j] and the next pole above. It is held as an offset from the nearer of them.
    """
    own = iota(d.size(-2))[:, None]
    z = op.Where(op.Abs(z) < _NUDGE, _NUDGE, z)
    weights = squared(z).mT
    poles = (d.mT - d) + cast(own.mT - own, torch.float64) * _NUDGE
    divisors = poles - indicator(own.mT == own)
    above = position_of_largest(op.Reciprocal(divisors), -1)
    gap = op.GatherElements(poles, above, axis=-1)
    is_last = gap <= 0
    gap = op.Where(is_last, 4 * total(weights), gap)  # to a pole of no weight

    half, below_weight = gap * 0.5, squared(z)
    above_weight = take_rows(below_weight, above) * indicator(~is_last)
    midway = 1 + total(weights / (poles - half))
    is_high = midway < 0
    side, origin = 1 - 2 * indicator(is_high), op.Where(is_high, above, own)
    near, far = op.Where(is_high, above_weight, below_weight), op.Where(is_high, below_weight, above_weight)
    guess = _two_pole_root(side * midway + (near - far) / half, near, far, gap)
    from_origin = take_rows(poles, origin)
    offset = side * _refine(side, weights, from_origin * side, gap, guess)

    # Gu and Eisenstat: take the z for which these eigenvalues are exact, and the vectors are orthogonal.
    distances = offset - from_origin
    exact_z = op.Sqrt(op.Abs(op.ReduceProd(distances / divisors, [-2]))) * op.Sign(z).mT
    vectors = exact_z / distances
    return take_rows(d, origin) + offset, vectors / op.Sqrt(total(squared(vectors)))


def _flushed(values: Value) -> Value:
    return op.Where(op.Abs(values) < _NEGLIGIBLE, 0.0, values)


def _levels(n: Any) -> tuple[Any, Any]:
    """How many times n must be halved, and the power of two that it is padded to."""
    if is_static(n):
        return (n - 1).bit_length(), 1 << (n - 1).bit_length()
    powers = const([1 << exponent for exponent in range(32)])
    levels = op.ReduceSum(cast(powers < n, torch.int64), keepdims=0)
    return levels, powers[levels]


def tridiagonal_eigh(d: Value, e: Value) -> tuple[Value, Value]:
    """Ascending eigenvalues, and eigenvectors as rows. e[i] joins d[i] to d[i + 1], and the last e is 0."""
    *batch, n = d.shape
    levels, size = _levels(n)
    scale = scale_of(op.Concat(d, e, axis=-1), -1)
    e = pad(e / scale, 0, size - n)
    d = pad(d / scale, 0, size - n) + indicator(iota(size) >= n) * _BEYOND_SPECTRUM
    torn = reshape(d - op.Abs(e) - pad(op.Abs(e), 1)[..., :-1], [-1, 1, 1])

    def merge(_: Value, values: Value, vectors: Value) -> list[Value]:
        half = vectors.size(-1)
        first, second = vectors[::2], vectors[1::2]
        link = reshape(e, [-1, 2 * half, 1])[:, half - 1 : half]
        z = op.Concat(first[..., -1:], second[..., :1] * op.Sign(link), axis=-2) * op.Sqrt(op.Abs(link))
        values, mix = _rank_one_update(reshape(values, [-1, 2 * half, 1]), z)
        return [_flushed(values), op.Concat(mix[..., :half] @ first, mix[..., half:] @ second, axis=-1)]

    values, vectors = loop(levels, merge, [_flushed(torn), torn * 0 + 1], resizes=True)
    values, order = native("TopK", reshape(values, [*batch, size]), [n], largest=0)
    vectors = take_rows(reshape(vectors, [*batch, size, size]), order[..., None])
    return values * scale, vectors[..., :n]
