"""One translation of one op."""

import dataclasses
import difflib
import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any

import torch

from torchlib._torch import OpOverload, schema_of
from torchlib.authoring.parameters import NO_DEFAULT, Annotation, Argument, Parameter, fit, read_signature
from torchlib.authoring.promotion import Promotion
from torchlib.errors import RegistrationError

PYTHON_NAMESPACES = ("operator", "math", "torch", "builtins")
"""Functions on sizes, which FX graphs call directly. They have no schema."""

WITHOUT_EFFECT = {
    "device",
    "pin_memory",
    "non_blocking",
    "requires_grad",
    "implicit",
    "cudnn_enable",
    "cudnn_enabled",
}
"""Arguments that do not change an op's values, and that no overload need mention."""


def name_of(target: Any) -> str:
    """The name under which an FX target is registered, such as "aten::add.Tensor"."""
    if isinstance(target, str):
        return target.removesuffix(".default").removeprefix("_")
    if isinstance(target, OpOverload):
        return f"{target.namespace}::{target.__name__}".removesuffix(".default")
    module = (getattr(target, "__module__", None) or "").lstrip("_")
    return f"{module}::{getattr(target, '__name__', target)}"


@functools.cache
def target_of(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    if not base:
        raise RegistrationError(f"{name!r} is not of the form 'namespace::op' or 'namespace::op.overload'")
    holder = (
        importlib.import_module(namespace)
        if namespace in PYTHON_NAMESPACES
        else getattr(torch.ops, namespace)
    )
    packet = getattr(holder, base, None)
    if packet is None:
        close = difflib.get_close_matches(base, dir(holder), n=1)
        raise RegistrationError(
            f"there is no op {name}" + (f"; did you mean {namespace}::{close[0]}?" if close else "")
        )
    if namespace in PYTHON_NAMESPACES:
        return packet
    if (overload or "default") not in packet.overloads():
        raise RegistrationError(
            f"there is no op {name}; the overloads of {base} are {', '.join(packet.overloads())}"
        )
    return getattr(packet, overload or "default")


@functools.cache
def arguments_of(name: str) -> list[Argument]:
    schema = schema_of(target_of(name))
    if schema is None:
        return [Argument(f"operand {at}", "number", None) for at in range(3)]
    return [
        Argument(a.name, str(a.real_type), a.default_value if a.has_default_value() else NO_DEFAULT)
        for a in schema.arguments
    ]


@dataclasses.dataclass(eq=False)
class Overload:
    op_name: str
    function: Callable[..., Any]
    """As its author wrote it."""
    run: Callable[..., Any]
    scripted: bool
    promote: Promotion | None
    when: Mapping[str, tuple[Any, ...]]
    since: int
    keeps_half: bool
    sibling_names: tuple[str, ...]
    """Every op that the same declaration names."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def is_builtin(self) -> bool:
        return self.function.__module__.startswith("torchlib.ops.")

    @functools.cached_property
    def _signature(self) -> tuple[list[Parameter], list[Annotation]]:
        return read_signature(self.function)

    @property
    def parameters(self) -> list[Parameter]:
        return self._signature[0]

    @property
    def results(self) -> list[Annotation]:
        return self._signature[1]

    @functools.cached_property
    def positions(self) -> list[int | None]:
        """Where in the schema each parameter's argument is. None if only a sibling op has it."""
        return self._fit(self.op_name)

    def _fit(self, name: str) -> list[int | None]:
        if name.partition("::")[0] in PYTHON_NAMESPACES:
            return [at if at < 3 else None for at in range(len(self.parameters))]
        return fit(self.parameters, arguments_of(name))

    @functools.cached_property
    def promoted_variable(self) -> str | None:
        return next((p.variable for p in self.parameters if p.variable), None) if self.promote else None

    def handles(self, argument: str) -> bool:
        """Whether an argument is provided for without a parameter."""
        return (
            argument in self.when
            or argument in WITHOUT_EFFECT
            or (argument == "dtype" and bool(self.promote))
        )

    def validate(self) -> None:
        arguments, faults = arguments_of(self.op_name), []
        fits = [self._fit(name) for name in self.sibling_names]
        for at, (parameter, position) in enumerate(zip(self.parameters, self.positions)):
            if position is None and (parameter.default is NO_DEFAULT or all(f[at] is None for f in fits)):
                faults.append(f"the schema has no argument {parameter.name!r}")
            elif position is not None and (fault := _type_fault(parameter, arguments[position])):
                faults.append(fault)
        for at, argument in enumerate(arguments):
            if at not in self.positions and not argument.may_be_absent and not self.handles(argument.name):
                faults.append(f"it lacks the required argument {argument.name!r}")
        names = [argument.name for argument in arguments]
        faults += [
            f"`when` names {key!r}, which is not in the schema" for key in self.when if key not in names
        ]
        if self.promote and not self.promoted_variable:
            faults.append("`promote` needs an input annotated with a type variable")
        if faults:
            schema = schema_of(target_of(self.op_name))
            raise RegistrationError(f"{self.name} does not fit {schema or self.op_name}: {'; '.join(faults)}")

    def is_ambiguous_with(self, other: "Overload") -> bool:
        """Whether some call would match both perfectly, with nothing to choose between them."""
        if (self.is_builtin, self.since, self.when.keys()) != (
            other.is_builtin,
            other.since,
            other.when.keys(),
        ):
            return False
        mine, theirs = (
            {at: p for at, p in zip(o.positions, o.parameters) if at is not None} for o in (self, other)
        )
        return (
            all(any(value in other.when[key] for value in values) for key, values in self.when.items())
            and mine.keys() == theirs.keys()
            and all(_overlap(mine[at].annotation, theirs[at].annotation) for at in mine)
        )


def _type_fault(parameter: Parameter, argument: Argument) -> str | None:
    annotation = parameter.annotation
    if annotation.kind == "any" and not annotation.tensor:
        return None
    is_text, is_list = "str" in argument.type, "List" in argument.type
    if annotation.tensor:
        fits = not is_text and (annotation.is_list == is_list or not argument.is_tensor)
    elif argument.is_tensor:
        fits = False
    else:
        is_numeric = any(word in argument.type for word in ("int", "float", "bool", "number"))
        fits = annotation.is_list == is_list and (not is_numeric if annotation.kind == "str" else not is_text)
    return (
        None
        if fits
        else f"{parameter.name!r} is declared as {annotation}, but the schema says {argument.type}"
    )


def _overlap(a: Annotation, b: Annotation) -> bool:
    if a.tensor and b.tensor:
        return bool(a.tensor.allowed & b.tensor.allowed)
    return a.kind == b.kind and not (a.tensor or b.tensor)
