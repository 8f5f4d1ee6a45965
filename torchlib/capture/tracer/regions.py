"""The trace of one arm of a branch, or of a loop's body. Its writes to outer tensors can be undone."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any

from torchlib._torch import untraced
from torchlib.capture.aliasing import Cell
from torchlib.capture.recording import Block, Step
from torchlib.capture.rewriting.sites import Misjudged, Site
from torchlib.capture.tracer.numbers import Depends, Number
from torchlib.graph import scopes
from torchlib.graph.context import builder
from torchlib.graph.value import Scope, Value

if TYPE_CHECKING:
    from torchlib.capture.tracer.tracer import Tracer


@dataclasses.dataclass(frozen=True)
class Rewriting:
    """What earlier traces have shown of the model's control flow."""

    codes: Mapping[CodeType, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """Those of the functions that are rewritten, each with its globals."""
    misjudged: Mapping[Any, Sequence[str]] = dataclasses.field(default_factory=dict)
    """By the place of a site, what went wrong in each trace that kept it."""
    forks: bool = False
    """Whether the trace is prepared to call the model again, in each arm of a branch."""
    least_kept: Depends = Depends.SIZES
    """A branch or a loop that depends on less is only checked. Weights decide the same way on every call."""


class Region:
    def __init__(
        self, tracer: "Tracer", site: Site, condition: Number, outcome: bool = True, is_loop: bool = False
    ) -> None:
        """It runs if `condition` has this outcome. For a loop, that is so of its first round."""
        self.tracer, self.site, self.is_loop = tracer, site, is_loop
        self.condition, self.outcome = condition, outcome
        self.scope, self.start = Scope(builder().scope), len(tracer.steps)
        if condition.is_symbolic():
            with builder().within(self.scope), untraced():
                scopes.suppose(condition.value, outcome)
        self.first_facts = self.scope.facts
        self.steps: list[Step] = []
        self.written: dict[Cell, tuple[Value, int, int]] = {}
        """For each outer cell that it writes, the state outside while the trace is inside, and vice versa."""
        self.doubts: list[Any] = []
        self.heap: Any = None
        self._is_taken: bool | None = None
        tracer.sites[self.scope] = site

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Inside, the trace stands where this region left it."""
        tracer = self.tracer
        self.start = len(tracer.steps)
        tracer.steps += self.steps
        tracer.regions.append(self)
        self._cross()
        try:
            with builder().within(self.scope):
                yield
        finally:
            self._cross()
            tracer.regions.pop()
            self.steps = tracer.forget_steps(self.start)

    def _cross(self) -> None:
        for cell, other in self.written.items():
            self.written[cell] = cell.value, cell.version, cell.depends
            cell.value, cell.version, cell.depends = other

    def note_write(self, cell: Cell) -> None:
        self.written.setdefault(cell, (cell.value, cell.version, cell.depends))

    def is_taken(self) -> bool:
        """By the example, if that takes the regions around this one. It may run the model so far."""
        if self._is_taken is None:
            tracer, inner = self.tracer, self.tracer.regions.index(self)
            regions, steps = tracer.regions, tracer.steps
            tracer.regions, tracer.steps = regions[:inner], steps[: self.start]
            try:
                self._is_taken = self.condition.hint == self.outcome
            finally:
                tracer.regions, tracer.steps = regions, steps
        return self._is_taken

    def block(self, parameters: Sequence[Any], results: Sequence[Any]) -> Block:
        return Block(parameters, self.steps[bool(parameters) :], results)


def varies_in_a_loop(regions: Collection[Region], value: Value) -> bool:
    """Whether a number may differ from one round to the next."""
    loop = next((region for region in regions if region.is_loop), None)
    if loop is None or loop.scope.parent is None:
        return False
    with builder().within(loop.scope.parent):
        return scopes.lifted(value) is None


def find_escapes(scope: Scope, outputs: Sequence[Value], sites: Mapping[Scope, Site]) -> None:
    """A value must not outlive its region, as it would in a cache that the trace cannot see into."""
    with builder().within(scope):
        for x in (*outputs, *(x for node in scope.nodes for x in node.inputs)):
            if x is not None and x.scope is not scope and x.scope in sites and not scopes.is_visible(x.scope):
                raise Misjudged(
                    sites[x.scope], "a tensor or a size that it makes is kept where the trace can't follow"
                )
    for node in scope.nodes:
        for body in node.bodies:
            find_escapes(body, body.outputs, sites)
