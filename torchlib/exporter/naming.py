"""The names of inputs, outputs and nodes, and where in the user's model a node came from."""

import os
import re
from collections.abc import Sequence
from typing import Any

import torch

_FRAME = re.compile(r'File "(.+)", line (\d+), in .*\n\s*(.*)')
_LIBRARY_FOLDERS = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)


def _check(names: Sequence[str], count: int, kind: str) -> None:
    if isinstance(names, str) or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"{kind}_names must be a list of non-empty strings, not {names!r}")
    if len(set(names)) < len(names):
        raise ValueError(f"{kind}_names has duplicates: {list(names)}")
    if len(names) > count:
        raise ValueError(f"{kind}_names has {len(names)} names, but the model has {count} {kind}s")


def input_names(defaults: Sequence[Any], given: Sequence[str]) -> list[str]:
    _check(given, len(defaults), "input")
    names = [*given, *defaults[len(given) :]]
    _check(names, len(defaults), "input")
    return names


def check_output_names(given: Sequence[str], count: int, inputs: Sequence[str]) -> None:
    _check(given, count, "output")
    if shared := sorted(set(inputs) & set(given)):
        raise ValueError(f"{shared} cannot name both an input and an output")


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


def module_path(node: torch.fx.Node | None) -> str:
    stack = node.meta.get("nn_module_stack") if node else None
    return next(reversed(stack.values()))[0] if stack else ""


def node_prefix(node: torch.fx.Node | None) -> str:
    """Netron reads slashes as nesting."""
    path = module_path(node)
    return f"{path}/" if path else ""


def users_line(frames: Sequence[tuple[Any, ...]]) -> str:
    """The innermost frame of the user's code, as "file:line: text"."""
    own = [frame for frame in frames if not frame[0].startswith(_LIBRARY_FOLDERS)]
    return "{}:{}: {}".format(*own[-1]) if own else ""


def source_line(node: torch.fx.Node) -> str:
    return users_line(_FRAME.findall(node.meta.get("stack_trace") or ""))


def source_metadata(node: torch.fx.Node | None) -> dict[str, str]:
    return {"torchlib.op": str(node.target), "torchlib.source": source_line(node)} if node else {}
