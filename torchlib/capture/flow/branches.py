"""`if` on a dynamic size or value. Both arms are traced, and what they leave is merged.

Of these ways the first that works is taken:

1. An arm raises: a run-time check, and the other arm alone.
2. The arms are merged.
3. What follows in the block is traced in each arm, and they are merged after it.
4. A list whose length differs becomes one of dynamic length, and they are merged.
5. `forks.py` traces the rest of the whole model in each arm.
6. A condition on sizes becomes a run-time check, and one on values is refused.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from torchlib._torch import untraced
from torchlib.capture.flow import joining, tracing
from torchlib.capture.flow.heap import Heap, Unmergeable
from torchlib.capture.flow.lists import let_grow
from torchlib.capture.flow.merging import Grows, Mismatch
from torchlib.capture.flow.tracing import FALLS_THROUGH, Body, Exit, Failure, nothing
from torchlib.capture.rewriting.sites import Site
from torchlib.capture.tracer.numbers import ACTIVE, SYMBOLIC, Bool, Depends, active
from torchlib.capture.tracer.questions import BRANCH
from torchlib.capture.tracer.regions import Region
from torchlib.capture.tracer.rows import Rows

_MOST_REPEATS = 4
"""How many branches, one inside the other, may each trace what follows them twice."""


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
        tracer, error = active(), failure.error
        if failure.blockers or self.site.is_in_try or error is tracer.bug or isinstance(error, Unmergeable):
            return False
        return tracer.is_off_example() or self.condition.node.hint != failure.region.outcome

    def _assumed(self, reason: Exception) -> bool:
        """The outcome to which the model is held."""
        tracer, number = active(), self.condition.node
        if isinstance(reason, joining.Stateful):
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
        heap, arms = self._heap(), []
        for outcome, body in ((True, self.then), (False, self.otherwise)):
            region = Region(tracer, site, number, outcome)
            exit, changes = tracing.run(region, heap, body)
            arms.append(joining.Arm(region, exit or FALLS_THROUGH, changes))
        with untraced():
            return joining.merge_arms(self.condition, heap, arms, self.blocks)
