"""The last resort for a branch: all that follows it in the whole model is traced in both arms.

That serves a test whose arms leave None or a tensor for their callers, one in a function without source, and
`squeeze`. The model is called again in each arm, where the test is then decided. What it computes before the
test is found in the outer graph, and so is not repeated.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchlib._torch import untraced
from torchlib.capture.flow.branches import merged_arms
from torchlib.capture.flow.heap import Heap, Unmergeable, watching_globals
from torchlib.capture.recording import Step
from torchlib.capture.rewriting.sites import Misjudged, Site
from torchlib.capture.tracer.examples import Example
from torchlib.capture.tracer.numbers import Depends, Number, active, wrap
from torchlib.capture.tracer.questions import Fork
from torchlib.graph import sizes
from torchlib.graph.algebra import Formula
from torchlib.graph.context import builder, op

WHOLE_MODEL = Site(("the whole model",))
MOST_NESTED = 3
_MOST_CALLS = 16
_HIGHEST_RANK = 8

Results = Sequence[tuple[Any, Any]]
"""Each tensor or number that the model returns, after its path."""


def call(model: Callable[[], Results]) -> Results:
    """Unless the trace is prepared for a fork, the first ends it, so that other models pay nothing."""
    tracer = active()
    rewriting, questions = tracer.rewriting, tracer.questions
    if not tracer.may_rewrite or WHOLE_MODEL.place in rewriting.misjudged:
        return model()
    if rewriting.forks:
        return _Forks(model).results()
    questions.may_fork = lambda condition: builder().scope is builder().root and _is_worth_it(condition)
    try:
        return model()
    finally:
        questions.may_fork = lambda _: False


def _site() -> Site:
    origin = active().locate()
    return Site((*WHOLE_MODEL.place, origin.file, origin.line))


def _is_worth_it(condition: Number) -> bool:
    """Not if it has failed before, nor just to serve an empty tensor, which many models test for."""
    test = negated.inputs[0] if (negated := condition.value.made_by("Not")) else condition.value
    is_emptiness = sizes.relation(test) and Formula({}) in map(sizes.formula_of, test.node.inputs)
    is_checked = is_emptiness and condition.depends == Depends.SIZES
    return not is_checked and _site().place not in active().rewriting.misjudged


class _Forks:
    def __init__(self, call: Callable[[], Results]) -> None:
        self.call, self.tracer, self.calls = call, active(), 0
        self.site = WHOLE_MODEL
        """That of the last test."""
        self.ranks: dict[Any, set[int]] = {}

    def results(self) -> Results:
        return [(path, _unpacked(*y) if type(y) is tuple else y) for path, y in self._run(0)]

    def _run(self, depth: int) -> Results:
        while isinstance(outcome := self._until_a_fork(depth), Number):
            uneven, site = self._uneven(), self.site
            arm = lambda: self._run(depth + 1)
            try:
                return merged_arms(wrap(outcome), arm, arm, WHOLE_MODEL, [self.call])
            except Unmergeable as error:
                if self._uneven() == uneven:
                    raise Misjudged(site, str(error)) from error
        return outcome

    def _uneven(self) -> set[Any]:
        return {path for path, ranks in self.ranks.items() if len(ranks) > 1}

    def _output(self, path: Any, y: Any) -> Any:
        """Inside an If it needs a rank, so whatever a squeeze has left open is asked here."""
        if not torch.is_tensor(y):
            return y
        self.ranks.setdefault(path, set()).add(y.dim())
        return y.detach() if self.tracer.differentiates else y

    def _until_a_fork(self, depth: int) -> Results | Number:
        """The model's results, or else the condition at which it stopped. Its changes are then undone."""
        tracer, scope, heap = self.tracer, builder().scope, Heap([self.call])
        outer, self.calls, uneven = tracer.questions.may_fork, self.calls + 1, self._uneven()
        cells = [x.cell for x, _ in tracer.inputs if torch.is_tensor(x)]
        versions = lambda: sum(cell.version for cell in (*cells, *(cell for _, cell in tracer.held.values())))
        writes = versions()

        def may_fork(condition: Number) -> bool:
            is_allowed = depth < MOST_NESTED and self.calls < _MOST_CALLS and versions() == writes
            self.site = _site()
            return is_allowed and builder().scope is scope and _is_worth_it(condition)

        tracer.questions.may_fork, heaps = may_fork, [heap, *(region.heap for region in tracer.regions)]
        try:
            with watching_globals(heaps, tracer.identity_tests.note):
                results = [(path, self._output(path, y) if depth else y) for path, y in self.call()]
        except Fork as fork:
            heap.undo()
            return fork.condition
        finally:
            tracer.questions.may_fork = outer
        return tuple((path, _packed(y) if depth and path in uneven else y) for path, y in results)


def _packed(y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """An output whose rank differs between the arms, as its elements and its shape."""
    if y.is_complex() or y.dim() > _HIGHEST_RANK:
        raise Misjudged(WHOLE_MODEL, "an output has no fixed rank")
    return y.flatten().clone(), torch.tensor([*y.shape, *[-1] * (_HIGHEST_RANK - y.dim())])


def _unpacked(flat: torch.Tensor, shape: torch.Tensor) -> torch.Tensor:
    """The file declares the rank that it has in the example."""
    tracer = active()
    step = Step(
        lambda x, dims: x.reshape(dims[dims >= 0].tolist()),
        [flat, shape],
        {},
        tracer.locate(torch.reshape),
    )
    real = tracer.run(step)
    with untraced():
        elements, dims = (tracer.read(tracer.cell_of(x)) for x in (flat, shape))
        value = op.Reshape(elements, op.Compress(dims, dims >= 0), allowzero=1)
        value.dims = (None,) * real.dim()
        step.result = tracer.tensor(value, Example.of(real), tracer.cell_of(flat).depends, real.device)
    tracer.record(step)
    return step.result
