"""Twins of `len`, `int`, `float`, `min`, `max` and a few more, which keep a size symbolic.

The originals demand a plain number. When one does, the model is traced again, and in that Python module a
twin takes its name for the length of each line that calls it. `type(n) is int` never sees a twin.
"""

import builtins
import collections
import contextlib
import dis
import functools
import math
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch

from torchlib.capture.origin import following
from torchlib.capture.tracer.numbers import SYMBOLIC, Int, node_of
from torchlib.capture.tracer.tensor import Traced

Namespace = dict[str, Any]
"""The globals of a Python module."""


class NeedsTwins(BaseException):  # not an Exception, which the model might catch
    def __init__(self, namespace: Namespace) -> None:
        self.namespace = namespace


def _len(x: Any) -> Any:
    is_rows = isinstance(x, Traced) and type(x).__len__ is torch.Tensor.__len__ and x.dim()
    return x.shape[0] if is_rows else len(x)


def _on_numbers(original: Callable[..., Any], symbolic: Callable[..., Any]) -> Callable[..., Any]:
    def twin(*args: Any, **kwargs: Any) -> Any:
        numbers = [x.item() if isinstance(x, Traced) else x for x in args]
        is_symbolic = any(isinstance(x, SYMBOLIC) for x in numbers)
        return symbolic(*numbers) if is_symbolic else original(*numbers, **kwargs)

    return twin


def _float(x: Any) -> Any:
    return x.__sym_float__() if isinstance(x, SYMBOLIC) else float(x)


def _extreme(original: Callable[..., Any], beats: Any, of_numbers: Any, of_tensor: Any) -> Callable[..., Any]:
    def of_two(a: Any, b: Any) -> Any:
        if len({(x.dtype, x.dim()) for x in (a, b) if torch.is_tensor(x)}) == 1:
            return torch.where(beats(b, a), b, a)
        if not all(isinstance(x, int | float) for x in (a, b)):
            return original(a, b)
        hints = [node_of(x).known_hint for x in (a, b)]
        # Of an int and a float, Python gives either as it is. The graph would always give a float.
        is_int = None not in hints and type(hints[0]) is not type(hints[1]) and type(original(hints)) is int
        return original(a, b) if is_int else of_numbers(a, b)

    def twin(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not args:
            return original(*args, **kwargs)
        if len(args) == 1 and isinstance(x := args[0], Traced) and x.dim() == 1 and not x.is_floating_point():
            return of_tensor(x)
        items = list(args[0]) if len(args) == 1 else args
        is_traced = any(isinstance(x, (Traced, *SYMBOLIC)) for x in items)
        return functools.reduce(of_two, items) if is_traced else original(items)

    return twin


class _NumPyInt(Int):
    def item(self) -> Int:
        return Int(self.node)


def _product(x: Any, *args: Any, **kwargs: Any) -> Any:
    is_sizes = isinstance(x, list | tuple) and any(isinstance(n, SYMBOLIC) for n in x)
    if not is_sizes or args or kwargs:
        return np.prod(x, *args, **kwargs)
    product = math.prod(x)
    return _NumPyInt(product.node) if type(product) is Int else product


def _module_with(module: types.ModuleType, **twins: Any) -> Any:
    return type("Twin", (), {"__getattr__": lambda _, name: twins.get(name) or getattr(module, name)})()


_MATH: dict[str, Callable[..., Any]] = {
    "sqrt": _on_numbers(math.sqrt, lambda x: x.__sym_sqrt__()),
    "pow": _on_numbers(math.pow, lambda x, y: _float(x) ** _float(y)),
}
_TWINS: dict[int, Any] = {
    id(len): _len,
    id(int): _on_numbers(int, lambda x: x + 0 if isinstance(x, torch.SymBool) else math.trunc(x)),
    id(float): _on_numbers(float, _float),
    id(max): _extreme(max, operator.gt, torch.sym_max, torch.amax),
    id(min): _extreme(min, operator.lt, torch.sym_min, torch.amin),
    id(map): lambda function, *args, **kwargs: map(_TWINS.get(id(function)) or function, *args, **kwargs),
    id(np): _module_with(np, prod=_product),
    id(math): _module_with(math, **_MATH),
    **{id(getattr(math, name)): twin for name, twin in _MATH.items()},
}


@functools.lru_cache(maxsize=1024)
def _globals_loaded(code: CodeType) -> dict[Any, dict[str, bool]]:
    """By line, each global name, and whether it is only loaded to be called."""
    lines: dict[Any, dict[str, bool]] = collections.defaultdict(dict)
    for load in dis.get_instructions(code):
        if load.opname == "LOAD_GLOBAL" and load.positions and load.arg is not None:
            names = lines[load.positions.lineno]
            names[load.argval] = names.get(load.argval, True) and bool(load.arg & 1)
    return dict(lines)


def _twins_at(frame: FrameType) -> dict[str, Any]:
    loaded = _globals_loaded(frame.f_code).get(frame.f_lineno, {})
    found = {name: frame.f_globals.get(name, vars(builtins).get(name)) for name in loaded}
    return {
        name: _TWINS[id(x)]
        for name, x in found.items()
        if id(x) in _TWINS and (loaded[name] or isinstance(x, types.ModuleType))
    }


def request(frame: FrameType, namespaces: Sequence[Namespace]) -> None:
    """Start again if a twin might spare the question that `frame` asks."""
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("numpy."):
        frame = frame.f_back
    is_branch = "JUMP" in (name := dis.opname[frame.f_code.co_code[frame.f_lasti]]) or name == "TO_BOOL"
    if not is_branch and not any(frame.f_globals is known for known in namespaces) and _twins_at(frame):
        raise NeedsTwins(frame.f_globals)


@contextlib.contextmanager
def standing_in(namespaces: Sequence[Namespace]) -> Iterator[None]:
    ids, undo = set(map(id, namespaces)), contextlib.ExitStack()

    def follow(frame: Any, event: str, _: Any) -> Any:
        if id(frame.f_globals) not in ids:
            return None
        undo.close()
        if event == "return":  # to the middle of a line
            frame = frame.f_back
            while frame and id(frame.f_globals) not in ids:
                frame = frame.f_back
        for name, twin in _twins_at(frame).items() if frame else ():
            namespace = frame.f_globals
            if name in namespace:
                undo.callback(namespace.__setitem__, name, namespace[name])
            else:
                undo.callback(namespace.pop, name, None)
            namespace[name] = twin
        return follow

    with undo, following(follow):
        yield
