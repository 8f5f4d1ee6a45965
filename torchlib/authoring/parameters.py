"""Reading an op function's signature, and fitting it to an ATen schema."""

import collections.abc
import dataclasses
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any

import onnxscript
import torch

from torchlib.authoring.types import Dtypes
from torchlib.errors import RegistrationError
from torchlib.graph import dtypes
from torchlib.graph.value import Value

NO_DEFAULT = inspect.Parameter.empty
_ATTRIBUTE_KINDS = {int: "int", float: "float", bool: "bool", str: "str", torch.dtype: "dtype", Any: "any"}


@dataclasses.dataclass(frozen=True)
class Annotation:
    tensor: Dtypes | None = None
    """Set for an input."""
    kind: str = "any"
    """For an attribute: int, float, bool, str, dtype, size, scalar or any."""
    is_list: bool = False
    optional: bool = False
    optional_items: bool = False

    def __str__(self) -> str:
        text = self.kind
        if self.tensor:
            names = sorted(map(dtypes.name, self.tensor.allowed))
            text = "any tensor" if self.tensor.allowed == dtypes.ALL else " | ".join(names)
        return f"a list of {text}" if self.is_list else text


@dataclasses.dataclass(frozen=True)
class Parameter:
    name: str
    annotation: Annotation
    default: Any = NO_DEFAULT

    @property
    def variable(self) -> str | None:
        return self.annotation.tensor.variable if self.annotation.tensor else None


def read_annotation(hint: Any) -> Annotation:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        mark = arguments[1]
        return Annotation(mark) if isinstance(mark, Dtypes) else Annotation(kind=mark)
    if origin in (typing.Union, types.UnionType):
        members = [read_annotation(member) for member in arguments if member is not type(None)]
        merged = members[0] if len(members) == 1 else _any_of(members, hint)
        return dataclasses.replace(merged, optional=len(members) < len(arguments))
    if origin in (list, collections.abc.Sequence):
        item = read_annotation(arguments[0])
        return dataclasses.replace(item, is_list=True, optional=False, optional_items=item.optional)
    if isinstance(hint, typing.TypeVar):
        members = [read_annotation(member) for member in hint.__constraints__ or [hint.__bound__ or Value]]
        return _any_of(members, hint, hint.__name__)
    if hint is Value or hint is onnxscript.onnx_types.TensorType:
        return Annotation(Dtypes(dtypes.ALL))
    if isinstance(hint, type) and issubclass(hint, onnxscript.onnx_types.TensorType):
        return Annotation(
            Dtypes(
                frozenset(
                    d
                    for d in dtypes.ALL - {torch.complex32}
                    if dtypes.to_onnx(d) == typing.cast(Any, hint).dtype
                )
            )
        )
    if hint in _ATTRIBUTE_KINDS:
        return Annotation(kind=_ATTRIBUTE_KINDS[hint])
    raise RegistrationError(f"{hint!r} is neither a tensor type nor an attribute type")


def _any_of(members: list[Annotation], hint: Any, variable: str | None = None) -> Annotation:
    sets = [member.tensor.allowed for member in members if member.tensor]
    if len(sets) < len(members):
        raise RegistrationError(f"only tensor types can form a union, unlike {hint!r}; use Size or Scalar")
    return Annotation(Dtypes(frozenset().union(*sets), variable))


def read_signature(function: Callable[..., Any]) -> tuple[list[Parameter], list[Annotation]]:
    """The parameters and the declared results. An unannotated parameter is a tensor, or as its default."""
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        raise RegistrationError(f"the annotations of {function.__name__} cannot be read: {error}") from error
    parameters = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise RegistrationError(f"{function.__name__} must name each of its parameters, unlike *{name}")
        implied = type(parameter.default) if type(parameter.default) in _ATTRIBUTE_KINDS else Value
        annotation = read_annotation(hints.get(name, implied))
        if parameter.default is None:
            annotation = dataclasses.replace(annotation, optional=True)
        parameters.append(Parameter(name, annotation, parameter.default))
    returned = hints.get("return", type(None))
    results = typing.get_args(returned) if typing.get_origin(returned) is tuple else [returned]
    return parameters, [read_annotation(r) for r in results if r not in (type(None), Ellipsis)]


@dataclasses.dataclass(frozen=True)
class Argument:
    """One argument of an ATen schema."""

    name: str
    type: str = ""
    default: Any = NO_DEFAULT

    @property
    def is_tensor(self) -> bool:
        return "Tensor" in self.type

    @property
    def is_operand(self) -> bool:
        return self.is_tensor or "number" in self.type

    @property
    def may_be_absent(self) -> bool:
        return self.default is not NO_DEFAULT or self.type.startswith("Optional")


def fit(parameters: list[Parameter], arguments: list[Argument]) -> list[int | None]:
    """Each parameter's position in the schema: by name, or else for an input by position."""
    names = [argument.name for argument in arguments]
    positions = [names.index(n) if (n := p.name.removesuffix("_")) in names else None for p in parameters]
    for at, parameter in enumerate(parameters[: len(arguments)]):
        if (
            positions[at] is None
            and at not in positions
            and parameter.annotation.tensor
            and arguments[at].is_operand
        ):
            positions[at] = at
    return positions
