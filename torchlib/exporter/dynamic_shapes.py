"""The caller's description of dynamic dimensions, and the names that it gives them."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim

from torchlib._torch import pytree


def without_names(dynamic_shapes: Any) -> Any:
    """`torch.export` takes no strings."""
    if not any(isinstance(leaf, str) for leaf in pytree.tree_leaves(dynamic_shapes)):
        return dynamic_shapes
    return pytree.tree_map_only(str, lambda _: Dim.DYNAMIC, dynamic_shapes)


def in_signature_order(module: torch.nn.Module, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    names = list(inspect.signature(module.forward).parameters)
    return dict(
        sorted(kwargs.items(), key=lambda item: names.index(item[0]) if item[0] in names else len(names))
    )


def from_dynamic_axes(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    dynamic_axes: Mapping[str, Any],
    input_names: Sequence[str],
    output_names: Sequence[str],
) -> Any:
    """The same as `dynamic_shapes`. An input goes by its entry in `input_names`, or its parameter's name."""
    parameters = [*list(inspect.signature(module.forward).parameters)[: len(args)]]
    parameters += [""] * (len(args) - len(parameters)) + list(kwargs)
    names, unused = iter(input_names), set(dynamic_axes) - set(output_names)

    def axes_of(leaf: Any, parameter: str) -> dict[int, Any] | None:
        if not isinstance(leaf, torch.Tensor):
            return None
        name = next(names, parameter)
        unused.discard(name)
        axes = dynamic_axes.get(name) or {}
        named = axes if isinstance(axes, Mapping) else dict.fromkeys(axes, Dim.DYNAMIC)
        if not all(isinstance(axis, int) and -leaf.dim() <= axis < leaf.dim() for axis in named):
            raise ValueError(
                f"dynamic_axes gives {name!r} the axes {list(named)}, but it has {leaf.dim()} dimensions"
            )
        return {axis % leaf.dim(): dim for axis, dim in named.items()}

    shapes = torch.export.ShapesCollection()
    for parameter, argument in zip(parameters, [*args, *kwargs.values()]):
        for leaf in pytree.tree_leaves(argument):
            if axes := axes_of(leaf, parameter):
                shapes[leaf] = axes
    if unused:
        raise ValueError(
            f"dynamic_axes names {sorted(unused)}, which are not among the input and output names"
        )
    return shapes.dynamic_shapes(module, args, dict(kwargs))


def dimension_names(dynamic_shapes: Any, arguments: dict[str, Any]) -> dict[str, str]:
    """The caller's name for each symbol. `arguments` holds the traced stand-in of each argument."""
    names: dict[str, str] = {}

    def visit(spec: Any, given: Any) -> None:
        if isinstance(given, torch.SymInt):
            name = spec if isinstance(spec, str) else getattr(spec, "__name__", None)
            if name and not given.node.expr.is_number:
                names.setdefault(str(given.node.expr), name)
        elif isinstance(spec, dict) and isinstance(given, torch.Tensor | dict):
            for key, child in spec.items():
                visit(child, given.shape[key] if isinstance(given, torch.Tensor) else given.get(key))
        elif isinstance(spec, list | tuple):
            children = given.shape if isinstance(given, torch.Tensor) else _children(given)
            for child, argument in zip(spec, children):
                visit(child, argument)

    visit(dynamic_shapes, arguments)
    return names


def _children(container: Any) -> list[Any]:
    return pytree.tree_leaves(container, is_leaf=lambda x: x is not container)
