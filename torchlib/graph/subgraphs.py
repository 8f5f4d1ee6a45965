"""An If or a Loop from subgraphs that are already traced, and whose outputs are only chosen afterwards."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from torchlib.graph import sizes
from torchlib.graph.context import builder, op
from torchlib.graph.control import close_scope
from torchlib.graph.inference import Type
from torchlib.graph.pruning import Prunable
from torchlib.graph.scopes import computed, is_visible, lifted
from torchlib.graph.tensors import as_size, const, known, reshape, size_max
from torchlib.graph.value import Node, Scope, Value, count_uses, entries, same_size

_NUMBERS = (torch.int64, torch.float64, torch.bool)
_CHECKS = Type(torch.int64, ())
"""The output that carries a subgraph's checks. It is 0, as each of them is."""


def join(condition: Value, arms: Sequence[Scope], pairs: Sequence[tuple[Value, Value]]) -> list[Value]:
    """For each pair, the value of the arm that the condition chooses. Only what needs an If gets one."""
    shapes, common = [(a.shape, b.shape) for a, b in pairs], _hoist_common_start(arms)

    def outside(a: Value, b: Value) -> Any:
        number = _merged_number(condition, arms, a, b) if a.dims == () and a.dtype in _NUMBERS else None
        if a is b or number is not None:
            return a if a is b else _value(number)
        same = common.get((id(a), id(b)))
        return _padded_by_either(condition, arms, a, b) if same is None else same

    results = [outside(*pair) for pair in pairs]
    left, has_checks = [at for at, y in enumerate(results) if y is None], any(arm.checks for arm in arms)
    if not left and not has_checks:
        return results
    size = lambda a, b: a if same_size(a, b) else as_size(_merged_number(condition, arms, a, b))
    types = [Type(pairs[at][0].dtype, tuple(map(size, *shapes[at]))) for at in left]
    for side, arm in enumerate(arms):
        _close(arm, [const(0)] * has_checks + [pairs[at][side] for at in left])
    node = Prunable("If", [condition], {"then_branch": arms[0], "else_branch": arms[1]})
    measured: dict[Any, Value] = {}  # sizes that are equal in each arm are one size afterwards
    for at, y in zip(left, _outputs(node, types, has_checks)):
        dims = list(y.dims or ())
        for axis, pair in enumerate(zip(*shapes[at])):
            if dims[axis] is None and None not in (key := tuple(map(sizes.formula_of, pair))):
                dims[axis] = measured[key] = measured[key] if key in measured else y.size(axis)
        y.dims, results[at] = tuple(dims), y
    return results


def _value(x: Any) -> Value:
    return x if isinstance(x, Value) else const(x)


def _close(scope: Scope, outputs: Sequence[Value]) -> None:
    with builder().within(scope):
        close_scope(outputs)


def _outputs(node: Node, types: Sequence[Type], has_checks: bool) -> Sequence[Value]:
    outputs = builder().append(node, [*[_CHECKS] * has_checks, *types])
    builder().scope.checks += outputs[:has_checks]
    return outputs[has_checks:]


def _merged_number(condition: Value, arms: Sequence[Scope], *pair: Any) -> Any:
    """The first of `pair` in the first arm and the second in the other. None if that takes an If."""
    outside, (a, b) = [*map(lifted, pair)], map(sizes.formula_of, pair)
    for candidate, other in zip(outside, reversed(arms)):  # `n if n != 1 else 1` is `n`
        if candidate is not None and a is not None and b is not None and other.facts.is_zero(a - b):
            return candidate
    return None if any(x is None for x in outside) else _select(condition, *map(_value, outside))


def _padded_by_either(condition: Value, arms: Sequence[Scope], a: Value, b: Value) -> Value | None:
    """`pad(x, n) if condition else x`  ->  `pad(x, n if condition else 0)`"""
    for padded, x, order in ((a, b, 1), (b, a, -1)):
        node = padded.made_by("Pad")
        if not node or node.inputs[0] is not x or (amounts := entries(node.inputs[1])) is None:
            continue
        merged = [as_size(_merged_number(condition, arms, *(n, 0)[::order])) for n in amounts]
        operands = [y for y in (x, *node.inputs[2:]) if y is not None]
        if all(n is not None for n in merged) and all(is_visible(y.scope) for y in operands):
            return op.Pad(x, merged, *node.inputs[2:], **node.attributes)
    return None


def _select(condition: Value, a: Value, b: Value) -> Value:
    if a is b:
        return a
    if a.dtype != torch.bool:
        return op.Where(condition, a, b)
    if a.const is not None and b.const is not None:
        return condition if a.const else ~condition
    if a.const is not None:
        return condition | b if a.const else ~condition & b
    if b.const is not None:
        return ~condition | a if b.const else condition & a
    return (condition & a) | (~condition & b)


def _hoist_common_start(arms: Sequence[Scope]) -> dict[tuple[int, int], Value]:
    """Copy into the current scope the nodes with which both arms begin. A copy goes by the ids of a pair."""
    copies: dict[tuple[int, int], Value] = {}
    form = lambda n: (n.op_type, n.domain, n.care, len(n.inputs), len(n.outputs), repr(n.attributes))
    for a, b in zip(*(arm.nodes for arm in arms)):
        pairs = [*zip(a.inputs, b.inputs)]
        if a.name or a.bodies or b.bodies or form(a) != form(b):
            break
        if any(x is not y and (id(x), id(y)) not in copies for x, y in pairs):
            break
        node = dataclasses.replace(a, inputs=[copies.get((id(x), id(y)), x) for x, y in pairs])
        outputs = builder().append(node, [*map(_common_type, a.outputs, b.outputs)])
        copies.update(zip(zip(map(id, a.outputs), map(id, b.outputs)), outputs))
        node.origin = a.origin
    return copies


def _common_type(a: Value, b: Value) -> Type:
    dims = a.dims and b.dims and tuple(m if same_size(m, n) else None for m, n in zip(a.dims, b.dims))
    return Type(a.dtype, dims, a.is_sequence)


def repeat(
    body: Scope, count: Any, go: Value, initial: Sequence[Value], results: Sequence[Value], again: Value
) -> list[Value]:
    """The last values of a Loop. `body` takes the round's number, a condition, and what `initial` starts.

    `count` may be None, and `again` tells whether there is a further round.
    """
    carried, has_checks = body.inputs[2:], bool(body.checks)
    body.outputs = [again, *results, *body.checks]
    uses = count_uses(body)
    pieces = {at: found for at, pair in enumerate(zip(carried, results)) if (found := _appended(*pair, uses))}
    kept = [at for at in range(len(initial)) if at not in pieces]
    with builder().within(body):
        stacked = [op.Concat(*found, axis=0) if found[1:] else found[0] for found in pieces.values()]
    outside = lambda x: tuple(
        None if isinstance(n, Value) and not is_visible(n.scope) else n for n in x.shape
    )
    static = lambda y: (n if isinstance(n, int) else None for n in y.shape)
    types = [Type(carried[at].dtype, outside(carried[at])) for at in kept]
    types += [Type(y.dtype, (None, *static(y))) for y in stacked]
    if not types and not has_checks:
        return []
    zero = [Value(torch.int64, (), body)] * has_checks
    body.inputs = [*body.inputs[:2], *zero, *(carried[at] for at in kept)]
    _close(body, [*zero, *(results[at] for at in kept), *stacked])
    body.outputs.insert(0, body.inputs[1] if known(again) else again)
    inputs = [
        None if count is None else _value(count),
        go,
        *[const(0)] * has_checks,
        *(initial[at] for at in kept),
    ]
    finals = dict(
        zip([*kept, *pieces], _outputs(Prunable("Loop", inputs, {"body": body}), types, has_checks))
    )
    rounds = size_max(count, 0) if count is not None and known(go) and known(again) else None
    for at, found in pieces.items():
        rows = (finals[at].size(0) if rounds is None else rounds) * sum(lifted(x.size(0)) for x in found)
        y = reshape(finals[at], [rows, *map(lifted, found[0].shape[1:])])
        finals[at] = y if known(initial[at].size(0) == 0) else op.Concat(initial[at], y, axis=0)
    for at in kept if rounds is not None else ():  # a counter keeps a formula, and needs no loop
        before, after = carried[at].formula, results[at].formula
        if before is not None and after is not None and (step := computed(after - before)) is not None:
            finals[at] = initial[at] + step * rounds
    return [finals[at] for at in range(len(initial))]


def _appended(x: Value, y: Value, uses: collections.Counter[int]) -> list[Value]:
    """The pieces of `y = Concat(x, *pieces)`, if nothing else reads `x` and they are alike in every round.

    They can leave the loop as a stacked output, which spares copying all earlier pieces in each round.
    """
    pieces: list[Value] = []
    while y is not x:
        node = y.made_by("Concat")
        if (
            not node
            or node.attributes["axis"] not in (0, -y.rank)
            or uses[id(y)] > 1
            or y.scope is not x.scope
        ):
            return []
        y, pieces = node.inputs[0], [*node.inputs[1:], *pieces]
    return pieces if uses[id(x)] == 1 and all(lifted(n) is not None for z in pieces for n in z.shape) else []
