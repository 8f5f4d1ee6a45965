"""Getting a symbolic size past a schema that takes a plain number, as that of `hann_window(n)` does.

PyTorch's argument parser would fix the size. So it is given the example's number, and the symbol is put back
when the ATen call arrives.
"""

import functools
import types
from typing import Any

import torch

from torchlib._torch import schema_of
from torchlib.capture.aliasing import base_name
from torchlib.capture.tracer.numbers import SYMBOLIC, node_of


def _is_plain(kind: Any) -> bool:
    return (
        _is_plain(kind.getElementType()) if kind.containedTypes() else kind.kind() in ("IntType", "FloatType")
    )


@functools.lru_cache(maxsize=4096)
def plain_places(function: Any) -> frozenset[int | str]:
    """The positions and names at which some overload of a built-in function takes a plain int or float."""
    is_builtin = isinstance(function, types.BuiltinFunctionType | types.MethodDescriptorType)
    packet = (
        is_builtin
        and not function.__name__.startswith("__")
        and getattr(torch.ops.aten, function.__name__, None)
    )
    schemas = [schema_of(getattr(packet, name)) for name in packet.overloads()] if packet else []
    return frozenset(
        place
        for schema in schemas
        if any("Tensor" in str(result.type) for result in schema.returns)
        for at, argument in enumerate(schema.arguments)
        if _is_plain(argument.real_type) and "dim" not in argument.name
        for place in (at, argument.name)
    )


def _items(x: Any) -> list[Any]:
    return [*x] if isinstance(x, list | tuple) else [x]


def _hints(x: Any) -> Any:
    return [*map(_hints, x)] if isinstance(x, list | tuple) else x.node.hint if isinstance(x, SYMBOLIC) else x


class PlainNumbers:
    def __init__(self) -> None:
        self._name = ""
        self._withheld: dict[int | str, Any] = {}
        """By position or name, the arguments of the function that is being called."""

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        given = {
            place: x for place, x in (*enumerate(args), *kwargs.items()) if place in plain_places(function)
        }
        withheld = {place: x for place, x in given.items() if any(isinstance(n, SYMBOLIC) for n in _items(x))}
        if not withheld:
            return function(*args, **kwargs)
        self._name, self._withheld = function.__name__, withheld
        hinted = lambda place, x: _hints(x) if place in withheld else x
        try:
            return function(
                *map(hinted, range(len(args)), args), **{k: hinted(k, x) for k, x in kwargs.items()}
            )
        finally:
            self._withheld = {}
            for number in (n for x in withheld.values() for n in _items(x)):  # those that never arrived
                node_of(number).guard_int()

    def restore(self, target: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """An ATen call with the symbols in place of the example's numbers."""
        if not self._withheld or base_name(target) != self._name:
            return args, kwargs
        arguments = schema_of(target).arguments
        positional = [argument for argument in arguments if not argument.kwarg_only]
        sent = (
            {a.name: a.default_value for a in positional}
            | dict(zip((a.name for a in positional), args))
            | kwargs
        )
        for at, name in enumerate(argument.name for argument in arguments):
            for place in {at, name} & self._withheld.keys():
                is_list, items = isinstance(sent.get(name), list), _items(self._withheld[place])
                items *= (
                    len(sent[name]) if is_list and len(items) == 1 else 1
                )  # `int[2]` takes one number too
                if _hints(items) == _items(sent.get(name)):
                    sent[name] = items if is_list else items[0]
                    del self._withheld[place]
        return [sent.pop(argument.name) for argument in positional], sent
