"""A typed starting point for an op, from its schema."""

import keyword
from typing import Any

import torch

from torchlib._torch import schema_of
from torchlib.authoring.overload import WITHOUT_EFFECT, name_of, target_of
from torchlib.errors import RegistrationError

_ANNOTATIONS = {
    "Tensor": "TAny",
    "number": "Scalar",
    "complex": "Scalar",
    "SymInt": "Size",
    "SymBool": "Scalar",
    "ScalarType": "torch.dtype",
    "Layout": "str",
    "MemoryFormat": "str",
    **{name: name for name in ("int", "float", "bool", "str")},
}
_ENUMS = ("ScalarType", "Layout", "MemoryFormat")
_BY_NAME = {"index": "Int64", "indices": "Int64", "mask": "Bool", "condition": "Bool"}
_IMPORTS = {
    "Any": "from typing import Any",
    "Sequence": "from collections.abc import Sequence",
    "torch.": "import torch",
}
_AUTHORING = ("Bool", "Int64", "Scalar", "Size", "TAny")


def _annotation(kind: Any, name: str = "") -> str:
    if isinstance(kind, torch.OptionalType):
        return f"{_annotation(kind.getElementType(), name)} | None"
    if isinstance(kind, torch.ListType):
        return f"Sequence[{_annotation(kind.getElementType(), name)}]"
    text = {"SymIntType": "SymInt", "SymBoolType": "SymBool"}.get(kind.kind(), str(kind))
    return (text == "Tensor" and _BY_NAME.get(name)) or _ANNOTATIONS.get(text, "Any")


def _parameter(argument: Any) -> str:
    name = argument.name + "_" * keyword.iskeyword(argument.name)
    annotation = _annotation(argument.real_type, argument.name)
    if not argument.has_default_value():
        return f"{name}: {annotation}"
    default = argument.default_value
    if isinstance(default, list):
        default = tuple(default)
    elif default is not None and str(argument.real_type).removeprefix("Optional[").rstrip("]") in _ENUMS:
        return f"{name}: {annotation.removesuffix(' | None')} | None = None"  # the schema has only its number
    return f"{name}: {annotation} = {default!r}"


def scaffold(name: str) -> str:
    name = name_of(name if "::" in name else f"aten::{name}")
    schema = schema_of(target_of(name))
    if schema is None:
        raise RegistrationError(f"{name} is a Python function, and has no schema")
    arguments = [
        a for a in schema.arguments if a.name not in WITHOUT_EFFECT and "Generator" not in str(a.type)
    ]
    parameters = [_parameter(a) for a in arguments if not a.kwarg_only]
    if keywords := [_parameter(a) for a in arguments if a.kwarg_only]:
        parameters += ["*", *keywords]
    results = [_annotation(result.real_type, result.name) for result in schema.returns]
    returns = f"tuple[{', '.join(results)}]" if len(results) > 1 else next(iter(results), "None")
    types = " ".join([*(p.partition(":")[2] for p in parameters), returns])

    options = [f'"{name}"']
    if "Sequence" in types or "None" in types:
        options.append("trace_only=True")
    imported = [word for word in _AUTHORING if word in types]
    if torch.Tag.pointwise in target_of(name).tags and any("TAny" in p for p in parameters):
        options.append("promote=COMMON")
        imported.insert(0, "COMMON")
    return "\n".join(
        [
            *(line for word, line in _IMPORTS.items() if word in types.replace("TAny", "")),
            f"from torchlib.authoring import {', '.join([*imported, 'op', 'torch_op'])}\n\n",
            f"# {schema}",
            f"@torch_op({', '.join(options)})",
            f"def {name.replace('::', '_').replace('.', '_').lower()}({', '.join(parameters)}) -> {returns}:",
            "    raise NotImplementedError",
        ]
    )
