"""Merging all that the two arms of a branch have left: their results, Python objects and written tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from torchlib.capture.flow import merging, tracing
from torchlib.capture.flow.heap import Blank, Contents, Heap, Unmergeable
from torchlib.capture.flow.merging import End, Merger
from torchlib.capture.flow.tracing import Exit
from torchlib.capture.recording import Step
from torchlib.capture.tracer import writes
from torchlib.capture.tracer.numbers import SYMBOLIC, Bool, Depends, Number, active
from torchlib.capture.tracer.regions import Region
from torchlib.graph import scopes, subgraphs
from torchlib.graph.context import builder
from torchlib.graph.tensors import at_boundary, from_pair


class Stateful(Unmergeable):
    """An arm changes a setting of a module for good, as when a window shrinks to fit a small picture."""


class Arm(NamedTuple):
    region: Region
    exit: Exit
    changes: dict[int, Contents]

    def has_returned(self) -> bool:
        flag = self.exit.returns
        with builder().within(self.region.scope):
            return bool(scopes.outcome_of(flag.node.value) if type(flag) is Bool else flag)


def merge_arms(condition: Any, heap: Heap, arms: Sequence[Arm], blocks: Sequence[Any]) -> Exit:
    """Give the heap its merged contents. `blocks` are the model's functions that the arms have run."""
    site, have_returned = arms[0].region.site, [arm.has_returned() for arm in arms]
    own = tracing.dead_cells(site.variables, blocks)
    dead = tracing.dead_cells(site.dead, blocks) | (own if all(have_returned) else set())
    changed = [key for key in arms[0].changes | arms[1].changes if not heap.is_garbage(key, dead)]
    if condition.node.depends < Depends.VALUES:
        _require_same_settings(heap, [arm.changes for arm in arms])

    def side(at: int, key: int) -> Contents:
        is_unread = have_returned[at] and key in own
        return {None: Blank.UNSET} if is_unread else arms[at].changes.get(key, heap.before(key))

    pairs: dict[Any, tuple[Any, Any]] = {}
    results: dict[Any, Any] = {}

    def leaf(a: Any, b: Any) -> Any:
        """The first walk collects the pairs, and the second puts their results in place."""
        known = b if isinstance(a, Blank) else a
        if (a is Blank.UNSET or b is Blank.UNSET) and _is_outer(known):
            return known
        pairs[id(a), id(b)] = a, b
        return results.get((id(a), id(b)), known)

    def walk() -> tuple[Exit, dict[int, Contents]]:
        merger = Merger(heap, changed, leaf)
        contents = lambda key: merger.contents(
            heap.saved[key][0], side(0, key), side(1, key), heap.names[key]
        )
        return merger.merge(arms[0].exit, arms[1].exit, "the result"), {key: contents(key) for key in changed}

    walk()
    results.update(zip(pairs, _join(condition, [arm.region for arm in arms], [*pairs.values()])))
    exit, changes = walk()
    heap.apply(changes)
    return exit


def _require_same_settings(heap: Heap, arms: Sequence[dict[int, Contents]]) -> None:
    """An attribute that the call itself has set before is no setting."""
    for key, after in (entry for changes in arms for entry in changes.items() if entry[0] in heap.of_modules):
        attributes, before = heap.saved[key]
        for name in (name for name, x in before.items() if type(x) is int and after.get(name) is not x):
            if not any(
                change.container is attributes and change.key == name for change in active().changes()
            ):
                raise Stateful(f"it decides the attribute {name}, which stays for later calls")


def _is_outer(x: Any) -> bool:
    """Whether a tensor or a number was there before the branch."""
    if isinstance(x, torch.Tensor):
        return scopes.is_visible(active().cell_of(x).scope)
    return not isinstance(x, SYMBOLIC)


def _join(condition: Any, regions: Sequence[Region], pairs: Sequence[tuple[Any, Any]]) -> list[Any]:
    """One tensor or number for each pair. The tensors that an arm has written to are written here too."""
    tracer, number = active(), condition.node
    cells = [*{**regions[0].written, **regions[1].written}]
    sides: list[list[Any]] = []
    for at, region in enumerate(regions):
        with region.entered():
            sides.append([x if isinstance(x := pair[at], Blank) else merging.end_of(x) for pair in pairs])
            sides[at] += [End(at_boundary(cell.read()), cell.depends, None, None) for cell in cells]
    for region, own, other in zip(regions, sides, reversed(sides)):
        with region.entered():
            own[:] = [merging.filler(x, like) if isinstance(x, Blank) else x for x, like in zip(own, other)]
    step = Step(_run_one, (), {}, tracer.locate(torch.cond))
    outer, builder().origin = builder().origin, step.origin
    values = subgraphs.join(
        number.value, [r.scope for r in regions], [(a.value, b.value) for a, b in zip(*sides)]
    )
    builder().origin = outer

    def result(value: Any, pair: tuple[Any, Any], *ends: End) -> Any:
        kind: Any = next(filter(None, map(merging.kind_of, pair)))
        if issubclass(kind.python, torch.Tensor):
            taken = lambda: (
                ends[ends[0].example.shape != ends[1].example.shape and not number.hint].example.shape
            )
            example = merging.shape_in_example(value, kind, taken)
        else:
            example = None if number.known_hint is None else ends[not number.known_hint].example
        tracer.identity_tests.has_flags |= kind.python is bool
        return merging.as_python(value, kind, example, _depends(number, ends), regions[0].site, ends)

    step.result = [*map(result, values, pairs, *sides)]
    for cell, value, *ends in [*zip([None] * len(pairs) + cells, values, *sides)][len(pairs) :]:
        writes.replace(
            tracer, cell, from_pair(value) if cell.example.dtype.is_complex else value, _depends(number, ends)
        )
    step.args = (
        condition,
        *(r.block((), [end.replayed for end in side[: len(pairs)]]) for r, side in zip(regions, sides)),
    )
    tracer.record(step)
    return step.result


def _depends(condition: Number, ends: Sequence[End]) -> int:
    return max(condition.depends, *(end.depends for end in ends))


def _run_one(chosen: bool, then: Any, otherwise: Any) -> Any:
    return (then if chosen else otherwise)()
