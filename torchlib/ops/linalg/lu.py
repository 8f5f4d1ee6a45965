"""LU with partial pivoting, in LAPACK's packed form and with its pivots."""

from typing import NamedTuple

import torch

from torchlib.authoring import Value, branch, cast, iota, loop, op, size_min, torch_op
from torchlib.ops.linalg.matrices import (
    TMatrix,
    adjoint,
    broadcast_batches,
    check,
    column,
    diagonal,
    exchange,
    first_failure,
    identity,
    in_double,
    indicator,
    listed,
    magnitude,
    nonzero,
    nothing,
    position_of_largest,
    row,
    row_numbers,
    take_rows,
    tril,
    triu,
    unless_empty,
    zeros,
)
from torchlib.ops.linalg.triangular import solve_triangular, substitute

_PANEL = 64


class LU(NamedTuple):
    packed: Value
    pivots: Value
    """Row i was exchanged with row pivots[i], counted from 1."""
    info: Value
    order: Value
    """A column that says which row of the matrix each row of L @ U is."""


def _factor_panel(panel: Value) -> tuple[Value, Value, Value]:
    """Eliminate a tall matrix column by column. Gives it packed, the order of its rows, and its pivots."""
    rows, columns = iota(panel.size(-2))[:, None], iota(panel.size(-1))

    def step(k: Value, a: Value, order: Value) -> list[Value]:
        pivot = position_of_largest(magnitude(column(a, k)[..., k:, :]), -2) + k
        swap = exchange(rows, k, pivot)
        a = take_rows(a, swap)
        top = row(a, k)
        multipliers = column(a, k) * indicator(rows > k) / nonzero(column(top, k))
        return [a - multipliers * (top * indicator(columns > k)), take_rows(order, swap), pivot]

    a, order, pivots = loop(panel.size(-1), step, [panel, row_numbers(panel)])
    return triu(a) + tril(a / nonzero(diagonal(a))[..., None, :], -1), order, listed(pivots)


def _factor(a: Value) -> list[Value]:
    steps, columns = size_min(*a.shape[-2:]), a.size(-1)

    def step(i: Value, a: Value, order: Value, pivots: Value) -> list[Value]:
        start = i * _PANEL
        stop = size_min(start + _PANEL, steps)
        panel, moves, chosen = _factor_panel(a[..., start:, :][..., start:stop])
        rows = take_rows(a[..., start:, :], moves)

        def with_trailing_columns() -> Value:
            right, width = rows[..., stop:], stop - start
            u = substitute(panel[..., :width, :], right[..., :width, :], unit=True)
            rest = right[..., width:, :] - panel[..., width:, :] @ u
            return op.Concat(panel, op.Concat(u, rest, axis=-2), axis=-1)

        done = branch(stop < columns, with_trailing_columns, lambda: panel)
        return [
            op.Concat(a[..., :start, :], op.Concat(rows[..., :start], done, axis=-1), axis=-2),
            op.Concat(order[..., :start, :], take_rows(order[..., start:, :], moves), axis=-2),
            op.Concat(pivots, chosen + (start + 1), axis=-1),
        ]

    state = [a, row_numbers(a), zeros(a, 0, dtype=torch.int64)]
    packed, order, pivots = loop((steps + _PANEL - 1) // _PANEL, step, state, resizes=True)
    return [packed, cast(pivots, torch.int32), first_failure(diagonal(packed) == 0), order]


def lu(a: Value) -> LU:
    pivots, info = zeros(a, size_min(*a.shape[-2:]), dtype=torch.int32), zeros(a, dtype=torch.int32)
    return LU(*unless_empty(a, lambda: _factor(a), a, pivots, info, row_numbers(a)))


def _order_of(packed: Value, pivots: Value) -> Value:
    rows, targets = iota(packed.size(-2))[:, None], cast(pivots, torch.int64)[..., None] - 1
    start = op.Expand(rows, [*pivots.shape[:-1], *rows.shape])
    step = lambda k, order: [take_rows(order, exchange(rows, k, row(targets, k)))]
    return unless_empty(pivots, lambda: loop(pivots.size(-1), step, [start]), start)[0]


def solve_lu(packed: Value, order: Value, b: Value, left: bool = True, transposed: bool = False) -> Value:
    """x in a @ x = b, or in x @ a = b. `transposed` puts the adjoint of `a` in its place."""
    if not left:
        return adjoint(solve_lu(packed, order, adjoint(b), True, not transposed))
    order, b = broadcast_batches(order, b)

    def solve() -> list[Value]:
        if not transposed:
            y = solve_triangular(packed, take_rows(b, order), upper=False, unit=True)
            return [solve_triangular(packed, y, upper=True)]
        y = solve_triangular(adjoint(packed), b, upper=False)
        x = solve_triangular(adjoint(packed), y, upper=True, unit=True)
        return [take_rows(x, op.ScatterElements(order, order, row_numbers(order), axis=-2))]

    return unless_empty(b, solve, b)[0]


def _triangles(packed: Value) -> tuple[Value, Value]:
    steps = size_min(*packed.shape[-2:])
    lower = tril(packed[..., :steps], -1) + identity(packed, packed.size(-2), steps)
    return lower, triu(packed[..., :steps, :])


def _permutation(order: Value, dtype: torch.dtype) -> Value:
    return cast(iota(order.size(-2))[:, None] == order.mT, dtype)


# PyTorch factorises without pivoting on GPUs only.


@torch_op("aten::linalg_lu_factor_ex", trace_only=True, when={"pivot": True})
@in_double
def aten_linalg_lu_factor_ex(A: TMatrix, check_errors: bool = False) -> tuple[TMatrix, Value, Value]:
    packed, pivots, info, _ = lu(A)
    if check_errors:
        check(info, "linalg.lu_factor: a pivot is zero")
    return packed, pivots, info


@torch_op("aten::linalg_lu_factor", trace_only=True, when={"pivot": True})
def aten_linalg_lu_factor(A: TMatrix) -> tuple[TMatrix, Value]:
    return aten_linalg_lu_factor_ex(A=A, check_errors=True)[:2]


@torch_op("aten::linalg_lu", trace_only=True, when={"pivot": True})
@in_double
def aten_linalg_lu(A: TMatrix) -> tuple[TMatrix, TMatrix, TMatrix]:
    factors = lu(A)
    return _permutation(factors.order, A.dtype), *_triangles(factors.packed)


@torch_op("aten::lu_unpack", trace_only=True)
def aten_lu_unpack(
    LU_data: TMatrix, LU_pivots: Value, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[TMatrix, TMatrix, TMatrix]:
    absent = nothing(LU_data.dtype)
    permutation = _permutation(_order_of(LU_data, LU_pivots), LU_data.dtype) if unpack_pivots else absent
    return permutation, *(_triangles(LU_data) if unpack_data else (absent, absent))


@torch_op("aten::linalg_lu_solve", trace_only=True)
@in_double
def aten_linalg_lu_solve(
    LU: TMatrix, pivots: Value, B: TMatrix, left: bool = True, adjoint: bool = False
) -> TMatrix:
    return solve_lu(LU, _order_of(LU, pivots), B, left, adjoint)
