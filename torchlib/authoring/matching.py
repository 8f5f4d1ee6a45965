"""Matching one overload against a description of a call."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from torchlib.authoring.overload import Overload, arguments_of
from torchlib.authoring.parameters import NO_DEFAULT, Annotation, Parameter
from torchlib.authoring.promotion import Operand
from torchlib.authoring.types import Dtypes
from torchlib.graph import dtypes

_CATEGORIES = [bool, int, float, complex]
_COMPUTED_IN = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}


@dataclasses.dataclass(frozen=True)
class Given:
    """All that dispatch may know of one argument, and so the key of its cache."""

    items: tuple[Any, ...]
    """The distinct kinds of item: an Operand, a dtype, a string or None. Empty if it was left out."""
    is_list: bool = False
    is_default: bool = False
    value: Any = None
    """Only for an argument that some overload's `when` names."""

    @property
    def is_none(self) -> bool:
        return self.items == (None,) and not self.is_list

    @property
    def is_omitted(self) -> bool:
        return not self.items and not self.is_list

    def __str__(self) -> str:
        text = " and ".join(repr(item) if isinstance(item, str) else str(item) for item in self.items)
        return f"a list of {text or 'nothing'}" if self.is_list else text


@dataclasses.dataclass
class Match:
    """How to call an overload, or why it cannot be called."""

    overload: Overload
    mismatches: list[tuple[Any, ...]] = dataclasses.field(default_factory=list)
    """Each is a format string and its arguments."""
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)
    casts: dict[str, tuple[torch.dtype, torch.dtype]] = dataclasses.field(default_factory=dict)
    """For an input: the dtype that PyTorch gives it, and the one in which the body sees it."""
    narrowed: dict[Dtypes, tuple[torch.dtype, torch.dtype]] = dataclasses.field(default_factory=dict)
    """The same, for the annotations whose results are cast back."""
    widenings: int = 0
    conversions: int = 0

    @property
    def is_perfect(self) -> bool:
        return not (self.mismatches or self.widenings or self.conversions)

    @property
    def distance(self) -> tuple[int, ...]:
        """Smaller is better. Users' overloads win, but not at the price of casting tensors."""
        o = self.overload
        return self.widenings, o.is_builtin, self.conversions, -len(o.when), -o.since, len(self.defaults)

    def explain(self) -> str:
        return "; ".join(text.format(*values) for text, *values in self.mismatches)


def match(overload: Overload, call: Sequence[Given], opset: int, half_is_native: bool) -> Match:
    result, arguments = Match(overload), arguments_of(overload.op_name)
    if opset < overload.since:
        result.mismatches.append(("it needs opset {}", overload.since))
    requested = None
    for at, (argument, given) in enumerate(zip(arguments, call)):
        if argument.name in overload.when and given.value not in overload.when[argument.name]:
            wanted = " or ".join(map(repr, overload.when[argument.name]))
            result.mismatches.append(("{} is {!r}, not {}", argument.name, given.value, wanted))
        if argument.name == "dtype" and given.items:
            requested = given.items[0]
        if at not in overload.positions and not (
            given.is_default or given.is_none or overload.handles(argument.name)
        ):
            result.mismatches.append(("it has no parameter for {} ({})", argument.name, given))

    groups: dict[str, list[tuple[Parameter, Operand]]] = {}
    for parameter, position in zip(overload.parameters, overload.positions):
        given = Given(()) if position is None else call[position]
        if given.is_omitted or given.is_none:
            given = _fill_in(
                result, parameter, given, NO_DEFAULT if position is None else arguments[position].default
            )
        if parameter.annotation.tensor:
            operands = [item for item in given.items if isinstance(item, Operand)]
            # A list of plain `Value`s may mix dtypes, as indices and masks do.
            if not (parameter.annotation.is_list and parameter.annotation.tensor == Dtypes(dtypes.ALL)):
                groups.setdefault(parameter.variable or parameter.name, []).extend(
                    (parameter, x) for x in operands
                )
            if len(operands) < sum(
                item is not None or not parameter.annotation.optional_items for item in given.items
            ):
                _reject(result, parameter, given)
        elif parameter.name not in result.defaults:
            _match_attribute(result, parameter, given)
    for variable, members in groups.items():
        if members:
            is_promoted = variable == overload.promoted_variable
            _match_inputs(result, members, requested if is_promoted else None, is_promoted, half_is_native)
    return result


def _reject(result: Match, parameter: Parameter, given: Any) -> None:
    result.mismatches.append(("{} is {}, but it accepts {}", parameter.name, given, parameter.annotation))


def _fill_in(result: Match, parameter: Parameter, given: Given, schema_default: Any) -> Given:
    """Choose the value of a parameter whose argument is absent or None."""
    annotation, value = parameter.annotation, parameter.default
    if given.is_none and annotation.tensor:
        value = None
    elif value is NO_DEFAULT:
        value = None if given.is_none or schema_default is NO_DEFAULT else schema_default
    if value is None and not (annotation.optional and (annotation.tensor or not result.overload.scripted)):
        result.mismatches.append(("it needs a value for {}", parameter.name))
    result.conversions += given.is_none and not annotation.tensor
    result.defaults[parameter.name] = value
    if type(value) in dtypes.NATURAL:
        return Given((Operand(dtypes.NATURAL[type(value)], is_number=True, is_static=True),))
    return Given(())


def _match_attribute(result: Match, parameter: Parameter, given: Given) -> None:
    annotation = parameter.annotation
    costs = [_conversion(item, annotation) for item in given.items]
    if None in costs or (given.is_list != annotation.is_list and annotation.kind != "any"):
        _reject(result, parameter, given)
    result.conversions += any(costs)


def _conversion(item: Any, annotation: Annotation) -> int | None:
    """0 if the item is of the attribute's type, 1 if it converts without loss, else None."""
    kind = annotation.kind
    if kind == "any" or (item is None and annotation.optional_items):
        return 0
    if isinstance(item, torch.dtype):
        return 0 if kind in ("dtype", "int") else None
    if not isinstance(item, Operand):
        return 0 if kind == "str" and isinstance(item, str) else None
    if kind == "scalar":
        return 0
    if kind in ("dtype", "str") or not (item.is_static or kind == "size"):
        return None
    wanted = {"bool": bool, "int": int, "size": int, "float": float}[kind]
    gap = _CATEGORIES.index(wanted) - _CATEGORIES.index(item.python_type)
    return None if gap < 0 else min(gap, 1)


def _match_inputs(
    result: Match,
    members: list[tuple[Parameter, Operand]],
    requested: torch.dtype | None,
    is_promoted: bool,
    half_is_native: bool,
) -> None:
    """Settle the one dtype of the inputs that share a type variable."""
    overload, tensor = result.overload, members[0][0].annotation.tensor
    assert tensor is not None
    if is_promoted and overload.promote:
        operands = [x for _, x in members]
        dtype = computed = requested or overload.promote.result_dtype(operands)
        if overload.promote.computes_wide(operands) and not (half_is_native and overload.keeps_half):
            computed = _COMPUTED_IN.get(dtype, dtype)
    else:
        dtype = computed = _shared_dtype(result, members, tensor.allowed)
    if computed not in tensor.allowed:
        wider = [d for d in dtypes.WIDER.get(computed, ()) if d in tensor.allowed]
        if not wider:
            for parameter in dict.fromkeys(parameter.name for parameter, _ in members):
                result.mismatches.append(
                    ("{} is {}, but it accepts {}", parameter, dtypes.name(dtype), members[0][0].annotation)
                )
            return
        result.widenings += 1 + dtypes.WIDER[computed].index(wider[0])
        computed = wider[0]
    if computed != dtype and (tensor.variable or members[0][0] is overload.parameters[0]):
        result.narrowed[tensor] = dtype, computed
    result.casts.update((parameter.name, (dtype, computed)) for parameter, _ in members)


def _shared_dtype(
    result: Match, members: list[tuple[Parameter, Operand]], allowed: frozenset[torch.dtype]
) -> torch.dtype:
    """Without promotion, only conversions that lose nothing bring inputs together."""
    tensors = [x for _, x in members if not x.is_number]
    if tensors:
        widest = max(
            tensors, key=lambda x: len([y for y in tensors if x.dtype in dtypes.WIDER.get(y.dtype, ())])
        )
    else:
        widest = max((x for _, x in members), key=lambda x: _CATEGORIES.index(x.python_type))
        if widest.dtype == torch.int64 and not allowed & dtypes.INTS and widest.is_static:
            result.conversions += 1
            return torch.float64
    for parameter, x in members:
        if x.is_number and _CATEGORIES.index(x.python_type) <= _CATEGORIES.index(widest.python_type):
            continue
        if widest.dtype in dtypes.WIDER.get(x.dtype, ()):
            result.widenings += 1
        elif x.dtype != widest.dtype:
            result.mismatches.append(("{} is {}, but it must match {}", parameter.name, x, widest))
    return widest.dtype
