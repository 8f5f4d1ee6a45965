"""Python's sequences with a dynamic index or length: `layers[k]`, `[x] * n`, `extend` and `zip(*pairs)`."""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchlib.capture.flow.branches import choose, truth
from torchlib.capture.flow.heap import Carrier, Heap
from torchlib.capture.flow.lists import GrowingList, GrowingTuples, moved
from torchlib.capture.flow.tracing import reasons_against
from torchlib.capture.rewriting.sites import Misjudged, Site
from torchlib.capture.tracer.numbers import ACTIVE, Bool, active, node_of
from torchlib.capture.tracer.rows import Rows, insist
from torchlib.capture.tracer.tensor import Traced

_SEQUENCES = (list, tuple, torch.nn.ModuleList, torch.nn.Sequential, torch.nn.ParameterList)
_LONGEST = 512


def item(items: Any, key: Any, site: Site) -> Any:
    """`items[key]`. A dynamic index is a branch with an arm for each item."""
    is_number = isinstance(key, torch.SymInt) or type(key) is Bool
    is_tensor = type(key) is Traced and ACTIVE.get() and not key.is_floating_point() and not key.dim()
    if type(items) not in _SEQUENCES or not (is_number or is_tensor) or not 0 < len(items) <= _LONGEST:
        return items[key]
    if not isinstance(index := (key if is_number else key.item()) + 0, torch.SymInt):
        return items[index]
    if index.node.depends < active().rewriting.least_kept:
        return items[int(index)]
    insist((index >= -len(items)) & (index < len(items)), "list index out of range")
    index, options = index + len(items) * (index < 0), [*items]
    if all(isinstance(x, torch.nn.Module) for x in options):
        return _OneOf(index, options, site)
    return _chosen(index, options, lambda x: x, site)


def _chosen(index: Any, options: Sequence[Any], use: Callable[[Any], Any], site: Site, start: int = 0) -> Any:
    """`use(options[index - start])`, by halves."""
    if not (half := len(options) // 2):
        return use(options[0])
    first, second = options[:half], options[half:]
    arms = (
        lambda: _chosen(index, first, use, site, start),
        lambda: _chosen(index, second, use, site, start + half),
    )
    return choose(truth(index < start + half), *arms, site)


@dataclasses.dataclass(eq=False)
class _OneOf(Carrier):
    """One of several modules. The branch is made where it is used, since no If can give a module."""

    index: Any
    options: Sequence[Any]
    site: Site

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _chosen(self.index, self.options, lambda module: module(*args, **kwargs), self.site)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("index", "options", "site"):
            raise AttributeError(name)
        found = [getattr(module, name) for module in self.options]
        return (
            _OneOf(self.index, found, self.site)
            if all(map(callable, found))
            else _chosen(self.index, found, lambda x: x, self.site)
        )


def repeated(single: list[Any], count: Any, site: Site) -> Any:
    """`[x] * count`"""
    if not isinstance(count, torch.SymInt) or len(single) != 1 or reasons_against(site, active()):
        return single * count
    if single[0] is None:
        return _Preallocated(torch.sym_max(count, 0), GrowingList(site))
    if not isinstance(single[0], torch.Tensor | int | float | tuple):
        return single * count
    return Rows(torch.sym_max(count, 0), lambda _: single[0], lambda: single * count, list)


class _Preallocated(Rows, Carrier):
    """`[None] * length`, to be filled in order."""

    kind = list

    def __init__(self, length: Any, items: GrowingList) -> None:
        self.length, self.items = length, items

    def _require(self, condition: Any) -> None:
        if (node_of(condition).hint, active().is_off_example()) == (False, False):
            raise Misjudged(self.items.site, "it is not filled in order")
        torch._assert(condition, "a list is not filled in order")

    def __setitem__(self, index: Any, x: Any) -> None:
        self._require(isinstance(index, int) and index == self.items.length)
        self.items.append(x)

    def at(self, index: Any) -> Any:  # type: ignore[override]
        self._require(index < self.items.length)
        return self.items.at(index)

    def frozen(self) -> GrowingList:
        self._require(self.items.length == self.length)
        return self.items.frozen()

    def fixed(self) -> list[Any]:  # type: ignore[override]
        return self.frozen().fixed()

    def joined_by(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        return self.frozen().joined_by(function, *args, **kwargs)


def extended(items: Any, more: Any, site: Site, is_call: bool) -> Any:
    """The variable after `items.extend(more)`, or else after `items += more`."""
    if type(items) is list and type(more) is GrowingList and len(Heap(()).references(items)) <= 1:
        items = moved(items, site)
    if not is_call:
        return operator.iadd(items, more)
    items.extend(more)
    return items


def unzipped(function: Callable[..., Any], rows: Any) -> Any:
    """`zip(*rows)`"""
    return iter(rows.frozen().columns) if function is zip and type(rows) is GrowingTuples else function(*rows)
