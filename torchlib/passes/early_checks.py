"""Hanging the checks that need only the inputs' sizes on an input, so that they fail first."""

import math

from torchlib.graph.context import builder
from torchlib.graph.control import after_checks
from torchlib.graph.value import Scope, Value, count_uses


def check_at_an_input() -> None:
    """That costs a copy of the input, so the smallest in the example is taken."""
    root = builder().root
    if not root.checks:
        return
    early = _known_from_sizes(root)
    uses, late = count_uses(root), [node for node in root.nodes if id(node.outputs[0]) not in early]
    read = {id(x) for node in late if node.is_needed(uses) for x in node.inputs} - early
    inputs = [x for x in root.inputs if id(x) in read and x.weight is None]
    if not inputs or not (checks := [check for check in root.checks if id(check) in early]):
        return
    x = min(inputs, key=_example_size)
    root.nodes = [node for node in root.nodes if id(node.outputs[0]) in early]
    shared, root.shared = (
        root.shared,
        {},
    )  # a later Cast of `x` is about to read `checked`, so it cannot serve
    checked, root.shared = after_checks(x, checks), shared
    for node in late:
        node.inputs = [checked if y is x else y for y in node.inputs]
    root.nodes += late


def _known_from_sizes(root: Scope) -> set[int]:
    """The ids of the values that follow from the inputs' sizes alone."""
    early = {id(x) for x in root.inputs if x.formula is not None}
    for node in root.nodes:
        reads_shape = node.op_type == "Shape" and node.inputs[0].node is None  # type: ignore[union-attr]
        if reads_shape or not (
            node.bodies or any(x is not None and x.const is None and id(x) not in early for x in node.inputs)
        ):
            early.update(map(id, node.outputs))
    return early


def _example_size(x: Value) -> int:
    """An empty example, such as a cache at its start, says nothing of the size that it will have."""
    return math.prod(size or 2**20 for size in x.hints or ())
