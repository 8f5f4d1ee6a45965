"""Values that stand for sizes. Each has a formula, and equal formulas are one value."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchlib.graph.algebra import Facts, Formula, exact_quotient, floor_divide, symbol
from torchlib.graph.context import builder
from torchlib.graph.value import Value

UNSPELLED = "a value"
_COMPARISONS = {"Equal": "==", "Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}
_OPPOSITES = {"==": "!=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_INFIX = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "Pow": "**", "And": "and", "Or": "or"}


def facts() -> Facts:
    return builder().scope.facts


def formula_of(size: Any) -> Formula | None:
    """Of a Python int, a constant or a size. Other values have none."""
    if not isinstance(size, Value):
        return None if size is None else Formula.of(size)
    if size.const is None:
        return size.formula
    return Formula.of(int(size.const)) if size.dtype == torch.int64 and not size.const.ndim else None


def find_size(formula: Formula) -> Any:
    """The Python int or the earlier value that it equals, or None."""
    number = formula.constant
    return builder().scope.find(formula) if number is None else number


def define_size(value: Value, formula: Formula) -> Value:
    value.formula = formula
    value.is_size = value.is_size or facts().is_negative(formula) is False
    value.scope.shared[formula] = value
    return value


def name_size(value: Value, label: str | None = None) -> Value:
    """Make a symbol of a 0-d int64 value of which nothing is known, but for its being a size."""
    serial = next(builder().symbols)
    return define_size(value, symbol(serial, label or f"size{serial}", 0 if value.is_size else -math.inf))


def _truncated(a: Formula, b: Formula) -> Formula | None:
    is_floor = facts().is_negative(a) is False and facts().is_negative(b) is False
    return floor_divide(a, b) if is_floor else exact_quotient(a, b)


_ARITHMETIC: dict[str, Callable[..., Formula | None]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Div": _truncated,
    "Mod": lambda a, b: a - b * floor_divide(a, b),
    "Abs": lambda a: facts().maximum(a, -a),
    "Max": lambda a, b=None, *more: None if b is None or more else facts().maximum(a, b),
    "Min": lambda a, b=None, *more: None if b is None or more else facts().minimum(a, b),
}
ON_SIZES = {*_ARITHMETIC, *_COMPARISONS, "Where"}


def _excess(op_type: str, a: Formula, b: Formula) -> Formula:
    """What is negative exactly when an inequality fails."""
    return (a - b if op_type.startswith("Greater") else b - a) - int(not op_type.endswith("OrEqual"))


def evaluate(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> Formula | bool | None:
    """What a node on sizes gives: a formula, or the outcome of a comparison that can be proved."""
    if op_type == "Where":
        return _extreme(*inputs)
    if attributes.get("fmod") or any(x.formula is None and x.const is None for x in inputs):
        return None
    operands: list[Any] = [*map(formula_of, inputs)]
    if None in operands:
        return None
    if op_type in _ARITHMETIC:
        formula = _ARITHMETIC[op_type](*operands)
        return formula if formula is not None and formula.is_manageable else None
    if op_type == "Equal":
        return facts().is_zero(operands[0] - operands[1])
    fails = facts().is_negative(_excess(op_type, *operands))
    return None if fails is None else not fails


def _extreme(condition: Value, a: Value, b: Value) -> Formula | None:
    """Where(a < b, a, b) is min(a, b), and Where(b < a, a, b) is max(a, b)."""
    less, chosen = condition.made_by("Less"), [formula_of(a), formula_of(b)]
    compared = [*map(formula_of, less.inputs)] if less and None not in chosen else None
    if compared not in (chosen, chosen[::-1]):
        return None
    formula = _ARITHMETIC["Min" if compared == chosen else "Max"](*chosen)
    return formula if formula is not None and formula.is_manageable else None


def relation(condition: Value, outcome: bool = True) -> tuple[str, Formula] | None:
    """A comparison of sizes with this outcome as `formula == 0`, `formula != 0` or `formula >= 0`."""
    if negated := condition.made_by("Not"):
        return relation(negated.inputs[0], not outcome)
    node = condition.node
    operands: list[Any] = [*map(formula_of, node.inputs)] if node and node.op_type in _COMPARISONS else [None]
    if node is None or None in operands:
        return None
    if node.op_type == "Equal":
        return "==" if outcome else "!=", operands[0] - operands[1]
    excess = _excess(node.op_type, *operands)
    return ">=", excess if outcome else -excess - 1


def assuming(known: Facts, condition: Value, outcome: bool = True) -> Facts:
    """`known`, and that a condition has this outcome."""
    if negated := condition.made_by("Not"):
        return assuming(known, negated.inputs[0], not outcome)
    if junction := condition.made_by("And" if outcome else "Or"):
        return assuming(assuming(known, junction.inputs[0], outcome), junction.inputs[1], outcome)
    if (found := relation(condition, outcome)) is None:
        return known
    learn = {"==": known.with_zero, "!=": known.with_not_zero, ">=": known.with_not_negative}
    return learn[found[0]](found[1])


def follows(known: Facts, condition: Value, outcome: bool = True) -> bool:
    kind, formula = relation(condition, outcome) or (None, Formula({}))
    if kind == ">=":
        return known.is_negative(formula) is False
    return kind is not None and known.is_zero(formula) is (kind == "==")


def broadcast_size(a: Value, b: Value) -> Value | None:
    """Two sizes broadcast to `a`, unless `a` is 1 while `b` is not. So `n` and `min(n, 512)` give `n`."""
    if a.formula is None or b.formula is None:
        return None
    for size, formula, other in ((a, a.formula, b.formula), (b, b.formula, a.formula)):
        if facts().is_zero(formula - other) or facts().is_zero(other - 1):
            return size
        ways = facts().solutions(formula, [1])
        if ways is not None and all(
            facts().substitute(other, {atom: Formula.of(n)}).constant == 1 for atom, n in ways
        ):
            return size
    return None


def spell(value: Any, depth: int = 8) -> str:
    """A size, a number or a condition as Python, for messages."""
    if not isinstance(value, Value):
        return str(value)
    if value.const is not None and value.const.size == 1:
        return str(value.const.item())
    if value.formula is not None:
        return str(value.formula)
    node = value.node
    if node is None or not depth or any(x is None or x.dims != () for x in node.inputs):
        return UNSPELLED
    if node.op_type == "Not" and (inner := node.inputs[0].node) and inner.op_type in _COMPARISONS:  # type: ignore[union-attr]
        return f" {_OPPOSITES[_COMPARISONS[inner.op_type]]} ".join(spell(x, depth - 1) for x in inner.inputs)
    operands = [spell(x, depth - 1) for x in node.inputs]
    if node.op_type in _COMPARISONS:
        return f" {_COMPARISONS[node.op_type]} ".join(operands)
    if node.op_type in _INFIX:
        return f" {_INFIX[node.op_type]} ".join(f"({text})" if " " in text else text for text in operands)
    return operands[0] if node.op_type == "Cast" else f"{node.op_type.lower()}({', '.join(operands)})"


def settled(size: Any) -> Any:
    """A Python int in place of a size that is known to have only one value."""
    if not isinstance(size, Value) or size.formula is None:
        return size
    number = facts().reduce(size.formula).constant
    return size if number is None else number
