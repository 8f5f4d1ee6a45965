"""`torch_op`, and the overloads that it has registered."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import onnxscript

from torchlib.authoring.overload import Overload, name_of
from torchlib.authoring.promotion import Promotion
from torchlib.authoring.scripting import scripted
from torchlib.errors import RegistrationError

# Tuples, replaced whole, so that they can key the dispatcher's cache and be read from any thread.
_OVERLOADS: dict[str, tuple[Overload, ...]] = {}


def torch_op(
    names: Any,
    *,
    trace_only: bool = False,
    promote: Promotion | None = None,
    when: Mapping[str, Any] | None = None,
    since: int = 0,
    keeps_half: bool = False,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function as a translation of one or more ops.

    Args:
        names: "aten::add.Tensor", a `torch.ops` overload, or a list or tuple of them.
        trace_only: Run the body as Python, so that it can look at ranks, shapes and lists.
            Otherwise it is compiled as ONNX Script.
        promote: How the inputs of the first type variable are brought to one dtype. A `dtype`
            argument, if the op has one, takes precedence.
        when: Attribute values that select this overload. A tuple means any of its members.
        since: The first opset in which to use it.
        keeps_half: The body is accurate in half precision, so `target="onnx"` need not widen it.
    """
    op_names = tuple(map(name_of, names if isinstance(names, list | tuple) else [names]))
    choices = {key: value if isinstance(value, tuple) else (value,) for key, value in (when or {}).items()}

    def register(given: Callable[..., Any]) -> Callable[..., Any]:
        function = given.function if isinstance(given, onnxscript.OnnxFunction) else given
        function = function if trace_only else inspect.unwrap(function)  # a traced body keeps its decorators
        run = function if trace_only else scripted(function)
        _add(
            [
                Overload(n, function, run, not trace_only, promote, choices, since, keeps_half, op_names)
                for n in op_names
            ]
        )
        return run

    return register


def _add(overloads: Sequence[Overload]) -> None:
    updated = {}
    for overload in overloads:
        others = overloads_of(overload.op_name)
        if not overload.is_builtin:  # the tests check built-in ones, which keeps the import fast
            others = tuple(other for other in others if not _is_redefinition(overload, other))
            check(overload, others)
        updated[overload.op_name] = (*others, overload)
    _OVERLOADS.update(updated)


def _is_redefinition(new: Overload, old: Overload) -> bool:
    """As when a notebook cell is run again."""
    same_name = (new.function.__module__, new.function.__qualname__) == (
        old.function.__module__,
        old.function.__qualname__,
    )
    return same_name and new.name not in ("_", "<lambda>") and new.is_ambiguous_with(old)


def check(overload: Overload, others: Sequence[Overload]) -> None:
    """Raise unless the overload fits its schema and can be told from the others."""
    overload.validate()
    for other in others:
        if other is not overload and overload.is_ambiguous_with(other):
            raise RegistrationError(
                f"{overload.name} and {other.name} are ambiguous overloads of {overload.op_name}: "
                "make them differ in a dtype, an attribute, `when` or `since`"
            )


def overloads_of(op_name: str) -> tuple[Overload, ...]:
    return _OVERLOADS.get(op_name, ())


def all_overloads() -> list[Overload]:
    return [overload for name in sorted(_OVERLOADS) for overload in _OVERLOADS[name]]


@contextlib.contextmanager
def temporary_registrations() -> Iterator[None]:
    """Forget on exit whatever was registered inside."""
    saved = dict(_OVERLOADS)
    try:
        yield
    finally:
        for name in _OVERLOADS.keys() - saved.keys():
            del _OVERLOADS[name]
        _OVERLOADS.update(saved)
