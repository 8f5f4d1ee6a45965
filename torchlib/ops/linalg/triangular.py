"""Triangular systems, by blocked substitution."""

from collections.abc import Callable
from typing import Any

from torchlib.authoring import INT64_MAX, Value, loop, op, torch_op
from torchlib.ops.linalg.matrices import (
    TMatrix,
    broadcast_batches,
    corner,
    in_double,
    minor,
    stacked,
    unless_empty,
)

_BLOCK = 32


def by_blocks(like: Value, next_rows: Callable[[Any, Any, Value], Value]) -> Value:
    """A matrix of the shape of `like`, whose rows start:stop are `next_rows(start, stop, rows_above)`."""

    def extend(i: Value, above: Value) -> list[Value]:
        start = i * _BLOCK
        return [op.Concat(above, next_rows(start, start + _BLOCK, above), axis=-2)]

    return loop((like.size(-2) + _BLOCK - 1) // _BLOCK, extend, [like[..., :0, :]], resizes=True)[0]


def substitute(lower: Value, b: Value, unit: bool) -> Value:
    """Solve a small lower triangular system, one row a step."""

    def step(_: Value, lower: Value, b: Value) -> list[Value]:
        x = b[..., :1, :] if unit else b[..., :1, :] / corner(lower)
        multipliers = op.Slice(lower, [1, 0], [INT64_MAX, 1], [-2, -1])
        return [minor(lower), b[..., 1:, :] - multipliers * x, x]

    return stacked(loop(b.size(-2), step, [lower, b], resizes=True)[-1])


def solve_triangular(a: Value, b: Value, upper: bool, unit: bool = False) -> Value:
    """x in a @ x = b. The other triangle of `a` is never read."""
    if upper:
        reverse = op.Slice(a, [-1, -1], [-INT64_MAX, -INT64_MAX], [-2, -1], [-1, -1])
        return solve_triangular(reverse, b[..., ::-1, :], False, unit)[..., ::-1, :]
    b = broadcast_batches(a, b)[1]

    def next_rows(start: Value, stop: Value, solved: Value) -> Value:
        rows = a[..., start:stop, :]
        return substitute(rows[..., start:stop], b[..., start:stop, :] - rows[..., :start] @ solved, unit)

    return unless_empty(b, lambda: [by_blocks(b, next_rows)], b)[0]


@torch_op("aten::linalg_solve_triangular", trace_only=True)
@in_double
def aten_linalg_solve_triangular(
    self: TMatrix, B: TMatrix, upper: bool, left: bool = True, unitriangular: bool = False
) -> TMatrix:
    if left:
        return solve_triangular(self, B, upper, unitriangular)
    return solve_triangular(self.mT, B.mT, not upper, unitriangular).mT


@torch_op("aten::triangular_solve", trace_only=True)
@in_double
def aten_triangular_solve(
    self: TMatrix, A: TMatrix, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[TMatrix, TMatrix]:
    solution = solve_triangular(A.mT if transpose else A, self, upper != transpose, unitriangular)
    return solution, broadcast_batches(A, self)[0]
