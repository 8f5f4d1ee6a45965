"""A typed starting point for an op's translation, from its schema."""

import keyword

from torchlib._torch import schema_of
from torchlib.authoring.overload import WITHOUT_EFFECT, arguments_of, name_of, target_of
from torchlib.authoring.parameters import NO_DEFAULT, Argument

_ANNOTATIONS = {
    **{"int": "int", "SymInt": "Size", "float": "float", "bool": "bool", "str": "str", "number": "Scalar"},
    **{"ScalarType": "torch.dtype", "MemoryFormat": "str", "Tensor": "Value"},
}


def scaffold(op_name: str) -> str:
    """Source text. Only the first tensor gets a type variable, since the others may differ from it."""
    name = name_of(op_name)
    arguments = [a for a in arguments_of(name) if a.name not in WITHOUT_EFFECT | {"layout", "generator"}]
    first = next((argument for argument in arguments if argument.is_tensor), None)
    parameters = [_parameter(argument, argument is first) for argument in arguments]
    has_default = [argument.default is not NO_DEFAULT for argument in arguments]
    if has_default != sorted(has_default):
        parameters.insert(has_default.index(True), "*")
    schema = schema_of(target_of(name))
    results = [
        _annotation(str(r.type), "TAny" if first and not at else "Value")
        for at, r in enumerate(schema.returns if schema else ())
    ]
    returned = results[0] if len(results) == 1 else f"tuple[{', '.join(results)}]" if results else "None"
    function = name.replace("::", "_").replace(".", "_").lower()
    decorator = f'@torch_op("{name}", trace_only=True)'
    return f"{decorator}\ndef {function}({', '.join(parameters)}) -> {returned}:\n    ..."


def _parameter(argument: Argument, is_first_tensor: bool) -> str:
    name = argument.name + "_" * keyword.iskeyword(argument.name)
    annotation = _annotation(argument.type, "TAny" if is_first_tensor else "Value")
    is_enum = isinstance(argument.default, int) and (
        "ScalarType" in argument.type or "MemoryFormat" in argument.type
    )
    if argument.default is NO_DEFAULT or is_enum:
        return f"{name}: {annotation}" + (" = None" if is_enum else "")
    default = tuple(argument.default) if isinstance(argument.default, list) else argument.default
    return f"{name}: {annotation} = {default!r}"


def _annotation(schema_type: str, tensor: str) -> str:
    outer, _, inner = schema_type.removesuffix("]").partition("[")
    if outer == "Optional":
        return f"{_annotation(inner, tensor)} | None"
    if outer == "List":
        return f"Sequence[{_annotation(inner, tensor)}]"
    return tensor if outer == "Tensor" else _ANNOTATIONS.get(outer, "Any")
