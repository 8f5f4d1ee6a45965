"""Finding the tensors in whatever a model takes or returns, and putting others in their place."""

import copy
import dataclasses
import operator
import types
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import torch

from torchlib._torch import pytree
from torchlib.capture.flow.heap import is_plain_object
from torchlib.capture.tracer.numbers import SYMBOLIC

Path = tuple[Any, ...]
"""The keys from a container to one of its leaves."""


class Name(str):
    """A key that has a meaning, as those of dicts and dataclasses do and positions don't."""


class Attribute(Name):
    """A key into an object that is no ordinary container, such as a cache."""


def _attributes(x: Any) -> dict[str, Any]:
    slots = (
        name
        for kind in type(x).__mro__
        for name, slot in vars(kind).items()
        if type(slot) is types.MemberDescriptorType
    )
    return {**getattr(x, "__dict__", {}), **{name: getattr(x, name) for name in slots if hasattr(x, name)}}


def children(x: Any) -> dict[Any, Any] | None:
    """By key. None for a leaf."""
    if isinstance(x, Mapping):
        return {Name(key): child for key, child in x.items()}
    if isinstance(x, list | tuple):
        return dict(zip(map(Name, x._fields), x)) if pytree.is_namedtuple_instance(x) else dict(enumerate(x))  # type: ignore[union-attr]
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        return {Name(field.name): getattr(x, field.name, None) for field in dataclasses.fields(x)}
    if type(x) in pytree.SUPPORTED_NODES:
        return dict(enumerate(pytree.SUPPORTED_NODES[type(x)].flatten_fn(x)[0]))
    return {Attribute(name): child for name, child in _attributes(x).items()} if is_plain_object(x) else None


def _with_children(x: Any, new: list[Any], blank: Any) -> Any:
    result: Any
    if isinstance(x, Mapping):
        result = copy.copy(x) if isinstance(x, MutableMapping) else {}
        for key, child in zip(x, new):
            result[key] = child
    elif isinstance(x, list | tuple):
        result = (
            type(x)(*new)
            if pytree.is_namedtuple_instance(x)
            else (tuple if type(x) is torch.Size else type(x))(new)
        )
    elif type(x) in pytree.SUPPORTED_NODES and not dataclasses.is_dataclass(x):
        node = pytree.SUPPORTED_NODES[type(x)]
        result = node.unflatten_fn(new, node.flatten_fn(x)[1])
    else:
        result = copy.copy(x) if blank is None else blank
        for name, child in zip(children(x) or (), new):
            object.__setattr__(result, str(name), child)
    return result


def leaves(x: Any, path: Path = (), inside: tuple[int, ...] = ()) -> Iterator[tuple[Path, Any]]:
    found = None if isinstance(x, torch.Tensor) else children(x)
    if found is None:
        yield path, x
    elif id(x) not in inside:  # an object may refer to its owner
        for key, child in found.items():
            yield from leaves(child, (*path, key), (*inside, id(x)))


def replaced(whole: Any, replace: Callable[[Path, Any], Any]) -> Any:
    """`whole` with `replace(path, leaf)` for each leaf. Containers in which something changes are copies."""
    owners: dict[int, Any] = {}  # the copies of the objects that something inside them refers back to

    def visit(x: Any, path: Path, inside: tuple[int, ...]) -> Any:
        found = None if isinstance(x, torch.Tensor) else children(x)
        if found is None:
            return replace(path, x)
        if id(x) in inside:
            return owners.setdefault(id(x), copy.copy(x))
        new = [visit(child, (*path, key), (*inside, id(x))) for key, child in found.items()]
        return (
            x
            if all(map(operator.is_, new, found.values()))
            else _with_children(x, new, owners.pop(id(x), None))
        )

    return visit(whole, (), ())


def is_in_object(path: Path) -> bool:
    return any(type(key) is Attribute for key in path)


def results(returned: Any) -> list[tuple[Path, Any]]:
    """What becomes an output: each tensor and number, except for the plain numbers that objects hold."""
    is_number = lambda path, y: isinstance(y, int | float | complex) and not is_in_object(path)
    return [
        (path, y)
        for path, y in leaves(returned)
        if isinstance(y, (torch.Tensor, *SYMBOLIC)) or is_number(path, y)
    ]
