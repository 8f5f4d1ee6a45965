"""The names of inputs, outputs and nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir

from torchlib.capture.origin import Origin


def _check(names: Sequence[str], count: int, kind: str) -> None:
    if isinstance(names, str) or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"{kind}_names must be a list of non-empty strings, not {names!r}")
    if len(set(names)) < len(names):
        raise ValueError(f"{kind}_names has duplicates: {list(names)}")
    if len(names) > count:
        raise ValueError(f"{kind}_names has {len(names)} names, but the model has {count} {kind}s")


def input_names(defaults: Sequence[Any], given: Sequence[str]) -> list[str]:
    """Spare names are ignored: old scripts list optional inputs, and weights."""
    _check(given, len(given), "input")
    names = [*given[: len(defaults)], *defaults[len(given) :]]
    _check(names, len(defaults), "input")
    return names


def check_output_names(given: Sequence[str], count: int, inputs: Sequence[str]) -> None:
    _check(given, count, "output")
    if shared := sorted(set(inputs) & set(given)):
        raise ValueError(f"{shared} cannot name both an input and an output")


def with_axis_names(shape: ir.Shape, names: Mapping[int, str], inputs: Sequence[ir.Value]) -> ir.Shape:
    """An input's name for a size is not given to another size: a runtime would take them to be equal."""
    taken = {str(size) for x in inputs for size in x.shape or ()}
    given = [names.get(axis, names.get(axis - len(shape))) for axis in range(len(shape))]
    is_kept = lambda size, name: isinstance(size, int) or name is None or {name, str(size)} & taken
    return ir.Shape([size if is_kept(size, name) else name for size, name in zip(shape, given)])


def output_keys(structure: Any, path: tuple[str, ...] = (), is_keyed: bool = False) -> list[str | None]:
    """For each output, its path if that passes through a dict, a dataclass or a named tuple."""
    if structure.is_leaf():
        return [".".join(path) if is_keyed else None]
    children, keys = structure.children(), getattr(structure.context, "_fields", structure.context)
    if (
        isinstance(keys, list | tuple) and keys and isinstance(keys[0], list)
    ):  # a dataclass's fields, then its Nones
        keys = keys[0]
    is_named = (
        isinstance(keys, list | tuple)
        and len(keys) == len(children)
        and all(isinstance(k, str | int) for k in keys)
    )
    return [
        name
        for key, child in zip(keys if is_named else range(len(children)), children)
        for name in output_keys(child, (*path, str(key)), is_keyed or is_named)
    ]


def node_prefix(origin: Origin | None) -> str:
    """Netron reads slashes as nesting."""
    return f"{origin.module}/" if origin and origin.module else ""


def source_metadata(origin: Origin | None) -> dict[str, str]:
    return {"torchlib.op": str(origin.op), "torchlib.source": origin.source} if origin and origin.op else {}
