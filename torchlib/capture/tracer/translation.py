"""Translating one functional op: by an override, by its overloads, or else by decomposing it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from torchlib._torch import pytree
from torchlib.authoring.dispatcher import dispatch
from torchlib.authoring.overload import name_of
from torchlib.authoring.registry import overloads_of
from torchlib.authoring.types import Weak
from torchlib.capture.aliasing import without_copy
from torchlib.capture.decomposition import decomposer
from torchlib.capture.tracer.calls import UNKNOWN_SIZE, Call
from torchlib.capture.tracer.examples import Example
from torchlib.capture.tracer.numbers import SYMBOLIC, Depends, Number, wrap
from torchlib.errors import StaticSizeError, UnsupportedError
from torchlib.graph import dtypes
from torchlib.graph.context import builder
from torchlib.graph.tensors import cast
from torchlib.graph.value import Value

if TYPE_CHECKING:
    from torchlib.capture.tracer.tracer import Tracer

_AUTOCAST_DTYPES = dtypes.HALVES | {torch.float32}


def translate(tracer: "Tracer", target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name = name_of(target)
    if name in tracer.overrides:
        return tracer.overrides[name](*args, **kwargs)
    if not overloads_of(name) and (view := without_copy(target)) is not target:
        return translate(tracer, view, args, kwargs)
    try:
        with builder().attempt():
            return dispatch(name, args, kwargs)
    except UnsupportedError as error:
        if decomposer(target) is None or tracer.decomposing.count(target) > 1:
            raise
        try:
            return _decompose(tracer, target, args, kwargs)
        except UnsupportedError as inner:
            if overloads_of(name):
                raise error from None
            if isinstance(inner, StaticSizeError):
                raise
            message = f"{name} has no translation, and its decomposition cannot be used: {inner}"
            raise UnsupportedError(message) from inner


def _decompose(outer: "Tracer", target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Trace the decomposition, if need be with PyTorch's shortcuts for the example's sizes."""
    leaves = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Value | Weak)]
    given = [x.value for x in leaves if isinstance(x, Weak) and x.value.formula is not None]
    given += [size for x in leaves if isinstance(x, Value) for size in x.shape if isinstance(size, Value)]
    for takes_shortcuts in (False, True):
        tracer = type(outer)(outer.overrides, True, (*outer.decomposing, target))
        tracer.outer, tracer.questions.takes_shortcuts = outer, takes_shortcuts
        try:
            with builder().attempt(), tracer.active():
                results = _trace(tracer, target, args, kwargs)
        except UnsupportedError:
            if takes_shortcuts or not given:
                raise
        except Exception as error:
            cause = f"PyTorch's decomposition fails: {str(error).partition(chr(10))[0]}"
            if takes_shortcuts or not given:
                raise StaticSizeError(cause, given) from error  # C++ that takes no symbolic sizes may be why
        else:
            return results


def _trace(tracer: "Tracer", target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    def traced(x: Any) -> Any:
        if isinstance(x, Weak):
            return wrap(
                Number(x.value, x.value.hint, Depends.VALUES if x.value.hint is None else Depends.SIZES)
            )
        if not isinstance(x, Value):
            return x
        hints = [size if isinstance(size, int) else size.hint for size in x.shape]
        example = Example.dense([UNKNOWN_SIZE if size is None else size for size in hints], x.dtype)
        tracer.learn_sizes(x, example, False)
        return tracer.tensor(x, example, Depends.VALUES)

    def untraced(y: Any) -> Any:
        if isinstance(y, torch.Tensor):
            return tracer.read(tracer.cell_of(y))
        return y.node.value if isinstance(y, SYMBOLIC) else y

    function: Any = decomposer(target)
    positional, named = pytree.tree_map(traced, (list(args), dict(kwargs)))
    with tracer.tracing():
        results = function(*positional, **named)
    if results is NotImplemented:
        raise UnsupportedError("PyTorch does not decompose it for these arguments")
    return (
        [pytree.tree_map(untraced, y) for y in results]
        if isinstance(results, list | tuple)
        else untraced(results)
    )


def with_autocast(call: Call, values: Any, expected: Any) -> Any:
    """Autocast casts an op's operands before the tracer sees them, but not inside a composite op."""
    example, result = (y[0] if isinstance(y, list) and y else y for y in (expected, values))
    if type(example) is not Example or not isinstance(result, Value) or result.dtype == example.dtype:
        return values
    convert = lambda x: cast(x, example.dtype.to_real()) if x.dtype in _AUTOCAST_DTYPES else x
    return translate(
        call.tracer, call.step.target, *pytree.tree_map_only(Value, convert, (call.args, call.kwargs))
    )
