"""`for` over a dynamic length, and loops whose end the inputs decide.

The body is traced again and again, each time carrying all that earlier tries saw it change, until a try shows
nothing new. If a variable changes its kind in the first round, as a state that starts from None does, that
round is traced on its own.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchlib._torch import untraced
from torchlib.capture.aliasing import Cell
from torchlib.capture.flow import merging, tracing
from torchlib.capture.flow.branches import branch, choose, sequence, truth
from torchlib.capture.flow.heap import Blank, Contents, Heap, Unmergeable
from torchlib.capture.flow.lists import let_grow
from torchlib.capture.flow.merging import End, Grows, Merger, Mismatch, Slot
from torchlib.capture.flow.tracing import FALLS_THROUGH, Body, Exit, Failure, nothing
from torchlib.capture.recording import Step
from torchlib.capture.rewriting.sites import Site
from torchlib.capture.tracer import writes
from torchlib.capture.tracer.calls import UNKNOWN_SIZE
from torchlib.capture.tracer.numbers import ACTIVE, Bool, Depends, Number, active, node_of, wrap
from torchlib.capture.tracer.regions import Region
from torchlib.capture.tracer.rows import Rows
from torchlib.capture.tracer.tensor import Traced
from torchlib.graph import scopes, sizes, subgraphs
from torchlib.graph.context import builder
from torchlib.graph.tensors import at_boundary, from_pair
from torchlib.graph.value import Value, same_size

_MOST_PEELED = 2
_MOST_TRIES = 16
_MOST_GUARDED = 200
"""Rounds of an unrolled loop that each sit in an If, since an earlier one may have left the loop."""
_LOOP = "the model loops on it"


def negation(condition: Any) -> Any:
    return torch.sym_not(condition) if type(condition) is Bool else not condition


def rows_of(items: Any) -> Rows | None:
    """None if their number is fixed."""
    if (
        isinstance(items, Traced)
        and type(items).__iter__ is torch.Tensor.__iter__
        and ACTIVE.get()
        and items.dim()
    ):
        items = Rows(items.shape[0], items.__getitem__, items.unbind)
    return items if isinstance(items, Rows) and isinstance(items.length, torch.SymInt) else None


def for_loop(items: Any, step: Callable[[Any], Any], otherwise: Body, rest: Body, site: Site) -> Any:
    if (rows := rows_of(items)) is not None:
        loop = _Loop(rows.length, None, lambda at: step(rows.at(at)), otherwise, site, [step])
        return loop.run(0, FALLS_THROUGH, rest)
    loop, exit = _Loop(None, None, step, otherwise, site, [step]), FALLS_THROUGH
    guarded, last = 0, None
    for at, item in enumerate(items):
        guarded += type(exit.breaks) is Bool
        if guarded and type(items) in (range, itertools.count):
            loop.count = len(items) if type(items) is range else None
            loop.step = lambda later: step(item + (later - at) * (item - last))  # noqa: B023
            return loop.run(at, exit, rest)
        if guarded > _MOST_GUARDED:
            reason = f"a loop over more than {_MOST_GUARDED} Python objects has an end that the inputs decide"
            active().refuse(reason, "Loop over a range, or use `while`.")
        last = item
        if (exit := loop.unless_left(exit, functools.partial(step, item))).breaks is True:
            break
    return loop.finish(exit, rest)


def while_loop(test: Body, step: Body, otherwise: Body, rest: Body, site: Site) -> Any:
    return _Loop(None, test, lambda _: step(), otherwise, site, [test, step]).run(0, FALLS_THROUGH, rest)


@dataclasses.dataclass
class _Loop:
    count: Any
    test: Body | None
    step: Callable[[Any], Any]
    """A round, from its number."""
    otherwise: Body
    site: Site
    blocks: Sequence[Any]

    def unless_left(self, exit: Exit, step: Body) -> Exit:
        """A round, if no earlier one has ended the loop."""
        if exit is FALLS_THROUGH:
            result = step()
        else:
            result = branch(truth(exit.breaks), lambda: exit, step, nothing, self.site, self.blocks)
        breaks = result is not None and truth(result.breaks)
        return FALLS_THROUGH if breaks is False else result._replace(skips=breaks, breaks=breaks)

    def finish(self, exit: Exit, rest: Body) -> Any:
        """The loop's `else`, and what follows the loop."""
        after = Exit(exit.returns, exit.returns, exit.returns, exit.value)
        if self.otherwise is nothing:
            return sequence(after, rest, self.site)
        return branch(truth(exit.breaks), lambda: after, self.otherwise, rest, self.site, [self.otherwise])

    def goes_on(self, exit: Exit) -> Any:
        """Apart from the count."""
        return truth(choose(truth(exit.breaks), lambda: False, self.test or (lambda: True), self.site))

    def run(self, at: int, exit: Exit, rest: Body, peeled: int = 0) -> Any:
        """From the round of that number."""
        go = self.goes_on(exit)
        while self.count is None and go is True:
            exit, at = self.unless_left(exit, functools.partial(self.step, at)), at + 1
            go = self.goes_on(exit)
        enters = go if self.count is None or go is False else truth(go & (at < self.count))
        if enters is False:
            return self.finish(exit, rest)
        tracer, depends = active(), max(node_of(x).depends for x in (go, self.count) if x is not None)
        against = tracing.reasons_against(self.site, tracer)
        # What goes wrong once may come from the first round, whose tensors are those from before the loop.
        reason = (Mismatch if len(against) == 1 else Unmergeable)(against[-1] if against else "")
        if len(against) <= min(peeled, 1) and depends >= tracer.rewriting.least_kept:
            try:
                last = self._kept(at, exit, go, enters)
            except Unmergeable as error:
                reason = error
            else:
                return self.finish(last, rest)
        if isinstance(reason, Mismatch) and peeled < _MOST_PEELED:
            first = lambda: self.unless_left(FALLS_THROUGH, lambda: self.step(at))
            more = lambda: self.run(at + 1, first(), nothing, peeled + 1)
            return branch(enters, more, lambda: self.finish(exit, nothing), rest, self.site, self.blocks)
        if (
            isinstance(reason, Failure)
            and reason.blockers
            and depends == Depends.VALUES
            and type(self.count) is not int
        ):
            raise reason.report()
        return self.finish(self._unrolled(at, exit, go, str(reason)), rest)

    def _kept(self, at: int, exit: Exit, go: Any, enters: Any) -> Exit:
        roots = [self.step, *self.blocks]
        before = Heap(roots)
        try:
            while True:
                try:
                    return _Body(self, at, exit, go, enters).trace()
                except Grows as growth:
                    let_grow(Heap(roots), growth, self.site)
        except Unmergeable:
            before.undo()
            raise

    def _unrolled(self, start: int, exit: Exit, go: Any, cause: str) -> Exit:
        """With as many rounds as the example has, which the model is then held to."""
        questions, reason = active().questions, f"{_LOOP}, and {cause}" if cause else _LOOP
        count = (
            self.count
            if type(self.count) in (int, type(None))
            else questions.answer(self.count.node, reason, cause)
        )
        for at in itertools.count(start) if count is None else range(start, count):
            if count is None and not questions.test(node_of(go), reason=reason, cannot_keep=cause):
                break
            if (exit := self.unless_left(exit, functools.partial(self.step, at))).breaks is True:
                break
            go = count is not None or self.goes_on(exit)
        return exit


class _Carried(Slot):
    """A tensor or a number that one round hands to the next."""

    def __init__(self, kind: Any, first: End) -> None:
        self.kind, self.first, self.dims = kind, first, first.value.shape
        self.memory: set[Any] = set(first.memory)
        """The outer cells and the other carried tensors in whose memory it may lie."""
        self.order = first.order

    def widen(self, last: End, outer_cells: set[Cell], others: Sequence[tuple["_Carried", End]]) -> bool:
        """Take in what a round has made of it. Whether that is anything new."""
        dims = tuple(
            a if same_size(a, scopes.lifted(b)) else None for a, b in zip(self.dims, last.value.shape)
        )
        sharing = {other for other, end in others if other is not self and end.memory & last.memory}
        memory, order = (
            self.memory | (last.memory & outer_cells) | sharing,
            self.order if self.order == last.order else None,
        )
        is_new = (
            any(a is not b for a, b in zip(dims, self.dims)) or memory != self.memory or order != self.order
        )
        self.dims, self.memory, self.order = dims, memory, order
        return is_new


class _Body:
    def __init__(self, loop: _Loop, at: int, exit: Exit, go: Any, enters: Any) -> None:
        self.loop, self.at, self.go, self.enters, self.tracer = loop, at, go, enters, active()
        self.heap = Heap([loop.step, *loop.blocks])
        self.dead = tracing.dead_cells(loop.site.dead, loop.blocks)
        # What a round is given, with a `_Carried` for all that varies:
        self.exit: Any = exit if loop.otherwise is not nothing else exit._replace(breaks=False)
        self.exit = self.exit._replace(skips=False)
        self.containers: dict[int, Contents] = {}
        self.carried: list[_Carried] = []
        self.cells: list[Cell] = []
        """The outer tensors that the body writes to."""
        self.has_gone_on_or_returned = go is True or _is_opposite(go, exit.returns)
        self.count = None if loop.count is None else loop.count - at

    def trace(self) -> Exit:
        for _ in range(_MOST_TRIES):
            region = Region(self.tracer, self.loop.site, node_of(self.enters), is_loop=True)
            with region.entered(), untraced():
                index, given = self._parameters(region)
                exit, containers = self._filled(given)
            stale = self._count_stale()
            (exit, again), changes = tracing.run(region, self.heap, lambda: self._round(index, containers))  # noqa: B023
            with untraced():
                if (ends := self._learn(region, exit, changes)) is not None and stale == self._count_stale():
                    last = self._emit(region, [index, *given.values()], ends, again)
                    is_sure = (
                        self.count is None
                        and _is_opposite(again, exit.returns)
                        and self.has_gone_on_or_returned
                    )
                    return (
                        last._replace(returns=True) if is_sure else last
                    )  # `while True` that only `return` leaves
        raise Unmergeable(f"what it carries from round to round has not settled after {_MOST_TRIES} tries")

    def _count_stale(self) -> int:
        return sum(isinstance(cell, Cell) and bool(cell.stale) for x in self.carried for cell in x.memory)

    def _round(self, index: Any, containers: dict[int, Contents]) -> tuple[Exit, Any]:
        self.heap.apply(containers)
        exit = self.loop.unless_left(FALLS_THROUGH, lambda: self.loop.step(index + self.at))
        again = self.loop.goes_on(exit)
        return exit._replace(
            skips=False, breaks=exit.breaks if self.loop.otherwise is not nothing else False
        ), again

    def _parameters(self, region: Region) -> tuple[Any, dict[_Carried, Any]]:
        """The round's number, and each carried tensor or number. Their examples are the first round's."""
        tracer, number = self.tracer, builder().input(torch.int64, ())
        number.is_size, _ = True, builder().input(torch.bool, ())
        sizes.name_size(number, "round").hint = 0
        if self.count is not None:
            scopes.suppose(number < node_of(self.count).value, True)
        inputs = [builder().input(x.first.value.dtype, x.dims) for x in self.carried]
        given = self._as_python(inputs, lambda x, _: getattr(x.first.example, "shape", x.first.example))
        for cell in self.cells:
            value = at_boundary(cell.read())
            writes.replace(
                tracer, cell, _unpaired(builder().input(value.dtype, value.shape), cell), Depends.VALUES
            )
        index, firsts = (
            wrap(Number(number, 0, Depends.VALUES)),
            [0, *(x.first.replayed for x in self.carried)],
        )
        tracer.record(Step(lambda *given: given, firsts, {}, tracer.locate(), [index, *given.values()]))
        return index, given

    def _as_python(
        self, values: Sequence[Value], example: Callable[[_Carried, Value], Any]
    ) -> dict[_Carried, Any]:
        made: dict[_Carried, Any] = {}
        for x, value in zip(self.carried, values):
            memory = [
                made[y].cell if isinstance(y, _Carried) else y
                for y in x.memory
                if y in made or isinstance(y, Cell)
            ]
            ends = [x.first._replace(memory=frozenset(memory), order=x.order)]
            made[x] = merging.as_python(
                value, x.kind, example(x, value), Depends.VALUES, self.loop.site, ends
            )
        return made

    def _filled(self, given: dict[_Carried, Any]) -> tuple[Exit, dict[int, Contents]]:
        merger = Merger(self.heap, (), lambda x, _: given[x] if isinstance(x, _Carried) else x)
        blank = lambda template: dict.fromkeys(template, Blank.UNSET)
        containers = {
            key: merger.contents(None, each, blank(each), "") for key, each in self.containers.items()
        }
        return merger.merge(self.exit, Blank.UNSET, ""), containers

    def _learn(self, region: Region, exit: Exit, changes: dict[int, Contents]) -> list[End] | None:
        """What the round leaves in each carried tensor or number. None if it has to carry more."""
        left: dict[_Carried, Any] = {}
        count, before = len(self.carried), (self.exit, dict(self.containers))

        def carry(first: Any, last: Any) -> _Carried:
            if not isinstance(first, _Carried):
                if isinstance(first, Blank):
                    with region.entered():
                        like = merging.end_of(last)
                end = merging.filler(first, like) if isinstance(first, Blank) else merging.end_of(first)
                self.carried.append(
                    first := _Carried(merging.kind_of(last if isinstance(first, Blank) else first), end)
                )  # type: ignore[arg-type]
            left[first] = last
            return first

        merger = Merger(self.heap, changes, carry)
        self.exit = merger.merge(self.exit, exit, "the result")
        for key in [key for key in self.containers | changes if key not in self.dead]:
            sides = self.containers.get(key, self.heap.before(key)), changes.get(key, self.heap.before(key))
            self.containers[key] = merger.contents(self.heap.saved[key][0], *sides, self.heap.names[key])
        written = [cell for cell in region.written if cell not in self.cells]
        self.cells += written
        with region.entered():
            fill = lambda x, last: (
                merging.filler(last, x.first) if isinstance(last, Blank) else merging.end_of(last)
            )
            ends = [(x, fill(x, left[x])) for x in self.carried]
        outer = {cell for _, end in ends for cell in end.memory if scopes.is_visible(cell.scope)}
        is_widened = sum(x.widen(end, outer, ends) for x, end in ends)
        is_new = (
            written
            or is_widened
            or len(self.carried) > count
            or not _is_alike(before, (self.exit, self.containers))
        )
        return None if is_new else [end for _, end in ends]

    def _emit(self, region: Region, parameters: Sequence[Any], ends: Sequence[End], again: Any) -> Exit:
        tracer = self.tracer
        with region.entered():
            last, proceeds = (
                [*(end.value for end in ends), *(at_boundary(cell.read()) for cell in self.cells)],
                merging.end_of(again),
            )
        first = [*(x.first.value for x in self.carried), *(at_boundary(cell.read()) for cell in self.cells)]
        block = region.block(parameters, [again, *(end.replayed for end in ends)])
        step = Step(
            _run_loop,
            (self.count, self.go, block, [x.first.replayed for x in self.carried]),
            {},
            tracer.locate(torch.while_loop),
        )
        outer, builder().origin = builder().origin, step.origin
        count = None if self.count is None else node_of(self.count).value
        values = subgraphs.repeat(
            region.scope, count, merging.end_of(self.go).value, first, last, proceeds.value
        )
        builder().origin, reals = outer, list[Any]()

        def real_shape(x: _Carried) -> Any:
            if tracer.is_off_example():
                return [
                    UNKNOWN_SIZE if size is None else hint
                    for size, hint in zip(x.dims, x.first.example.shape)
                ]
            reals[:] = reals or tracer.run(step)
            tracer.restart_replay()  # the loop may have written to tensors, and is about to be replayed
            return reals[self.carried.index(x)].shape

        is_tensor = lambda x: issubclass(x.kind.python, torch.Tensor)
        for cell, value in zip(self.cells, values[len(ends) :]):
            writes.replace(tracer, cell, _unpaired(value, cell), Depends.VALUES)
        results = self._as_python(
            values,
            lambda x, y: (
                merging.shape_in_example(y, x.kind, lambda: real_shape(x)) if is_tensor(x) else y.hint
            ),
        )
        step.result = [*results.values()]
        tracer.record(step)
        exit, containers = self._filled(results)
        self.heap.apply(containers)
        return exit


def _is_opposite(a: Any, b: Any) -> bool:
    values = [node_of(x).value for x in (a, b) if type(x) is Bool]
    return any(
        (node := x.made_by("Not")) and node.inputs[0] is y for x, y in itertools.permutations(values, 2)
    )


def _unpaired(value: Value, cell: Cell) -> Value:
    return from_pair(value) if cell.example.dtype.is_complex else value


def _is_alike(a: Any, b: Any) -> bool:
    """Whether two structures hold the same things."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, merging.Adaptable) or not (isinstance(a, tuple | list | dict) or hasattr(a, "__dict__")):
        return not isinstance(a, merging.Adaptable) and bool(a == b)
    if hasattr(a, "__dict__"):
        return _is_alike(vars(a), vars(b))
    items = [[*x.values()] if isinstance(x, dict) else x for x in (a, b)]
    return len(a) == len(b) and all(map(_is_alike, *items))


def _run_loop(count: int | None, go: bool, body: Any, state: Sequence[Any]) -> Sequence[Any]:
    for index in itertools.count() if count is None else range(count):
        if not go:
            break
        go, *state = body(index, *state)
    return state
