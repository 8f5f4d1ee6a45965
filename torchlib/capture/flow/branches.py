"""`if` on a dynamic size or value. Both arms are traced, and what they leave is merged.

Of these ways the first that works is taken:

1. An arm raises: a run-time check, and the other arm alone.
2. The arms are merged.
3. What follows in the block is traced in each arm, and they are merged after it.
4. A list whose length differs becomes one of dynamic length, and they are merged.
5. A condition on sizes becomes a run-time check, and one on values is refused.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from torchlib._torch import untraced
from torchlib.capture.flow import merging, tracing
from torchlib.capture.flow.heap import Blank, Contents, Heap, Unmergeable
from torchlib.capture.flow.lists import let_grow
from torchlib.capture.flow.merging import End, Grows, Merger, Mismatch
from torchlib.capture.flow.tracing import FALLS_THROUGH, Body, Exit, Failure, nothing
from torchlib.capture.recording import Step
from torchlib.capture.rewriting.sites import Site
from torchlib.capture.tracer import writes
from torchlib.capture.tracer.numbers import ACTIVE, SYMBOLIC, Bool, Depends, Number, active, node_of
from torchlib.capture.tracer.questions import BRANCH
from torchlib.capture.tracer.regions import Region
from torchlib.capture.tracer.rows import Rows
from torchlib.graph import scopes, subgraphs
from torchlib.graph.context import builder
from torchlib.graph.tensors import at_boundary, from_pair

_MOST_REPEATS = 4
"""How many branches, one inside the other, may each trace what follows them twice."""


class _Stateful(Unmergeable):
    """An arm changes a setting of a module for good, as when a window shrinks to fit a small picture."""


def truth(x: Any) -> Any:
    """As `bool`, but symbolic where the inputs decide it."""
    if x is True or x is False or (tracer := ACTIVE.get()) is None:
        return bool(x)
    if isinstance(x, torch.Tensor):
        x = (x if x.dtype == torch.bool else x != 0).item()
    x = x.length if isinstance(x, Rows) else x
    if not isinstance(x, SYMBOLIC) or type(x := x if type(x) is Bool else x != 0) is bool:
        return bool(x)
    return x if (outcome := tracer.questions.decided(x.node)) is None else outcome


def branch(
    condition: Any, then: Body, otherwise: Body, rest: Body, site: Site, blocks: Sequence[Any] = ()
) -> Any:
    """`blocks` are the model's functions that the arms call, if the arms are not the model's own."""
    if type(condition) is Bool:
        return _Branch(condition, then, otherwise, rest, site, blocks or (then, otherwise)).take()
    exit = (then if condition else otherwise)()
    return rest() if exit is None else sequence(exit, rest, site)


def sequence(exit: Exit | None, rest: Body, site: Site) -> Any:
    """The rest of a block, unless a statement has left it."""
    if exit is None or (skips := truth(exit.skips)) is False:
        return rest()
    if skips is True or rest is nothing:
        return exit
    return branch(
        skips, lambda: exit, rest, nothing, dataclasses.replace(site, dead=site.dead_after_block), [rest]
    )


def choose(condition: Any, then: Body, otherwise: Body, site: Site) -> Any:
    if type(condition) is not Bool:
        return then() if condition else otherwise()
    arms = (lambda: Exit(value=then()), lambda: Exit(value=otherwise()))
    return _Branch(condition, *arms, nothing, site, (then, otherwise)).merged().value


def merged_arms(condition: Any, then: Body, otherwise: Body, site: Site, blocks: Sequence[Any]) -> Any:
    """As `choose`, but with no way out: it raises `Unmergeable`."""
    arms = (lambda: Exit(value=then()), lambda: Exit(value=otherwise()))
    return _Branch(condition, *arms, nothing, site, blocks).both().value


@dataclasses.dataclass
class _Branch:
    condition: Any
    then: Body
    otherwise: Body
    rest: Body
    site: Site
    blocks: Sequence[Any]

    def take(self) -> Any:
        """The statement, and the rest of its block."""
        return sequence(self.merged(), self.rest, self.site)

    def merged(self) -> Any:
        """How the statement is left. If that takes in the rest of the block, `rest` is then empty."""
        tracer, number = active(), self.condition.node
        against = tracing.reasons_against(self.site, tracer)
        if number.depends < tracer.rewriting.least_kept:
            return self._one_arm(tracer.questions.test(number))
        may_repeat = self.rest is not nothing and (self.site.exits or tracer.repeats < _MOST_REPEATS)
        reason: Exception = Unmergeable(against[-1] if against else "")
        try:
            if not against and not (self.site.exits and may_repeat):
                try:
                    return self.both()
                except Mismatch as error:
                    reason = error
            if may_repeat and len(against) < 2:
                try:
                    return self._both_with_rest()
                except Unmergeable as error:
                    if isinstance(error, Failure) and self._only_raises(error):
                        raise
                    reason = error if isinstance(error, Grows) or not str(reason) else reason
            if isinstance(reason, Grows) and not against:
                return self._with_growing_lists(reason)
        except Unmergeable as error:
            reason = error
        return self._one_arm(self._assumed(reason))

    def _heap(self, *more: Body) -> Heap:
        return Heap([*self.blocks, self.then, self.otherwise, *more])

    def _one_arm(self, outcome: bool) -> Any:
        return (self.then if outcome else self.otherwise)()

    def _only_raises(self, failure: Failure) -> bool:
        """Whether eager PyTorch fails too in that arm, which the example is then not meant to take."""
        number = self.condition.node
        is_example = number.known_hint is failure.region.outcome and not active().is_off_example()
        return (
            not failure.blockers
            and not self.site.is_in_try
            and not is_example
            and failure.error is not active().bug
        )

    def _assumed(self, reason: Exception) -> bool:
        """The outcome to which the model is held."""
        tracer, number = active(), self.condition.node
        if isinstance(reason, _Stateful):
            return tracer.questions.test(number, reason=str(reason))
        if isinstance(reason, Failure):
            outcome = not reason.region.outcome
            if self._only_raises(reason):
                tracer.questions.hold(number, outcome, "the model fails otherwise", str(reason))
                return outcome
            if number.depends == Depends.VALUES and reason.blockers:
                raise reason.report()
        return tracer.questions.test(number, reason=f"{BRANCH}, and {reason}", cannot_keep=str(reason))

    def _both_with_rest(self) -> Any:
        tracer, rest, site = active(), self.rest, self.site
        arms = lambda: sequence(self.then(), rest, site), lambda: sequence(self.otherwise(), rest, site)
        longer = dataclasses.replace(site, dead=site.dead_after_block)
        tracer.repeats += not site.exits
        try:
            exit = _Branch(self.condition, *arms, nothing, longer, [*self.blocks, rest]).both()
        finally:
            tracer.repeats -= not site.exits
        self.rest = nothing
        return exit

    def _with_growing_lists(self, growth: Grows) -> Any:
        heap = self._heap(self.rest)
        try:
            while True:
                let_grow(self._heap(self.rest), growth, self.site)
                try:
                    return self.both()
                except Grows as error:
                    growth = error
        except Unmergeable:
            heap.undo()
            raise

    def both(self) -> Exit:
        tracer, number, site = active(), self.condition.node, self.site
        heap, regions, ends = self._heap(), [], []
        for outcome, body in ((True, self.then), (False, self.otherwise)):
            region = Region(tracer, site, number, outcome)
            exit, changes = tracing.run(region, heap, body)
            regions.append(region)
            ends.append((exit or FALLS_THROUGH, changes))
        with untraced():
            return self._merge(heap, regions, ends)

    def _merge(
        self, heap: Heap, regions: Sequence[Region], ends: Sequence[tuple[Exit, dict[int, Contents]]]
    ) -> Exit:
        dead, own = (
            tracing.dead_cells(names, self.blocks) for names in (self.site.dead, self.site.variables)
        )
        have_returned = []
        for region, (exit, _) in zip(regions, ends):
            with builder().within(region.scope):
                have_returned.append(truth(exit.returns) is True)

        dead |= own if all(have_returned) else set()
        changed = [key for key in ends[0][1] | ends[1][1] if not heap.is_garbage(key, dead)]

        if self.condition.node.depends < Depends.VALUES:
            _require_same_settings(heap, [changes for _, changes in ends])

        def side(at: int, key: int) -> Contents:
            return (
                {None: Blank.UNSET}
                if have_returned[at] and key in own
                else ends[at][1].get(key, heap.before(key))
            )

        def walk(leaf: merging.Leaf) -> tuple[Exit, dict[int, Contents]]:
            merger = Merger(heap, changed, leaf)
            exit = merger.merge(ends[0][0], ends[1][0], "the result")
            return exit, {
                key: merger.contents(heap.saved[key][0], side(0, key), side(1, key), heap.names[key])
                for key in changed
            }

        pairs: dict[Any, tuple[Any, Any]] = {}
        needs_merging = lambda a, b: not any(x is Blank.UNSET and _is_outer(y) for x, y in ((a, b), (b, a)))
        either = lambda a, b: b if isinstance(a, Blank) else a
        walk(
            lambda a, b: (
                either(*pairs.setdefault((id(a), id(b)), (a, b))) if needs_merging(a, b) else either(a, b)
            )
        )
        results = dict(zip(pairs, _join(self.condition, regions, [*pairs.values()])))
        exit, changes = walk(lambda a, b: results[id(a), id(b)] if needs_merging(a, b) else either(a, b))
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
                raise _Stateful(f"it decides the attribute {name}, which stays for later calls")


def _is_outer(x: Any) -> bool:
    """Whether a tensor or a number was there before the branch."""
    scope = (
        active().cell_of(x).scope if isinstance(x, torch.Tensor) else getattr(node_of(x).value, "scope", None)
    )
    return scope is None or (not isinstance(x, SYMBOLIC) and scopes.is_visible(scope))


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
