"""An If or a Loop from subgraphs that are already traced, and whose outputs are only chosen afterwards."""

import collections
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from torchlib.graph import sizes
from torchlib.graph.algebra import Formula, Positive, Symbol
from torchlib.graph.context import builder, op
from torchlib.graph.control import close_scope, require_zero
from torchlib.graph.inference import Type
from torchlib.graph.tensors import as_size, const, known, reshape, size_max
from torchlib.graph.value import Node, Scope, Value, count_uses, same_size

_NEVER_FAIL = {
    *("Add", "Sub", "Mul", "Neg", "Abs", "Cast", "Where", "And", "Or", "Xor", "Not", "Floor", "Ceil", "Sqrt"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Min", "Max"),
}
_MOST_LIFTED = 24
"""How deep an expression on numbers may be, and still be computed whichever arm is taken."""
_NUMBERS = (torch.int64, torch.float64, torch.bool)
_CHECKS = "a check inside a branch or a loop"


class _Prunable(Node):
    """An If or a Loop whose checks have an output of their own, so that any other can be left out."""


def is_visible(scope: Scope) -> bool:
    """Whether its values can be used in the current scope."""
    current: Scope | None = builder().scope
    while current and current is not scope:
        current = current.parent
    return current is not None


def suppose(condition: Value, outcome: bool) -> None:
    """Rely on the outcome of a condition, in the current scope."""
    scope = builder().scope
    scope.facts, scope.shared["outcome", id(condition)] = (
        sizes.assuming(scope.facts, condition, outcome),
        (outcome, condition),
    )
    if negated := condition.made_by("Not"):
        suppose(negated.inputs[0], not outcome)
    elif junction := condition.made_by("And" if outcome else "Or"):
        for part in junction.inputs:
            suppose(part, outcome)


def outcome_of(condition: Value, depth: int = 6) -> bool | None:
    """None unless it is sure in the current scope."""
    if condition.const is not None:
        return bool(condition.const)
    if found := builder().scope.find(("outcome", id(condition))):
        return found[0]
    if depth and (negated := condition.made_by("Not")):
        return None if (inner := outcome_of(negated.inputs[0], depth - 1)) is None else not inner
    if depth and (junction := condition.made_by("And") or condition.made_by("Or")):
        decisive, parts = junction.op_type == "Or", {outcome_of(part, depth - 1) for part in junction.inputs}
        return decisive if decisive in parts else None if None in parts else not decisive
    return next(
        (outcome for outcome in (True, False) if sizes.follows(sizes.facts(), condition, outcome)), None
    )


def lifted(x: Any, depth: int = _MOST_LIFTED) -> Any:
    """A number of an inner scope, computed in the current one. None if that might fail, or needs a tensor."""
    if not isinstance(x, Value) or is_visible(x.scope):
        return x
    if x.formula is not None and (size := _computed(x.formula)) is not None:
        return size
    node = x.node
    if not (node and depth and not node.domain and all(y is not None and y.dims == () for y in node.inputs)):
        return None
    divides = node.op_type in ("Div", "Mod") and (x.dtype.is_floating_point or node.inputs[1].const)  # type: ignore[union-attr]
    if node.op_type not in _NEVER_FAIL and not divides:
        return None
    key = "lifted", id(x)
    if builder().scope.find(key) is None:
        inputs = [lifted(y, depth - 1) for y in node.inputs]
        inputs = [const(y) if isinstance(y, int) else y for y in inputs]
        is_whole = all(y is not None for y in inputs)
        builder().scope.shared[key] = (
            builder().add(node.op_type, inputs, node.attributes) if is_whole else None,
            x,
        )
    return builder().scope.find(key)[0]


def _computed(formula: Formula) -> Any:
    if (found := sizes.find_size(formula)) is not None:
        return found
    atoms = {}
    for atom in formula.atoms:
        atoms[atom] = sizes.find_size(Formula.of(atom))
        if atoms[atom] is None:
            if isinstance(atom, Symbol) or (operand := _computed(atom.operands[0])) is None:
                return None
            if not isinstance(atom, Positive) and not atom.operands[1].constant:
                return None
            atoms[atom] = (
                size_max(operand, 0) if isinstance(atom, Positive) else operand // atom.operands[1].constant
            )
    return as_size(sum(math.prod(map(atoms.__getitem__, term), start=factor) for term, factor in formula.key))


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


def _merged_number(condition: Value, arms: Sequence[Scope], *pair: Any) -> Any:
    """The number that is the first of `pair` in the first arm and the second in the other, without an If."""
    outside, formulas = [*map(lifted, pair)], [*map(sizes.formula_of, pair)]
    for candidate, other in zip(outside, reversed(arms)):  # `n if n != 1 else 1` is `n`
        if candidate is not None and None not in formulas and other.facts.is_zero(formulas[0] - formulas[1]):  # type: ignore[operator]
            return candidate
    if any(x is None for x in outside):
        return None
    return _select(condition, *(x if isinstance(x, Value) else const(x) for x in outside))


def _hoist_common_start(arms: Sequence[Scope]) -> dict[tuple[int, int], Value]:
    """Copy into the current scope the nodes with which both arms begin. The copies go by the ids of a pair."""
    copies: dict[tuple[int, int], Value] = {}
    for a, b in zip(*(arm.nodes for arm in arms)):
        is_alike = (a.op_type, a.domain, len(a.inputs), len(a.outputs)) == (
            b.op_type,
            b.domain,
            len(b.inputs),
            len(b.outputs),
        )
        has_body = any(isinstance(x, Scope) for x in a.attributes.values())
        if not is_alike or a.name or has_body or repr(a.attributes) != repr(b.attributes):
            break
        pairs = [*zip(a.inputs, b.inputs)]
        if any(x is not y and (id(x), id(y)) not in copies for x, y in pairs):
            break
        agreed = lambda x, y: (
            x.dims and y.dims and tuple(m if same_size(m, n) else None for m, n in zip(x.dims, y.dims))
        )
        types = [Type(x.dtype, agreed(x, y), x.is_sequence) for x, y in zip(a.outputs, b.outputs)]
        node = Node(
            a.op_type, [copies.get((id(x), id(y)), x) for x, y in pairs], a.attributes, domain=a.domain
        )
        copies.update(zip(zip(map(id, a.outputs), map(id, b.outputs)), builder().append(node, types)))
        node.origin = a.origin
    return copies


def _close(scope: Scope, outputs: Sequence[Value]) -> None:
    with builder().within(scope):
        close_scope(outputs)


def join(condition: Value, arms: Sequence[Scope], pairs: Sequence[tuple[Value, Value]]) -> list[Value]:
    """For each pair, the value of the arm that the condition chooses. An If is made only for what needs one."""
    shapes = [(a.shape, b.shape) for a, b in pairs]
    common, results, open_pairs = _hoist_common_start(arms), list[Any](), list[int]()
    for at, (a, b) in enumerate(pairs):
        is_number = a.dims == () and a.dtype in _NUMBERS
        result = a if a is b else _merged_number(condition, arms, a, b) if is_number else None
        results.append(
            const(result)
            if isinstance(result, int)
            else common.get((id(a), id(b)))
            if result is None
            else result
        )
        open_pairs += [at] * (results[-1] is None)
    has_checks = any(arm.checks for arm in arms)
    dims = [[*map(functools.partial(_merged_size, condition, arms), *shapes[at])] for at in open_pairs]
    if open_pairs or has_checks:
        for side, arm in enumerate(arms):
            _close(arm, [*[const(0)] * has_checks, *(pairs[at][side] for at in open_pairs)])
        types = [Type(torch.int64, ())] * has_checks
        types += [Type(pairs[at][0].dtype, tuple(shape)) for at, shape in zip(open_pairs, dims)]
        outputs = builder().append(
            _Prunable("If", [condition], dict(zip(("then_branch", "else_branch"), arms))), types
        )
        if has_checks:
            require_zero(outputs[0], _CHECKS)
        measured: dict[Any, Any] = {}  # sizes that are equal in each arm are one size afterwards
        for at, y in zip(open_pairs, outputs[has_checks:]):
            keys = [tuple(map(sizes.formula_of, pair)) for pair in zip(*shapes[at])]
            y.dims = tuple(
                y.size(axis)
                if y.dims[axis] is not None or None in key
                else measured.get(key) or measured.setdefault(key, y.size(axis))  # type: ignore[index]
                for axis, key in enumerate(keys)
            )
            results[at] = y
    return results


def _merged_size(condition: Value, arms: Sequence[Scope], a: Any, b: Any) -> Any:
    return a if same_size(a, b) else as_size(_merged_number(condition, arms, a, b))


def repeat(
    body: Scope, count: Any, go: Value, initial: Sequence[Value], results: Sequence[Value], again: Value
) -> list[Value]:
    """The last values of a Loop. `body` takes the round's number, a condition, and what `initial` starts.

    `count` may be None, and `again` tells whether there is a further round.
    """
    carried, finals = body.inputs[2:], list[Any]([None] * len(initial))
    body.outputs = [again, *results, *body.checks]
    uses = count_uses(body)
    pieces = {at: found for at, pair in enumerate(zip(carried, results)) if (found := _appended(*pair, uses))}
    rounds = None if count is None or not (known(go) and known(again)) else size_max(count, 0)
    for at, (x, y) in enumerate(zip(carried, results)) if rounds is not None else ():
        if (
            x.formula is not None
            and y.formula is not None
            and (step := _computed(y.formula - x.formula)) is not None
        ):
            finals[at] = initial[at] + step * rounds  # a counter
    kept = [at for at in range(len(initial)) if at not in pieces]
    outside = lambda x: tuple(n if not isinstance(n, Value) or is_visible(n.scope) else None for n in x.shape)
    types = [Type(carried[at].dtype, outside(carried[at])) for at in kept]
    shapes = {at: [*map(lifted, found[0].shape)] for at, found in pieces.items()}
    with builder().within(body):
        stacked = [op.Concat(*found, axis=0) if found[1:] else found[0] for found in pieces.values()]
    types += [
        Type(y.dtype, (None, *(n if isinstance(n, int) else None for n in y.dims or ()))) for y in stacked
    ]
    body.inputs, inputs = [*body.inputs[:2], *(carried[at] for at in kept)], [initial[at] for at in kept]
    has_checks = bool(body.checks)
    if has_checks:  # they go on a number of their own, which is carried first
        body.inputs.insert(2, Value(torch.int64, (), body))
        inputs, types = [const(0), *inputs], [Type(torch.int64, ()), *types]
    _close(body, [*body.inputs[2:3] * has_checks, *(results[at] for at in kept), *stacked])
    body.outputs.insert(0, body.inputs[1] if known(again) else again)
    if not types:
        return []
    limit = None if count is None else count if isinstance(count, Value) else const(count)
    outputs = [*builder().append(_Prunable("Loop", [limit, go, *inputs], {"body": body}), types)]
    if has_checks:
        require_zero(outputs.pop(0), _CHECKS)
    for at, y in zip([*kept, *pieces], outputs):
        if at in pieces:
            rows = (y.size(0) if rounds is None else rounds) * sum(lifted(x.size(0)) for x in pieces[at])
            y = reshape(y, [rows, *shapes[at][1:]])
            y = y if known(initial[at].size(0) == 0) else op.Concat(initial[at], y, axis=0)
        finals[at] = y if finals[at] is None else finals[at]
    return finals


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


def prune(
    scope: Scope, outputs: Sequence[Value], needed: set[int] | None = None, edits: bool = True
) -> set[int]:
    """Take from these Ifs and Loops the outputs that nothing needs. Gives the ids of the needed values."""
    needed = set() if needed is None else needed

    def need(values: Sequence[Any]) -> None:
        for x in filter(functools.partial(operator.is_not, None), values):
            needed.update(
                map(id, [x, *getattr(x, "parts", ()), *(x.dims or ())])
            )  # later steps may read sizes

    need([*outputs, *scope.checks])
    for node in reversed(scope.nodes):
        kept = [at for at, y in enumerate(node.outputs) if id(y) in needed]
        if not kept:
            continue
        bodies = [x for x in node.attributes.values() if isinstance(x, Scope)]
        if type(node) is not _Prunable:
            for body in bodies:
                prune(body, body.outputs, needed, edits)
            need(node.inputs)
            continue
        is_loop, inputs = node.op_type == "Loop", node.inputs
        chosen = lambda body: [*body.outputs[:is_loop], *(body.outputs[is_loop + at] for at in kept)]  # noqa: B023
        while is_loop:  # what a needed value is computed from in the next round is needed too
            inside = prune(bodies[0], chosen(bodies[0]), set(), False)
            if not (more := {at for at, x in enumerate(bodies[0].inputs[2:]) if id(x) in inside} - {*kept}):
                places = [0, 1, *(2 + at for at in kept if 2 + at < len(inputs))]
                inputs = [inputs[at] for at in places]
                break
            kept = sorted({*kept, *more})
        for body in bodies:
            prune(body, chosen(body), needed, edits)
            if edits:
                body.outputs, body.inputs = (
                    chosen(body),
                    [body.inputs[at] for at in places] if is_loop else [],
                )
        if edits:
            node.inputs, node.outputs = inputs, [node.outputs[at] for at in kept]
        need(inputs)
    return needed
