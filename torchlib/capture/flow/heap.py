"""The Python objects that an arm or a loop's body can change, so that its changes can be found and undone."""

import collections
import contextlib
import dataclasses
import enum
import functools
import io
import itertools
import sys
import traceback
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from torchlib._torch import is_untraced
from torchlib.capture.origin import STANDARD_MODULES, following, model_frames
from torchlib.capture.tracer.numbers import SYMBOLIC
from torchlib.capture.tracer.tensor import Traced

_DEEPEST = 6
"""How many containers deep to look below a variable or a module."""
_LONGEST = 10_000
_SIMPLE = {bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device, range}

Contents = dict[Any, Any]


class Blank(enum.Enum):
    UNSET = enum.auto()
    """A variable without a value, or one that nothing will read. Anything may take its place."""
    ABSENT = enum.auto()
    """A key that a container does not have."""
    EMPTY = enum.auto()
    """A tensor without rows, whose dtype is not known yet."""


class Unmergeable(Exception):
    """Why a branch or a loop cannot be kept in the graph."""


class Carrier:
    """One of torchlib's own objects whose attributes are the model's state."""


@dataclasses.dataclass(eq=False)
class _Names:
    """Some of the globals of a module or the attributes of a class, or the slots of an object."""

    owner: Any
    names: list[str]


@dataclasses.dataclass(eq=False)
class _Attributes:
    """Those that the model has set on a tensor. They may come and go, unlike `_Names`."""

    owner: torch.Tensor


def contents(x: Any) -> Contents:
    kind = type(x)
    if kind is _Attributes:
        return {name: y for name, y in vars(x.owner).items() if name not in Traced.__annotations__}
    if kind is types.CellType:
        with contextlib.suppress(ValueError):
            return {None: x.cell_contents}
        return {None: Blank.UNSET}
    if kind is _Names:
        if type(x.owner) is dict:
            return {name: x.owner.get(name, Blank.ABSENT) for name in x.names}
        return {name: getattr(x.owner, name, Blank.ABSENT) for name in x.names}
    if issubclass(kind, np.ndarray | bytearray):
        return {None: x.tobytes() if kind is not bytearray else bytes(x)}
    if issubclass(kind, set):
        return {item: item for item in x}
    return dict(x.items()) if issubclass(kind, dict) else dict(enumerate(x))


def fill(x: Any, new: Contents) -> None:
    kind = type(x)
    if kind is types.CellType:
        x.cell_contents = new[None]
        if new[None] is Blank.UNSET:
            del x.cell_contents
    elif kind is _Attributes:
        for name in contents(x).keys() - new.keys():
            del vars(x.owner)[name]
        vars(x.owner).update(new)
    elif kind is _Names:
        is_dict, old = type(x.owner) is dict, contents(x)
        for name, value in ((name, value) for name, value in new.items() if value is not old[name]):
            if value is Blank.ABSENT:
                x.owner.pop(name) if is_dict else delattr(x.owner, name)
            else:
                x.owner.__setitem__(name, value) if is_dict else setattr(x.owner, name, value)
    elif issubclass(kind, np.ndarray | bytearray):
        x[:] = new[None] if kind is bytearray else np.frombuffer(new[None], x.dtype).reshape(x.shape)
    elif issubclass(kind, dict):  # a subclass may forbid these, or do more in them
        base: Any = collections.OrderedDict if issubclass(kind, collections.OrderedDict) else dict
        base.clear(x)
        for entry in new.items():
            base.__setitem__(x, *entry)
    else:
        x.clear()
        (x.update if issubclass(kind, set) else x.extend)(new.values())


def _is_same(a: Contents, b: Contents) -> bool:
    return a.keys() == b.keys() and all(
        x is (y := b[key]) or (type(x) is type(y) is bytes and x == y) for key, x in a.items()
    )


def is_plain_object(x: Any) -> bool:
    """Whether it is there to hold attributes, unlike a function, a module or a lock."""
    kind = type(x)
    is_standard = kind.__module__.partition(".")[0] in STANDARD_MODULES
    if kind is types.SimpleNamespace:
        return True
    return not (is_standard or isinstance(x, (type, enum.Enum, torch.nn.Module, torch.Tensor, *SYMBOLIC)))


def _is_users(module: str) -> bool:
    package = module.partition(".")[0]
    return package not in STANDARD_MODULES and package not in ("torch", "torchlib", "numpy")


class Heap:
    """All that some functions can reach, as it is now."""

    def __init__(self, functions: Iterable[Any]) -> None:
        self.saved: dict[int, tuple[Any, Contents]] = {}
        """By id, each container with its contents."""
        self.names: dict[int, str] = {}
        """By id, the variable that a cell is, or else the one through which a container was found."""
        self.of_modules: set[int] = set()
        """The ids of the dicts that hold the modules' attributes."""
        self._seen: dict[Any, Any] = {}
        for function in functions:
            self._visit(function, "", -1)

    def _visit(self, x: Any, name: str, depth: int) -> None:
        kind = type(x)
        if kind in _SIMPLE or id(x) in self._seen or issubclass(kind, SYMBOLIC):
            return
        if issubclass(kind, torch.Tensor):
            if (key := ("attributes", id(x))) not in self._seen and depth <= _DEEPEST:
                self._seen[key] = None
                self._save(_Attributes(x), name, depth + 1)
            return
        if issubclass(kind, torch.nn.Module):
            self.of_modules.add(id(vars(x)))
            depth = 0
        elif depth > _DEEPEST:
            return
        self._seen[id(x)] = x
        if kind is types.FunctionType:
            for variable, cell in zip(x.__code__.co_freevars, x.__closure__ or ()):
                self._save(cell, variable, depth + 1)
        elif issubclass(kind, dict | list | set | collections.deque | bytearray | np.ndarray):
            if (x.size * (x.dtype != object) if issubclass(kind, np.ndarray) else len(x)) <= _LONGEST:
                self._save(x, name, depth + 1)
        elif issubclass(kind, Iterator) and not issubclass(kind, io.IOBase) and depth <= 1:
            raise Unmergeable(f"it may take items from the iterator {name}, which cannot be put back")
        for inner in self._parts(x):
            if type(inner) is _Names:
                self._save(inner, name, depth + 1)
            else:
                self._visit(inner, name, depth + (type(inner) is not dict))

    def _parts(self, x: Any) -> Iterator[Any]:
        kind = type(x)
        if issubclass(kind, tuple):
            yield from x
        elif kind is types.FunctionType:
            yield from (x.__defaults__, x.__kwdefaults__)
        elif kind is types.MethodType:
            yield from (x.__self__, x.__func__)
        elif kind is types.BuiltinMethodType:  # as in `add = items.append`
            yield x.__self__
        elif kind is functools.partial:
            yield from (x.func, x.args, x.keywords)
        elif issubclass(kind, type) and _is_users(str(x.__module__)):
            is_data = lambda name, value: not (name.startswith("__") or hasattr(type(value), "__get__"))
            yield from (
                _Names(x, [name for name, value in vars(x).items() if is_data(name, value)]),
                *x.__bases__,
            )
        elif issubclass(kind, Carrier | torch.nn.Module | types.SimpleNamespace) or _is_users(
            str(kind.__module__)
        ):
            slots = [
                name
                for base in kind.__mro__
                for name, slot in vars(base).items()
                if type(slot) is types.MemberDescriptorType and "__slots__" in vars(base)
            ]
            yield from (
                kind,
                getattr(x, "__dict__", None),
                *[_Names(x, slots)] * (bool(slots) and _is_users(str(kind.__module__))),
            )

    def _save(self, container: Any, name: str, depth: int) -> None:
        if id(container) not in self.saved:
            self.saved[id(container)], self.names[id(container)] = (
                (container, found := contents(container)),
                name,
            )
            for key, x in found.items():
                if type(x) not in _SIMPLE and (
                    type(x) is not collections.OrderedDict or x or "_hooks" not in str(key)
                ):
                    self._visit(x, name, depth)

    def add_globals(self, frame: types.FrameType) -> None:
        """Those that a function names, before it runs."""
        namespace = frame.f_globals
        for name in frame.f_code.co_names:
            if name in namespace and (key := (id(namespace), name)) not in self._seen:
                self._seen[key] = namespace
                self._save(_Names(namespace, [name]), name, 2)

    def holds(self, x: Any) -> bool:
        return id(x) in self._seen

    def before(self, key: int) -> Contents:
        return self.saved[key][1]

    def undo(self) -> dict[int, Contents]:
        """Put everything back. Gives, by id, what the changed containers held."""
        changes = {}
        for key, (container, before) in self.saved.items():
            if not _is_same(before, after := contents(container)):
                changes[key] = after
                fill(container, before)
        return changes

    def apply(self, changes: Mapping[int, Contents]) -> None:
        for key, new in changes.items():
            fill(self.saved[key][0], new)

    def sole_holder(self, x: Any) -> tuple[Any, Any] | None:
        """The container and the key of the only reference to `x`, so that a copy can take its place."""
        places = self.references(x)
        return places[0] if len(places) == 1 and places[0][0] is not None else None

    def references(self, x: Any) -> list[tuple[Any, Any]]:
        """All that the running model has. A container is None where it is a tuple or a plain variable."""
        everything, variables = Heap(()), set()
        everything.saved = dict(self.saved)
        for frame in model_frames():
            for name, y in dict(frame.f_locals).items():
                variables |= {(frame.f_code.co_name, name)} if y is x else set()
                with contextlib.suppress(Unmergeable):
                    everything._visit(y, name, 0)
        places = [
            (holder, key) for holder, held in everything.saved.values() for key, y in held.items() if y is x
        ]
        tuples = (y for y in (self._seen | everything._seen).values() if issubclass(type(y), tuple))
        cells = sum(type(holder) is types.CellType for holder, _ in places)
        return places + [(None, None)] * (
            max(len(variables) - cells, 0) + sum(z is x for y in tuples for z in y)
        )

    def is_garbage(self, key: int, dead: Collection[int]) -> bool:
        """Whether a container is one of the `dead` variables, or is held by one of them alone."""
        container = self.saved[key][0]
        if key in dead or not any(
            self.before(cell)[None] is container for cell in dead if cell in self.saved
        ):
            return key in dead
        return self.sole_holder(container) is not None


def watching_globals(heaps: Iterable[Heap], also: Callable[..., None]) -> Any:
    """Inside, each function that the model calls adds its globals to the heaps. What an import does stays."""
    seen, outermost = set[int](), sys._getframe(1)

    def on_call(frame: types.FrameType, *_: Any) -> None:
        if id(code := frame.f_code) in seen:
            return
        if _is_users(str(frame.f_globals.get("__name__"))):
            callers = itertools.takewhile(
                lambda entry: entry[0] is not outermost, traceback.walk_stack(frame)
            )
            if is_untraced() or any(caller.f_code.co_name == "<module>" for caller, _ in callers):
                return
            for heap in heaps:
                heap.add_globals(frame)
        seen.add(id(code))
        also(frame)

    return following(on_call)
