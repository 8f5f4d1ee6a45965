"""All that rewritten code calls. With real values each does just what Python would."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from torchlib.capture.flow.branches import branch, choose, sequence, truth
from torchlib.capture.flow.comprehensions import collect, where
from torchlib.capture.flow.indexing import extended, item, repeated, unzipped
from torchlib.capture.flow.loops import for_loop, negation, while_loop
from torchlib.capture.flow.tracing import Body, Exit, nothing
from torchlib.capture.flow.twins import iterating_twin, twin
from torchlib.capture.rewriting.sites import Misjudged, Site
from torchlib.capture.tracer.numbers import ACTIVE, SYMBOLIC, Bool
from torchlib.capture.tracer.tensor import Traced

__all__ = [
    "branch",
    "choose",
    "collect",
    "extended",
    "for_loop",
    "item",
    "iterating_twin",
    "negation",
    "nothing",
    "repeated",
    "sequence",
    "truth",
    "twin",
    "unzipped",
    "where",
    "while_loop",
]

CONTINUE, BREAK = Exit(True), Exit(True, True)


def returning(value: Any) -> Exit:
    return Exit(True, True, True, value)


def both(a: Any, b: Body, site: Site) -> Any:
    return choose(truth(a), b, lambda: a, site)


def either(a: Any, b: Body, site: Site) -> Any:
    return choose(truth(a), lambda: a, b, site)


def _equal(a: Any, b: Any) -> Any:
    """Python compares two shapes size by size, and takes the truth of each comparison."""
    is_sizes = lambda x: type(x) in (tuple, list, torch.Size) and all(isinstance(n, int | float) for n in x)
    if not (is_sizes(a) and is_sizes(b) and (type(a) is list) == (type(b) is list) and len(a) == len(b)):
        return a == b
    result = True
    for m, n in zip(a, b):
        result = _and(result, m is n or m == n)
    return result


def _and(a: Any, b: Any) -> Any:
    return False if a is False or b is False else b if a is True else a if b is True else a & b


def _unequal(a: Any, b: Any) -> Any:
    return (
        negation(_equal(a, b))
        if type(a) in (tuple, list, torch.Size) and type(b) in (tuple, list, torch.Size)
        else a != b
    )


def _within(x: Any, items: Any) -> Any:
    is_listed = type(items) in (tuple, list, set, frozenset, torch.Size) and all(
        isinstance(n, int | float) for n in (x, *items)
    )
    if not is_listed or not any(isinstance(n, SYMBOLIC) for n in (x, *items)):
        return x in items
    is_absent = True
    for n in items:
        is_absent = _and(is_absent, x != n)
    return negation(is_absent)


def _identical(a: Any, b: Any) -> Any:
    if Bool in (type(a), type(b)) and {type(a), type(b)} <= {Bool, bool}:
        return a == b
    for x, y in (
        ((a, b), (b, a)) if a is not b and isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor) else ()
    ):
        if (
            isinstance(x, Traced)
            and (tracer := ACTIVE.get())
            and (site := x.cell.aliases.get(tracer.cell_of(y)))
        ):
            raise Misjudged(site, "`is` asks whether its result is a tensor from before")
    return a is b


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **{"Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge},
    **{"Eq": _equal, "NotEq": _unequal, "In": _within, "Is": _identical},
    "NotIn": lambda x, items: negation(_within(x, items)),
    "IsNot": lambda a, b: negation(_identical(a, b)),
}


def compare(name: str, a: Any, b: Any) -> Any:
    return _COMPARISONS[name](a, b)


def chain(site: Site, left: Any, name: str, later: Body, *links: Any) -> Any:
    """`left < later() < ...`"""
    result = compare(name, left, right := later())
    return both(result, lambda: chain(site, right, *links), site) if links else result
