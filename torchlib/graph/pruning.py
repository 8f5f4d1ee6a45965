"""Taking from an If or a Loop the outputs that nothing needs."""

from collections.abc import Iterable, Sequence
from typing import Any

from torchlib.graph.value import Node, Scope, Value


class Prunable(Node):
    """An If or a Loop whose checks have an output of their own, so that any other can be left out."""


def prune(
    scope: Scope, outputs: Sequence[Value], needed: set[int] | None = None, edits: bool = True
) -> set[int]:
    """Gives the ids of the values that `outputs` and the checks need."""
    needed = set() if needed is None else needed
    _add(needed, [*outputs, *scope.checks])
    for node in reversed(scope.nodes):
        if not (kept := [at for at, y in enumerate(node.outputs) if id(y) in needed]):
            continue
        if type(node) is not Prunable:
            for body in node.bodies:
                prune(body, body.outputs, needed, edits)
            _add(needed, node.inputs)
            continue
        is_loop = node.op_type == "Loop"
        kept = _with_feedback(node.bodies[0], kept) if is_loop else kept
        places = [0, 1, *(2 + at for at in kept if 2 + at < len(node.inputs))] if is_loop else [0]
        _add(needed, inputs := [node.inputs[at] for at in places])
        for body in node.bodies:
            prune(body, chosen := _outputs(body, kept, is_loop), needed, edits)
            if edits:
                body.outputs, body.inputs = chosen, [body.inputs[at] for at in places if is_loop]
        if edits:
            node.inputs, node.outputs = inputs, [node.outputs[at] for at in kept]
    return needed


def _add(needed: set[int], values: Iterable[Any]) -> None:
    """With their sizes, which a later pass may read."""
    for x in values:
        needed.update(map(id, () if x is None else [x, *getattr(x, "parts", ()), *(x.dims or ())]))


def _outputs(body: Scope, kept: Sequence[int], is_loop: bool) -> list[Value]:
    return [*body.outputs[:is_loop], *(body.outputs[is_loop + at] for at in kept)]


def _with_feedback(body: Scope, kept: list[int]) -> list[int]:
    """What a needed value is computed from in the next round is needed too."""
    inside = prune(body, _outputs(body, kept, True), edits=False)
    more = sorted({*kept, *(at for at, x in enumerate(body.inputs[2:]) if id(x) in inside)})
    return kept if more == kept else _with_feedback(body, more)
