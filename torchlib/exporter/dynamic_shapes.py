"""The caller's description of dynamic dimensions, and the names that it gives them."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim
from torch.export.graph_signature import InputKind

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


def declared_names(
    program: torch.export.ExportedProgram, dynamic_shapes: Any, signature: inspect.Signature | None
) -> dict[tuple[str, int | None], str]:
    """The caller's name for each input and axis."""
    if not dynamic_shapes:
        return {}
    names: dict[tuple[str, int | None], str] = {}

    def entries(spec: Any) -> Any:
        return (
            spec.items()
            if isinstance(spec, dict)
            else enumerate(spec)
            if isinstance(spec, list | tuple)
            else ()
        )

    def visit(spec: Any, given: Any) -> None:
        if isinstance(given, torch.fx.Node):
            for axis, dim in (
                entries(spec) if isinstance(given.meta.get("val"), torch.Tensor) else [(None, spec)]
            ):
                if name := dim if isinstance(dim, str) else getattr(dim, "__name__", None):
                    names[given.name, axis and axis % given.meta["val"].dim()] = name
        elif isinstance(spec, dict) and isinstance(given, dict):
            for key, child in spec.items():
                visit(child, given.get(key))
        elif isinstance(given, dict | list | tuple):
            for (_, child), argument in zip(
                entries(spec), given.values() if isinstance(given, dict) else given
            ):
                visit(child, argument)

    args, kwargs = _placeholders_as_arguments(program)
    if signature is None:
        parameters = program.module_call_graph[0].signature.forward_arg_names or []
        visit(dynamic_shapes, dict(zip(parameters, args)) | kwargs)
    else:
        visit(dynamic_shapes, signature.bind(*args, **kwargs).arguments)
    return names


def _placeholders_as_arguments(program: torch.export.ExportedProgram) -> Any:
    """As `tree_unflatten`, but custom containers become lists, so that no user code runs."""
    placeholders = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"))
    remaining = (node for spec, node in placeholders if spec.kind == InputKind.USER_INPUT)

    def build(structure: Any) -> Any:
        if structure.is_leaf():
            return next(remaining)
        children = [build(child) for child in structure.children()]
        return dict(zip(structure.context, children)) if issubclass(structure.type, dict) else children

    return build(program.call_spec.in_spec)
