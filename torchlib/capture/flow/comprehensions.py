"""List comprehensions, as the branches and loops that they stand for."""

from collections.abc import Callable
from typing import Any

from torchlib.capture.flow.branches import branch
from torchlib.capture.flow.lists import GrowingList
from torchlib.capture.flow.loops import for_loop
from torchlib.capture.flow.tracing import Body, nothing
from torchlib.capture.rewriting.sites import Site
from torchlib.capture.tracer.numbers import Bool


def where(condition: Any, later: Body, site: Site) -> Any:
    """The `if` of a comprehension."""
    if type(condition) is not Bool:
        return later() if condition else []
    items: Any = []

    def add() -> None:
        nonlocal items
        items += later()

    branch(condition, add, nothing, nothing, site)
    return items


def collect(iterable: Any, items_for: Callable[[Any], Any], site: Site) -> Any:
    """The `for` of a comprehension."""
    items: Any = []

    def add(item: Any) -> None:
        nonlocal items
        new = items_for(item)
        items = items + new if type(new) is GrowingList else items.__iadd__(new)

    for_loop(iterable, add, nothing, nothing, site)
    return items
