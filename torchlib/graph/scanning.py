"""Running totals of any associative function, and the logarithmic loop behind them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from torchlib.graph.context import op
from torchlib.graph.control import branch, loop
from torchlib.graph.tensors import full, is_static, move_axis
from torchlib.graph.value import INT64_MAX, Value

Combine = Callable[[Value, Value], Value]

_LONGEST_UNROLLED = 256
_LANES_WORTH_A_STEP = 256
"""With this many independent rows, a step's work outweighs a Loop's overhead."""


def doubling(limit: Any, body: Callable[..., Sequence[Value]], state: Sequence[Value]) -> Sequence[Value]:
    """Repeat `state = body(span, *state)` for each span of 1, 2, 4, ... below `limit`."""
    if is_static(limit) and limit <= _LONGEST_UNROLLED:
        for power in range(max(limit - 1, 0).bit_length()):
            state = body(2**power, *state)
        return state

    def step(_: Value, span: Value, *values: Value) -> list[Value]:
        return [span * 2, *body(span, *values)]

    return loop(None, step, [1, *state], proceed=lambda span, *_: span < limit)[1:]


def lanes(x: Value, axis: int) -> Any:
    """How many rows run along `axis`."""
    return math.prod(size for at, size in enumerate(x.shape) if at != axis)


def scan(
    combine: Combine, identity: Any, x: Value, axis: int, trusts: Callable[[Value], Value] | None = None
) -> Value:
    """`y[i] = combine(y[i - 1], x[i])` along a non-negative axis.

    Few long rows are regrouped into logarithmically many steps. Where that can go wrong, `trusts`
    judges the result, and the rows are done again in order if it fails.
    """

    def in_order() -> Value:
        return scan_in_order(combine, identity, x, axis)

    def widen(span: Any, y: Value) -> list[Value]:
        def part(start: Any, stop: Any) -> Value:
            return op.Slice(y, [start], [stop], [axis])

        return [op.Concat(part(0, span), combine(part(0, -span), part(span, INT64_MAX)), axis=axis)]

    def regrouped() -> Value:
        (y,) = doubling(x.size(axis), widen, [x])
        return branch(trusts(y), lambda: y, in_order) if trusts else y

    return branch(lanes(x, axis) >= _LANES_WORTH_A_STEP, in_order, regrouped)


def scan_in_order(combine: Combine, identity: Any, x: Value, axis: int) -> Value:
    rows = move_axis(x, axis, 0)
    start = full(rows.shape[1:], identity, x.dtype)
    _, totals = loop(rows.size(0), lambda at, total: [combine(total, rows[at])] * 2, [start])
    return move_axis(totals, 0, axis)
