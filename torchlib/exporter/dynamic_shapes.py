"""The caller's description of dynamic dimensions, in any of its forms."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim

from torchlib._torch import collected_shapes, dimension_hint_kind
from torchlib.exporter import containers
from torchlib.exporter.containers import Path
from torchlib.exporter.interface import Interface

Axes = dict[Any, Any]
"""A name or a `Dim` for each dynamic axis of a tensor. For an int that is dynamic, the axis is None."""


def dynamic_inputs(interface: Interface, dynamic_shapes: Any, input_names: Sequence[str]) -> dict[Path, Axes]:
    if (
        isinstance(dynamic_shapes, Mapping)
        and not dynamic_shapes.keys() <= {*interface.arguments, *interface.kwargs}
        and dynamic_shapes.keys() <= set(input_names)
    ):
        tensors = zip(input_names, (leaf for leaf in interface.leaves if torch.is_tensor(leaf[1])))
        return {path: _axes(name, x, dynamic_shapes.get(name)) for name, (path, x) in tensors}
    if isinstance(dynamic_shapes, torch.export.ShapesCollection):
        shapes = collected_shapes(dynamic_shapes)
        found = ((path, x, shapes.get(id(x))) for path, x in containers.leaves(interface.arguments))
    else:
        found = _match(_by_parameter(interface, dynamic_shapes), interface.arguments, ())  # type: ignore[assignment]
    return {path: axes for path, x, spec in found if (axes := _axes(interface.default_name(path), x, spec))}


def _by_parameter(interface: Interface, spec: Any) -> Any:
    """The entries for `*args` and `**kwargs` may be grouped, or stand among the others."""
    arguments, (rest, keywords) = interface.arguments, interface.variadic
    if isinstance(spec, Mapping):
        loose = {
            name: spec[name] for name in spec if name in arguments.get(keywords, ()) and name not in arguments
        }
        return {name: spec[name] for name in spec if name not in loose} | ({keywords: loose} if loose else {})
    if not isinstance(spec, list | tuple):
        return spec
    counts = [len(x) if name in (rest, keywords) else 1 for name, x in arguments.items()]
    is_group = lambda name, entry: name not in (rest, keywords) or not _is_axes(entry)
    if len(spec) != sum(counts) or (len(spec) == len(counts) and all(map(is_group, arguments, spec))):
        return spec
    entries = iter(spec)
    return [
        [next(entries) for _ in x] if name in (rest, keywords) else next(entries)
        for name, x in arguments.items()
    ]


def _is_dim(spec: Any) -> bool:
    return isinstance(spec, str | int | Dim) or dimension_hint_kind(spec) is not None


def _is_axes(spec: Any) -> bool:
    """Whether it describes one tensor, as `{0: "batch"}` and `["batch", None]` do."""
    entries = spec.values() if isinstance(spec, Mapping) else spec if isinstance(spec, list | tuple) else ()
    is_keyed = isinstance(spec, Mapping) and not all(isinstance(key, int) for key in spec)
    return not is_keyed and any(map(_is_dim, entries)) and all(x is None or _is_dim(x) for x in entries)


def _match(spec: Any, x: Any, path: Path) -> Iterator[tuple[Path, Any, Any]]:
    found = None if isinstance(x, torch.Tensor) else containers.children(x)
    if spec is None:
        return
    if found is None:
        yield path, x, spec
        return
    place = ".".join(map(str, path)) or "the arguments"
    tensors = [(inner, y) for inner, y in containers.leaves(x, path) if torch.is_tensor(y)]
    is_object = any(type(key) is containers.Attribute for key in found)
    if path and isinstance(spec, Mapping) and _is_axes(spec) and not isinstance(x, Mapping):  # one for all
        yield from ((inner, y, spec) for inner, y in tensors)
    elif isinstance(spec, Mapping):
        if unknown := [key for key in spec if str(key) not in map(str, found)]:
            raise ValueError(
                f"dynamic_shapes names {unknown}, which are not among {[*map(str, found)]} in {place}"
            )
        for key, child in found.items():
            yield from _match(next((spec[k] for k in spec if str(k) == str(key)), None), child, (*path, key))
    elif is_object and len(entries := [*_flattened(spec)]) == len(tensors):
        yield from ((*tensor, entry) for tensor, entry in zip(tensors, entries))
    elif not is_object and isinstance(spec, list | tuple) and len(spec) == len(found):
        for entry, (key, child) in zip(spec, found.items()):
            yield from _match(entry, child, (*path, key))
    else:
        count = len(tensors if is_object else found)
        raise ValueError(f"dynamic_shapes needs {count} entries for {place}, unlike {spec!r}")


def _flattened(spec: Any) -> Iterator[Any]:
    if isinstance(spec, list | tuple) and not _is_axes(spec):
        yield from (entry for item in spec for entry in _flattened(item))
    else:
        yield spec


def _axes(name: str, x: Any, spec: Any) -> Axes:
    is_dynamic = lambda dim: not (dim is None or type(dim) is int or dimension_hint_kind(dim) == "STATIC")
    if not isinstance(x, torch.Tensor):
        if _is_dim(spec) and is_dynamic(spec) and not (type(x) is int or isinstance(x, torch.SymInt)):
            raise ValueError(f"{name} cannot be dynamic: it is a {type(x).__name__}, not a tensor or an int")
        return {None: spec} if _is_dim(spec) and is_dynamic(spec) else {}
    named = dict(enumerate(spec)) if isinstance(spec, list | tuple) else spec or {}
    if not isinstance(named, Mapping) or not all(dim is None or _is_dim(dim) for dim in named.values()):
        raise ValueError(f"the dynamic axes of {name} must be like {{0: 'batch'}}, not {spec!r}")
    if not all(isinstance(axis, int) and -x.dim() <= axis < x.dim() for axis in named):
        raise ValueError(f"{name} is given the dynamic axes {list(named)}, but it has {x.dim()} dimensions")
    return {axis % x.dim(): dim for axis, dim in named.items() if is_dynamic(dim)}


def from_dynamic_axes(
    interface: Interface,
    dynamic_axes: Mapping[str, Any],
    input_names: Sequence[str],
    output_names: Sequence[str],
) -> dict[Path, Axes]:
    """An input goes by its entry in `input_names`, or else by its default name."""
    tensors = [(path, x) for path, x in interface.leaves if torch.is_tensor(x)]
    names = [*input_names, *(interface.default_name(path) for path, _ in tensors[len(input_names) :])]
    aliases = [
        name if name in dynamic_axes or at < len(input_names) else str(path[0])
        for at, (name, (path, _)) in enumerate(zip(names, tensors))
    ]
    if unused := set(dynamic_axes) - {*aliases, *input_names, *output_names}:
        raise ValueError(
            f"dynamic_axes names {sorted(unused)}, which are not among the input and output names"
        )
    given = ((name, *tensor, dynamic_axes.get(name) or {}) for name, tensor in zip(aliases, tensors))
    return {
        path: _axes(name, x, axes if isinstance(axes, Mapping) else dict.fromkeys(axes, Dim.DYNAMIC))
        for name, path, x, axes in given
    }
