"""Making one Python object of two: what two arms leave, or what a loop's body is given and gives."""

import copy
import math
import types
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import torch

from torchlib._torch import is_in_transform
from torchlib.capture import layout
from torchlib.capture.aliasing import Cell, share_memory
from torchlib.capture.flow.heap import (
    Blank,
    Carrier,
    Contents,
    Heap,
    Unmergeable,
    contents,
    fill,
    is_plain_object,
)
from torchlib.capture.rewriting.sites import Site
from torchlib.capture.tracer.examples import Example
from torchlib.capture.tracer.numbers import SYMBOLIC, Number, active, node_of, wrap
from torchlib.capture.tracer.tensor import Traced, device_of
from torchlib.graph import dtypes, scopes
from torchlib.graph.tensors import at_boundary, const, from_pair, full
from torchlib.graph.value import Value

Leaf = Callable[[Any, Any], Any]


class Mismatch(Unmergeable):
    """Two things of different kinds, dtypes or ranks."""


class Grows(Mismatch):
    """A list that has no fixed length."""

    def __init__(self, message: str, grown: list[Any], item: Any) -> None:
        super().__init__(message)
        self.grown, self.item = grown, item
        """`item` is one that it may hold."""


class Kind(NamedTuple):
    """What has to agree in two tensors or numbers that become one."""

    python: type
    dtype: torch.dtype
    rank: int = 0
    device: torch.device = torch.device("cpu")

    def __str__(self) -> str:
        is_tensor = issubclass(self.python, torch.Tensor)
        return (
            f"a {self.rank}-d {dtypes.name(self.dtype)} tensor"
            if is_tensor
            else f"of type {self.python.__name__}"
        )


class Slot:
    """Stands in a structure for a tensor or a number of this kind."""

    kind: Kind


class Adaptable:
    """Knows by itself what it becomes with another of its class."""

    def joined(self, other: Any) -> Any:
        raise NotImplementedError


def kind_of(x: Any) -> Kind | None:
    if isinstance(x, torch.Tensor):
        if is_in_transform() or (active().differentiates and x.requires_grad):
            raise Mismatch("a derivative or a vmap would have to pass through it")
        example = active().cell_of(x).example
        python = type(x) if isinstance(x, Traced) else Traced
        return Kind(python, example.dtype, len(example.shape), device_of(x))
    if type(x) in (bool, int, float) or isinstance(x, (*SYMBOLIC, np.float64, np.int64)):
        python = node_of(_plain(x)).kind
        return Kind(python, dtypes.NATURAL[python])
    return x.kind if isinstance(x, Slot) else None


def _plain(x: Any) -> Any:
    return x.item() if isinstance(x, np.generic) else x


def _describe(x: Any) -> str:
    if isinstance(x, Blank):
        return "missing"
    is_sized = type(x) in (list, tuple, torch.Size)
    return str(
        kind_of(x)
        or (
            f"a {type(x).__name__} of {len(x)}"
            if is_sized
            else repr(x)
            if x is None or type(x) is str
            else f"a {type(x).__name__}"
        )
    )


def _is_equal(a: Any, b: Any) -> bool:
    is_simple = type(a) is type(b) and issubclass(
        type(a), (str, bytes, complex, range, torch.device, np.generic, types.MethodType, int, float)
    )
    return a is b or (
        is_simple
        and not isinstance(a, SYMBOLIC)
        and (repr(a) == repr(b) if isinstance(a, float | complex) else a == b)
    )


class Merger:
    """Walks two structures side by side, and builds a third with `leaf(a, b)` for tensors and numbers."""

    def __init__(self, heap: Heap, changed: Collection[int], leaf: Leaf) -> None:
        """`changed` are the ids of the containers of `heap` that either side has changed in place."""
        self.heap, self.changed, self.leaf = heap, changed, leaf
        self._done: dict[int, tuple[Any, Any, Any]] = {}

    def contents(self, container: Any, a: Contents, b: Contents, name: str) -> Contents:
        if a.keys() != b.keys():
            reason = f"{name} would have {len(a)} items or {len(b)}"
            raise (
                Grows(reason, container, [*(a | b).values()][-1])
                if type(container) is list
                else Mismatch(reason)
            )
        return {
            key: self.merge(x, b[key], f"{name}.{key}" if type(key) is str and key != name else name)
            for key, x in a.items()
        }

    def merge(self, a: Any, b: Any, name: str) -> Any:
        if _is_equal(a, b):
            return a
        known = [x for x in (a, b) if x is not Blank.UNSET]
        kinds = {kind_of(x) for x in known if x is not Blank.EMPTY}
        if len(kinds) == 1 and None not in kinds:
            return self.leaf(a, b)
        first, kind = known[0], type(known[0])
        if known[1:] and kind is not type(b) and {kind, type(b)} != {tuple, torch.Size}:
            for grown in known if any(isinstance(x, Carrier) for x in known) else ():
                if type(grown) is list:
                    raise Grows(
                        f"{name} would have no fixed length",
                        grown,
                        getattr(b if grown is a else a, "columns", None),
                    )
        elif isinstance(first, Adaptable):
            return first.joined(known[-1])
        elif issubclass(kind, tuple | slice):
            sides = [(x.start, x.stop, x.step) if kind is slice else x for x in known]
            if len(sides[0]) == len(sides[-1]):
                return _rebuilt(first, [self.merge(x, y, name) for x, y in zip(*self._padded(a, b, sides))])
        elif len(known) == 1 and (self.heap.holds(first) or not _is_mutable(first)):
            return first
        elif _is_mutable(first):
            return self._mutable(a, b, known, name)
        raise Mismatch(f"{name} would be {_describe(a)} or {_describe(b)}")

    @staticmethod
    def _padded(a: Any, b: Any, sides: list[Any]) -> list[Any]:
        blank = (
            dict.fromkeys(sides[0], Blank.UNSET) if type(sides[0]) is dict else [Blank.UNSET] * len(sides[0])
        )
        return [blank if a is Blank.UNSET else sides[0], blank if b is Blank.UNSET else sides[-1]]

    def _mutable(self, a: Any, b: Any, known: list[Any], name: str) -> Any:
        """The result is a copy, so nothing else may refer to either."""
        for x in known:
            if id(x) in self._done:
                *pair, result = self._done[id(x)]
                if pair[0] is a and pair[1] is b:
                    return result
            is_changed = id(x) in self.changed or id(getattr(x, "__dict__", None)) in self.changed
            if (
                id(x) in self._done
                or is_changed
                or (self.heap.holds(x) and not isinstance(x, Carrier) and not self.heap.sole_holder(x))
            ):
                raise Mismatch(f"{name} would be either of two objects, to which other variables refer")
        first = known[0]
        kind: Any = type(first)
        result = kind.__new__(kind) if hasattr(first, "__dict__") else copy.copy(first)
        self._done.update((id(x), (a, b, result)) for x in known)
        for part in (
            lambda x: x if isinstance(x, list | dict) and not isinstance(x, Carrier) else None,
            lambda x: getattr(x, "__dict__", None),
        ):
            if part(first) is not None:
                sides = self._padded(a, b, [contents(part(x)) for x in known])
                held = next((x for x in known if self.heap.holds(x)), None)
                fill(part(result), self.contents(held, sides[0], sides[1], name))
        return result


def _is_mutable(x: Any) -> bool:
    is_object = is_plain_object(x) and hasattr(x, "__dict__") and not hasattr(type(x), "__slots__")
    return (
        type(x) in (list, dict)
        or isinstance(x, Carrier)
        or (is_object and not type(x).__module__.startswith("torchlib."))
    )


def _rebuilt(like: Any, items: list[Any]) -> Any:
    if type(like) is torch.Size:
        return (torch.Size if all(isinstance(n, int) for n in items) else tuple)(items)
    return type(like)(*items) if hasattr(like, "_fields") or type(like) is slice else type(like)(items)


# Tensors and numbers, on their way through an If or a Loop


class End(NamedTuple):
    """A tensor or a number as it enters or leaves a region."""

    value: Value
    """A complex tensor is a pair of reals here."""
    depends: int
    replayed: Any
    example: Any
    """An `Example`, or a number's hint if it is known."""
    memory: frozenset[Cell] = frozenset()
    """The cells in whose memory it may lie."""
    order: tuple[int, ...] | None = None
    """That of its axes in memory, if it is known."""


def end_of(x: Any) -> End:
    """In the current scope."""
    if not isinstance(x, torch.Tensor):
        number = node_of(x := _plain(x))
        if not number.is_symbolic():
            return End(const(number.value, dtypes.NATURAL[number.kind]), number.depends, x, x)
        outcome = scopes.outcome_of(number.value) if number.is_bool() else None
        return End(number.value if outcome is None else const(outcome), number.depends, x, number.known_hint)
    cell = active().cell_of(x)
    base, example = cell.base, cell.example
    doubted = (side.base for doubt in base.doubts for side in (doubt.source, doubt.result))
    is_known = (
        not cell.unknown_layout
        and example.is_dense
        and (cell is base or layout.is_plain(cell) or min(example.shape, default=2) > 1)
    )
    order = tuple(range(len(example.shape)) if layout.is_plain(cell) else example.order) if is_known else None
    return End(
        at_boundary(active().read(cell)),
        base.depends,
        x,
        example,
        frozenset([base, *base.aliases, *doubted]),
        order,
    )


def filler(blank: Blank, like: End) -> End:
    """What takes the place of a value that only the other side has."""
    is_usable = lambda size: not isinstance(size, Value) or (size.is_size and scopes.is_visible(size.scope))
    shape = [size if is_usable(size) else 0 for size in like.value.shape]
    shape = [0, *shape[1:]] if blank is Blank.EMPTY else shape
    value = full(shape, 0, like.value.dtype)
    if not isinstance(like.example, Example):
        zero = const(0, value.dtype).const.item()  # type: ignore[union-attr]
        return End(value, 0, zero, zero)
    hints = [max(getattr(size, "hint", size) or 0, 0) for size in shape[: len(like.example.shape)]]
    example = Example.dense(hints, like.example.dtype, like.order)
    return End(value, 0, torch.zeros((), dtype=example.dtype).expand(hints), example, order=like.order)


def as_python(value: Value, kind: Kind, example: Any, depends: int, site: Site, ends: Collection[End]) -> Any:
    """The tensor or number for what may be any of `ends`. `example` is its shape there, or its hint."""
    if not issubclass(kind.python, torch.Tensor):
        return wrap(Number(value, example, depends))
    tracer, orders = active(), {end.order for end in ends}
    order = orders.pop() if len(orders) == 1 else None
    value, example = (
        from_pair(value) if kind.dtype.is_complex else value,
        Example.dense(example, kind.dtype, order),
    )
    tracer.learn_sizes(value, example, False)
    cell = Cell(value, example, depends, order == tuple(range(kind.rank)))
    cell.unknown_layout = None if order is not None else site
    share_memory(cell, (other for end in ends for other in end.memory), site)
    return Traced.__new__(kind.python, tracer, cell, example, kind.device)  # type: ignore[arg-type]


def shape_in_example(value: Value, kind: Kind, otherwise: Callable[[], Any]) -> Any:
    hints: list[Any] = [size.hint if isinstance(size, Value) else size for size in value.shape[: kind.rank]]
    return tuple(otherwise()) if None in hints or min(hints, default=math.inf) < 0 else hints
