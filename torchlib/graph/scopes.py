"""What holds in the current scope, and which numbers of an inner one can be computed in it."""

import math
from typing import Any

from torchlib.graph import sizes
from torchlib.graph.algebra import Formula, Positive, Symbol
from torchlib.graph.context import builder
from torchlib.graph.tensors import as_size, const, size_max
from torchlib.graph.value import Scope, Value

_NEVER_FAIL = {
    *("Add", "Sub", "Mul", "Neg", "Abs", "Cast", "Where", "And", "Or", "Xor", "Not", "Floor", "Ceil", "Sqrt"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Min", "Max"),
}
_MOST_LIFTED = 24
"""How deep an expression on numbers may be, and still be computed whichever arm is taken."""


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
    if x.formula is not None and (size := computed(x.formula)) is not None:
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
            builder().add(node.op_type, inputs, node.attributes, node.care) if is_whole else None,
            x,
        )
    return builder().scope.find(key)[0]


def computed(formula: Formula) -> Any:
    """A value for it in the current scope. None if it has a symbol of an inner one."""
    if (found := sizes.find_size(formula)) is not None:
        return found
    atoms = {}
    for atom in formula.atoms:
        atoms[atom] = sizes.find_size(Formula.of(atom))
        if atoms[atom] is None:
            if isinstance(atom, Symbol) or (operand := computed(atom.operands[0])) is None:
                return None
            if not isinstance(atom, Positive) and not atom.operands[1].constant:
                return None
            atoms[atom] = (
                size_max(operand, 0) if isinstance(atom, Positive) else operand // atom.operands[1].constant
            )
    return as_size(sum(math.prod(map(atoms.__getitem__, term), start=factor) for term, factor in formula.key))
