"""Inverses of tiny single-precision matrices by cofactors, which takes no loop.

In float64 their products neither overflow nor, for a matrix that is far from singular, cancel.
"""

import math
from collections.abc import Sequence

import torch

from torchlib.authoring import Value, anywhere, cast, const, is_static, op, reshape

_LARGEST = 4
_LEAST_DETERMINANT = 1e-7
"""Relative to the bound on its terms. This leaves nine digits."""

Minor = tuple[tuple[int, ...], tuple[int, ...]]
"""Its rows and its columns."""


def is_tiny(a: Value) -> bool:
    return a.dtype == torch.float32 and is_static(a.size(-1)) and 2 <= a.size(-1) <= _LARGEST


def _without(minor: Minor, row: int, column: int) -> Minor:
    rows, columns = minor
    return rows[:row] + rows[row + 1 :], columns[:column] + columns[column + 1 :]


def _determinants(entries: Value, n: int, minors: Sequence[Minor]) -> Value:
    """A row for each minor, expanded along its first row. `entries` has a column for each matrix."""
    first = lambda at: op.Gather(entries, [rows[0] * n + columns[at] for rows, columns in minors])
    size = len(minors[0][0])
    if size == 1:
        return first(0)
    smaller = list(dict.fromkeys(_without(minor, 0, at) for minor in minors for at in range(size)))
    values = _determinants(entries, n, smaller)
    term = lambda at: first(at) * op.Gather(values, [smaller.index(_without(m, 0, at)) for m in minors])
    result = term(0)
    for at in range(1, size):
        result = result - term(at) if at % 2 else result + term(at)
    return result


def inverse_by_cofactors(a: Value) -> tuple[Value, Value]:
    """The inverse in float64, and whether it can be trusted for every matrix."""
    n, count = a.size(-1), math.prod(a.shape[:-2])
    entries = cast(reshape(a, [count, n * n]).mT, torch.float64)
    whole, places = (tuple(range(n)),) * 2, [(row, column) for column in range(n) for row in range(n)]
    signs = const([[(-1.0) ** sum(place)] for place in places])
    adjugate = _determinants(entries, n, [_without(whole, *place) for place in places]) * signs
    determinant = op.ReduceSum(entries[:n] * adjugate[::n], [0], keepdims=0)
    sizes = reshape(op.Abs(entries), [n, n, count])
    norms = (op.ReduceSum(sizes, [axis], keepdims=0) for axis in (0, 1))
    bound = op.Min(*(math.prod(norm[at] for at in range(n)) for norm in norms))
    is_sound = op.Abs(determinant) > bound * _LEAST_DETERMINANT
    return reshape((adjugate / determinant).mT, a.shape), ~anywhere(~is_sound)
