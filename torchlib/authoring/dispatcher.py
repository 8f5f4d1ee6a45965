"""Choosing the overload for a call, converting the arguments, and running it."""

import contextlib
import contextvars
import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from torchlib.authoring.matching import Given, Match, match
from torchlib.authoring.overload import Overload, arguments_of
from torchlib.authoring.parameters import NO_DEFAULT, Annotation, Argument
from torchlib.authoring.promotion import Operand
from torchlib.authoring.registry import overloads_of
from torchlib.authoring.scripting import evaluating
from torchlib.authoring.types import Weak
from torchlib.errors import DispatchError
from torchlib.graph import dtypes
from torchlib.graph.context import builder, op
from torchlib.graph.tensors import cast
from torchlib.graph.value import Value

logger = logging.getLogger(__name__)
_RECORD: contextvars.ContextVar[list[Overload] | None] = contextvars.ContextVar("record", default=None)
_OMITTED = object()
_FLOAT16 = torch.finfo(torch.float16)
_NUMBERS = {kind: Operand(dtype, is_number=True, is_static=True) for kind, dtype in dtypes.NATURAL.items()}


@contextlib.contextmanager
def recording() -> Iterator[list[Overload]]:
    """Collect the overloads that are run inside."""
    used: list[Overload] = []
    token = _RECORD.set(used)
    try:
        yield used
    finally:
        _RECORD.reset(token)
        if (outer := _RECORD.get()) is not None:
            outer += used


def dispatch(op_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Translate one call of an op into the current builder."""
    overloads = overloads_of(op_name)
    if not overloads:
        raise DispatchError(f"{op_name} has no translation")
    arguments = arguments_of(op_name)
    bound = _bind(op_name, arguments, args, kwargs)
    selectors = _selectors(overloads)
    call = tuple(_describe(x, argument, argument.name in selectors) for x, argument in zip(bound, arguments))
    half_is_native = builder().target.keeps_half and all(
        _fits_half(x) for x, a in zip(bound, arguments) if a.is_operand
    )
    chosen = _choose(overloads, call, builder().opset, half_is_native, torch.get_default_dtype())
    logger.debug(
        "%s: %s (%s match)", op_name, chosen.overload.name, "perfect" if chosen.is_perfect else "nearest"
    )
    if (used := _RECORD.get()) is not None:
        used.append(chosen.overload)
    return _run(chosen, bound)


class _Namespace:
    """`aten.sum.dim_IntList(x, [0])` or `aten.exp(x)`: another op, with its promotion and dispatch."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, part: str) -> Any:
        if part in ("__wrapped__", "__signature__", "__name__"):
            raise AttributeError(part)
        return _Namespace(self._name + ("" if self._name.endswith("::") else ".") + part)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return dispatch(self._name.removesuffix(".default"), args, kwargs)


aten = _Namespace("aten::")


def _bind(
    op_name: str, arguments: list[Argument], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Any]:
    bound = [*args, *(kwargs.get(argument.name, _OMITTED) for argument in arguments[len(args) :])]
    if len(args) > len(arguments) or sum(x is not _OMITTED for x in bound) != len(args) + len(kwargs):
        raise DispatchError(
            f"{op_name} takes {[a.name for a in arguments]}, not {len(args)} arguments and {list(kwargs)}"
        )
    for at, (x, argument) in enumerate(zip(bound, arguments)):
        if isinstance(x, torch.memory_format | torch.device | torch.layout):
            bound[at] = None if x is torch.strided else str(x)
        elif "List" in argument.type and not (x is None or x is _OMITTED or isinstance(x, list | tuple)):
            bound[at] = [x]  # a schema's `int[2]` also accepts one number
    return bound


@functools.cache
def _selectors(overloads: tuple[Overload, ...]) -> set[str]:
    return {key for overload in overloads for key in overload.when}


def _describe(x: Any, argument: Argument, with_value: bool) -> Given:
    if x is _OMITTED:
        return Given(
            (), is_default=argument.default is not NO_DEFAULT, value=_key(argument.default, with_value)
        )
    is_list = isinstance(x, list | tuple)
    items = [_describe_item(item, argument) for item in (x if is_list else [x])]
    is_plain = all(not isinstance(item, Operand) or item.is_static for item in items)
    is_default = is_plain and (list(x) if is_list else x) == argument.default
    return Given(tuple(dict.fromkeys(items)), is_list, is_default, _key(x, with_value and is_plain))


def _key(value: Any, wanted: bool) -> Any:
    return (tuple(value) if isinstance(value, list) else value) if wanted else None


def _describe_item(x: Any, argument: Argument) -> Any:
    if isinstance(x, Value):
        return Operand(x.dtype, is_number=not argument.is_tensor, is_0d=x.dims == ())
    if isinstance(x, Weak):
        return Operand(x.value.dtype, is_number=True)
    return _NUMBERS.get(type(x)) or (x if x is None or isinstance(x, str | torch.dtype) else type(x))


def _fits_half(x: Any) -> bool:
    """Whether a Python number would keep its magnitude in float16."""
    if type(x) in (int, float):
        return not x or _FLOAT16.smallest_normal <= abs(x) <= _FLOAT16.max
    return not isinstance(x, Weak)


@functools.lru_cache(maxsize=1 << 14)
def _choose(
    overloads: tuple[Overload, ...], call: tuple[Given, ...], opset: int, half_is_native: bool, _: Any
) -> Match:
    """The last argument is the default dtype, on which promotion depends."""
    matches = [match(overload, call, opset, half_is_native) for overload in overloads]
    usable = sorted((m for m in matches if not m.mismatches), key=lambda m: m.distance)
    op_name = overloads[0].op_name
    if not usable:
        reasons = "".join(f"\n  {m.overload.name}: {m.explain()}" for m in matches)
        raise DispatchError(f"no overload of {op_name} fits:{reasons}")
    if len(usable) > 1 and usable[0].distance == usable[1].distance:
        raise DispatchError(
            f"{usable[0].overload.name} and {usable[1].overload.name} are ambiguous for {op_name}"
        )
    return usable[0]


def _run(chosen: Match, bound: list[Any]) -> Any:
    overload, named = chosen.overload, {}
    for parameter, at in zip(overload.parameters, overload.positions):
        given = (
            chosen.defaults[parameter.name] if parameter.name in chosen.defaults or at is None else bound[at]
        )
        casts, annotation = chosen.casts.get(parameter.name), parameter.annotation
        if isinstance(given, list | tuple):
            items = [_convert(item, annotation, casts) for item in given]
            # A list of sizes for a parameter that is one tensor becomes a 1-d tensor.
            is_packed = annotation.tensor and not annotation.is_list
            named[parameter.name] = op.Reshape(items, [-1]) if is_packed else items
        else:
            named[parameter.name] = _convert(given, annotation, casts)
    with contextlib.nullcontext() if overload.is_builtin else evaluating():
        result = overload.run(**named)
    if not chosen.narrowed:
        return result
    if not isinstance(result, list | tuple):
        return _narrow(result, overload.results[:1], chosen)
    last = len(overload.results) - 1
    return [_narrow(y, overload.results[min(at, last) :][:1], chosen) for at, y in enumerate(result)]


def _convert(x: Any, annotation: Annotation, casts: tuple[torch.dtype, torch.dtype] | None) -> Any:
    x = x.value if isinstance(x, Weak) else x
    if x is None or casts is None:
        return int(dtypes.to_onnx(x)) if isinstance(x, torch.dtype) and annotation.kind == "int" else x
    dtype, computed = casts
    # PyTorch rounds a tensor to the result's dtype, but computes with a scalar at full precision.
    is_scalar = not isinstance(x, Value) or x.dims == ()
    return cast(x if is_scalar and dtype in _KEEP_SCALARS else cast(x, dtype), computed)


_KEEP_SCALARS = dtypes.FLOATS | dtypes.COMPLEX


def _narrow(y: Any, declared: list[Annotation], chosen: Match) -> Any:
    """Cast a result of a widened type variable back. Undeclared results are recognised by dtype."""
    for tensor, (dtype, computed) in chosen.narrowed.items():
        if isinstance(y, Value) and all(a.tensor == tensor for a in declared):
            if y.dtype == computed:
                return cast(y, dtype)
            if y.dtype == computed.to_real():  # such as the modulus of a complex number
                return cast(y, dtype.to_real())
    return y
