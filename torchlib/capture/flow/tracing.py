"""Running a piece of the model's Python inside a region, such that it can be undone."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torchlib._torch import untraced
from torchlib.capture.blockers import Blocker, refusal
from torchlib.capture.flow.heap import Blank, Contents, Heap, Unmergeable, watching_globals
from torchlib.capture.rewriting.sites import Misjudged, Site
from torchlib.capture.tracer import writes
from torchlib.capture.tracer.regions import Region

MOST_NESTED = 24
"""A protocol buffer may be 100 messages deep, and each subgraph takes three."""
MOST_REGIONS = 5000
"""In one trace, those that are tried and dropped included."""


class Exit(NamedTuple):
    """How a block was left. Each flag may be symbolic, and implies those before it."""

    skips: Any = False
    """The rest of the enclosing blocks, as far as the loop."""
    breaks: Any = False
    returns: Any = False
    value: Any = Blank.UNSET


FALLS_THROUGH = Exit()
Body = Callable[[], Any]
"""A block of a rewritten function. It gives an `Exit`, or None if it runs to its end."""


def nothing() -> None:
    """An empty block."""


@dataclasses.dataclass(eq=False)
class Failure(Unmergeable):
    """The model's Python has raised an error inside a region, or has done what cannot be exported."""

    region: Region
    error: Exception
    blockers: Sequence[Blocker]

    def __str__(self) -> str:
        if self.blockers:
            return self.blockers[0].reason
        return f"{type(self.error).__name__}: {str(self.error).strip().partition(chr(10))[0]}".removesuffix(
            ": "
        )

    def report(self) -> Exception:
        """What to raise if there is no way round it."""
        self.region.tracer.blockers += self.blockers
        return refusal(self.region.tracer.blockers) if self.blockers else self.error


def run(region: Region, heap: Heap, body: Body) -> tuple[Any, dict[int, Contents]]:
    """What `body` gives, and what it has changed in the heap. The heap is left as it was."""
    tracer, region.heap = region.tracer, heap
    if len(tracer.regions) >= MOST_NESTED:
        raise Misjudged(tracer.regions[0].site, f"branches and loops nest more than {MOST_NESTED} deep")
    if len(tracer.sites) > MOST_REGIONS:
        raise Misjudged(
            [*tracer.regions, region][0].site, f"it takes more than {MOST_REGIONS} branches and loops"
        )
    count, failed, has_spelled = len(tracer.blockers), len(tracer.failed), tracer.questions.has_spelled
    try:
        with (
            region.entered(),
            watching_globals([each.heap for each in tracer.regions], tracer.identity_tests.note),
        ):
            result = body()
            tracer.hold_what_has_failed(failed)
            if len(tracer.blockers) > count:
                raise refusal(tracer.blockers)
            with untraced():
                writes.settle_within(region)
    except Exception as error:
        tracer.questions.reconsider(error)
        blockers, tracer.questions.has_spelled = tracer.blockers[count:], has_spelled
        del tracer.blockers[count:], tracer.failed[failed:]
        raise Failure(region, error, blockers) from error
    finally:
        changes = heap.undo()
    return result, changes


def dead_cells(names: frozenset[str], blocks: Sequence[Any]) -> set[int]:
    """The ids of the cells of those variables of the blocks' function."""
    variables = (
        pair for block in blocks for pair in zip(block.__code__.co_freevars, block.__closure__ or ())
    )
    return {id(cell) for name, cell in variables if name in names}


def reasons_against(site: Site, tracer: Any) -> Sequence[str]:
    return tracer.rewriting.misjudged.get(site.place, ())
