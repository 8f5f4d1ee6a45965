"""Giving the model's functions their rewritten code, for the length of a trace.

Rewritten code does with real values what the original does, so other threads may run it meanwhile.
"""

import collections
import contextlib
import gc
import inspect
import threading
import weakref
from collections.abc import Collection, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from torchlib.capture.flow import runtime
from torchlib.capture.rewriting.bytecode import with_twins
from torchlib.capture.rewriting.sites import GENERATED, nested
from torchlib.capture.rewriting.sources import from_source

_LOCK = threading.Lock()
_WANTED: collections.Counter[Any] = collections.Counter()
"""By `_key`, how many running traces want a function rewritten."""
_ORIGINALS: dict[FunctionType, CodeType] = {}
_FROM_SOURCE: weakref.WeakKeyDictionary[CodeType, dict[str, CodeType | None]] = weakref.WeakKeyDictionary()


class Rewrites:
    """Those of one export."""

    def __init__(self) -> None:
        self._functions: dict[CodeType, list[FunctionType]] = {}
        """Those that may run some code, or make a function that does."""
        self._all: list[FunctionType] = []

    def _of_file(self, file: str) -> list[FunctionType]:
        """Code does not know its functions, so they are looked for among all objects."""
        found = lambda: [x for x in self._all if x.__code__.co_filename == file]
        self._all = self._all if found() else _all_functions()
        return found()

    @contextlib.contextmanager
    def of(self, codes: Mapping[CodeType, dict[str, Any]]) -> Iterator[None]:
        for code in [code for code in codes if code not in self._functions]:
            self._functions[code] = _by_name(code, codes[code]) or self._of_file(code.co_filename)
        try:
            with _LOCK:
                _WANTED.update(map(_key, codes))
                _swap([function for functions in self._functions.values() for function in functions])
            yield
        finally:
            with _LOCK:
                _WANTED.subtract(map(_key, codes))
                for key in [key for key, count in _WANTED.items() if not count]:
                    del _WANTED[key]
                _swap([*_ORIGINALS])


def _key(code: CodeType) -> tuple[Any, ...]:
    """It stays the same when a function that the code defines is rewritten."""
    return code.co_filename, code.co_firstlineno, code.co_linetable, code.co_code


def _by_name(code: CodeType, namespace: dict[str, Any]) -> list[FunctionType]:
    """A function or a method that its module still has under its own name."""
    found: Any = namespace
    *classes, name = code.co_qualname.split(".")
    for outer in classes:
        found = getattr(found.get(outer), "__dict__", {})
    function = getattr(found := found.get(name), "__func__", found)
    function = inspect.unwrap(function) if type(function) is FunctionType else None
    is_it = type(function) is FunctionType and _key(_ORIGINALS.get(function, function.__code__)) == _key(code)
    return [function] if is_it else []  # type: ignore[list-item]


def _all_functions() -> list[FunctionType]:
    is_frozen = gc.get_freeze_count()  # as in a server that forks, and then they are not listed
    gc.unfreeze()
    functions = [x for x in gc.get_objects() if type(x) is FunctionType]
    if is_frozen:
        gc.freeze()
    return functions


def _swap(functions: Collection[FunctionType]) -> None:
    for function in functions:
        original = _ORIGINALS.get(function, function.__code__)
        if (new := _rewritten(original, function.__globals__)) is not original:
            _ORIGINALS[function], function.__code__ = original, new
        elif function in _ORIGINALS:
            function.__code__ = _ORIGINALS.pop(function)


def _rewritten(code: CodeType, names: dict[str, Any]) -> CodeType:
    """A function that makes a wanted one during the trace has to make it from the new code."""
    if _key(code) in _WANTED:
        by_file = _FROM_SOURCE.setdefault(code, {})  # code from two files can be equal
        if code.co_filename not in by_file:
            by_file[code.co_filename] = from_source(code, runtime)
        new = by_file[code.co_filename] or with_twins(code, names)
        GENERATED.update(nested(new))
        return new
    constants = tuple(_rewritten(x, names) if isinstance(x, CodeType) else x for x in code.co_consts)
    return (
        code if all(a is b for a, b in zip(constants, code.co_consts)) else code.replace(co_consts=constants)
    )
