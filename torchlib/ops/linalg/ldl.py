"""The Bunch-Kaufman factorisation of symmetric and Hermitian matrices, packed as by LAPACK's sytrf."""

import math

import torch

from torchlib.authoring import Value, cast, iota, loop, op, torch_op
from torchlib.ops.linalg.eigh import hermitian_from
from torchlib.ops.linalg.matrices import (
    TMatrix,
    border,
    broadcast_batches,
    check,
    column,
    corner,
    diagonal,
    exchange,
    first_failure,
    in_double,
    indicator,
    largest,
    listed,
    magnitude,
    minor,
    nonzero,
    pad,
    position_of_largest,
    row,
    stacked,
    take_rows,
    tril,
    unless_empty,
    zeros,
)

_ALPHA = (1 + math.sqrt(17)) / 8
"""Bunch and Kaufman's threshold, which minimises the growth of the entries."""


def _mirrored(x: Value, hermitian: bool) -> Value:
    """What stands across the diagonal from `x`."""
    return x.conj() if hermitian else x


def _choose_pivot(a: Value, is_taken: Value) -> tuple[Value, Value]:
    """The row to bring forward, and whether it joins the first row in a 2x2 pivot."""
    first = magnitude(a[..., :1])
    own, below = corner(first), first[..., 1:, :]
    best, rival = largest(below, -2), position_of_largest(below, -2) + 1
    entries = magnitude(take_rows(a, rival))
    rival_best = largest(entries * indicator(iota(a.size(-1)) != rival), -1)
    moves = ~is_taken & (own < _ALPHA * best) & (own < _ALPHA * best * (best / rival_best))
    is_pair = moves & (op.GatherElements(entries, rival, axis=-1) < _ALPHA * rival_best)
    return rival * cast(moves, torch.int64), is_pair


def _factor(a: Value, hermitian: bool) -> list[Value]:
    """One column a step. A 2x2 pivot makes two, and leaves the second for the next step to hand in."""

    def step(k: Value, a: Value, is_taken: Value, held: Value, held_pivot: Value) -> list[Value]:
        rows = iota(a.size(-1))[:, None]
        rival, is_pair = _choose_pivot(a, is_taken)
        last = cast(is_pair, torch.int64)
        swap = exchange(rows, last, rival)
        a = take_rows(take_rows(a, swap).mT, swap).mT
        first, second = a[..., :1], a[..., 1:2] * indicator(is_pair)
        if hermitian:
            first, second = (op.Where(rows == at, x.real, x) for at, x in enumerate([first, second]))

        # A 1x1 pivot p counts as [[p, 0], [0, 1]].
        link = row(first, 1) * indicator(is_pair)
        scale = nonzero(magnitude(link))
        p, q, link = row(first, 0) / scale, row(second, 1) / scale + indicator(~is_pair), link / scale
        determinant = nonzero(p * q - link * _mirrored(link, hermitian)) * scale
        is_below = (rows > last) & ~is_taken
        l_first = (first * q - second * link) / determinant
        l_second = (second * p - first * _mirrored(link, hermitian)) / determinant
        multipliers = op.Where(is_below, op.Concat(l_first, l_second, axis=-1), 0.0)
        a = a - multipliers @ _mirrored(op.Concat(first, second, axis=-1), hermitian).mT

        packed = op.Where(is_taken, held, op.Where(is_below, l_first, first))
        pivot = op.Where(is_taken, held_pivot, (rival + k + 1) * (1 - 2 * last))
        held = op.Where(is_below, l_second, second)[..., 1:, :]
        return [minor(a), is_pair, held, pivot, pad(packed.mT, k), pivot]

    start = border(a)
    state = [start, zeros(a, 1, 1, dtype=torch.bool), start[..., :1], zeros(a, 1, 1, dtype=torch.int64)]
    *_, columns, pivots = loop(a.size(-1), step, state, resizes=True)
    packed, pivots = stacked(columns)[..., :-1].mT, listed(pivots)
    singular = (pivots > 0) & ~(magnitude(diagonal(packed)) > 0)
    return [packed, cast(pivots, torch.int32), first_failure(singular)]


def _solve(packed: Value, pivots: Value, b: Value, hermitian: bool) -> Value:
    """`pivots` is a column. Each exchange applies to the columns of L from its own on, so they alternate."""
    n = packed.size(-1)
    rows = iota(n)[:, None]
    in_pair = cast(pivots < 0, torch.int64)
    opens = in_pair * (op.CumSum(in_pair, -2) % 2)
    closes = in_pair - opens
    partner = rows + opens - closes
    sources, targets = rows + opens, op.Where(closes == 1, rows, op.Abs(pivots) - 1)
    swap = lambda x, k: take_rows(x, exchange(rows, row(sources, k), row(targets, k)))
    is_link = (partner.mT == rows) & (opens.mT == 1)
    lower = op.Where(is_link, 0.0, tril(packed, -1))

    def forward(k: Value, x: Value) -> list[Value]:
        x = swap(x, k)
        return [x - column(lower, k) * row(x, k)]

    def backward(i: Value, x: Value) -> list[Value]:
        k = n - 1 - i
        return [swap(x - indicator(rows == k) * (_mirrored(column(lower, k), hermitian).mT @ x), k)]

    (y,) = loop(n, forward, [b])
    d = diagonal(packed.real if hermitian else packed)[..., None]
    link = op.GatherElements(packed, partner, axis=-1) * indicator(closes == 1)
    link = link + _mirrored(take_rows(link, partner), hermitian)
    # Each row of a 2x2 pivot is divided by the link first, as the determinant could overflow.
    link = op.Where(in_pair == 1, link, 1.0)
    d, y = d / link, y / link
    other = op.Where(in_pair == 1, take_rows(d, partner), 1.0)
    coupled = indicator(in_pair == 1)
    y = (other * y - coupled * take_rows(y, partner)) / (other * d - coupled)
    return loop(n, backward, [y])[0]


@torch_op("aten::linalg_ldl_factor_ex", trace_only=True)
@in_double
def aten_linalg_ldl_factor_ex(
    self: TMatrix, hermitian: bool = False, check_errors: bool = False
) -> tuple[TMatrix, Value, Value]:
    a = hermitian_from(self) if hermitian else tril(self) + tril(self, -1).mT
    trivial = a, zeros(a, a.size(-1), dtype=torch.int32), zeros(a, dtype=torch.int32)
    packed, pivots, info = unless_empty(a, lambda: _factor(a, hermitian), *trivial)
    if check_errors:
        check(info, "linalg.ldl_factor: the input is singular")
    return packed, pivots, info


@torch_op("aten::linalg_ldl_factor", trace_only=True)
def aten_linalg_ldl_factor(self: TMatrix, hermitian: bool = False) -> tuple[TMatrix, Value]:
    return aten_linalg_ldl_factor_ex(self=self, hermitian=hermitian, check_errors=True)[:2]


@torch_op("aten::linalg_ldl_solve", trace_only=True)
@in_double
def aten_linalg_ldl_solve(LD: TMatrix, pivots: Value, B: TMatrix, hermitian: bool = False) -> TMatrix:
    packed, pivots, b = broadcast_batches(LD, cast(pivots, torch.int64)[..., None], B)
    return unless_empty(b, lambda: [_solve(packed, pivots, b, hermitian)], b)[0]
