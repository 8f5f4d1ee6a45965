"""Views and in-place writes. A write goes back to the base, and stale views are taken again."""

import dataclasses
import functools
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from torchlib._torch import schema_of
from torchlib.authoring import aten, builder, from_pair, iota, make_complex, op, reshape, to_pair
from torchlib.authoring.overload import name_of
from torchlib.authoring.registry import overloads_of
from torchlib.authoring.types import Weak
from torchlib.graph.value import Value
from torchlib.ops.indexing.slices import overwrite
from torchlib.ops.shape.axes import inverse_order
from torchlib.ops.shape.views import flat

_RESHAPES = {
    *("view", "_unsafe_view", "reshape", "view_as", "reshape_as", "_reshape_alias", "flatten", "unflatten"),
    *("ravel", "atleast_1d", "atleast_2d", "atleast_3d", "view_of", "collapse_view", "split_dim"),
    *("squeeze", "unsqueeze", "alias", "detach", "contiguous", "to", "type_as", "lift_fresh", "positive"),
    *("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "resolve_conj", "resolve_neg"),
}
"""Views that keep every element in its order."""

_OWN_INVERSES = {
    *("aten::t", "aten::numpy_T", "aten::mT", "aten::transpose.int", "aten::swapaxes", "aten::swapdims"),
    *("aten::mH", "aten::matrix_H", "aten::adjoint", "aten::conj", "aten::_conj", "aten::_neg_view"),
}

_SPLITS = {"aten::split.Tensor", "aten::split_with_sizes", "aten::chunk", "aten::tensor_split.sections"}
"""Each piece starts where the one before it ends."""
_CUTS = {*_SPLITS, "aten::slice.Tensor", "aten::select.int", "aten::narrow", "aten::unbind.int"}

_INVERSES: dict[str, Callable[..., Value]] = {
    "aten::slice.Tensor": aten.slice_scatter,
    "aten::select.int": aten.select_scatter,
    "aten::narrow": lambda old, new, dim, start, _: overwrite(old, new, dim, start),
    "aten::diagonal": aten.diagonal_scatter,
    "aten::permute": lambda _, new, order: aten.permute(new, inverse_order(order)),
    "aten::movedim.int": lambda _, new, source, destination: aten.movedim.int(new, destination, source),
    "aten::view.dtype": lambda old, new, _: aten.view.dtype(new, old.dtype),
    "aten::view_as_real": lambda _, new: from_pair(new),
    "aten::view_as_complex": lambda _, new: to_pair(new),
    "aten::real": lambda old, new: make_complex(new, old.imag) if old.dtype.is_complex else new,
    "aten::imag": lambda old, new: make_complex(old.real, new),
}
"""From the parent, the view's new value and the view's other arguments, to the parent's new value."""


class Cell:
    """A tensor with memory of its own."""

    doubts: Sequence[Any] = ()
    """The `layout.Doubt`s that involve this memory."""
    tensors: Sequence[Any] = ()
    """The traced tensors that are one object in eager mode, so that each takes on a change of shape."""
    has_views = False
    is_given = False
    """Whether it is an input, or a tensor that the model holds."""
    aliases: Mapping["Cell", Any] = types.MappingProxyType({})
    """The cells whose memory this is for some inputs, each with the site of the branch that decides."""
    stale: Any = None
    """Such a site, once one of `aliases` has been written to. It must not be read from then on."""
    unknown_layout: Any = None
    """The site of a branch or a loop on which the order of its elements in memory depends."""

    def __init__(self, value: Any, example: Any, depends: int, is_row_major: bool = True) -> None:
        self.value, self.example, self.depends, self.is_row_major = value, example, depends, is_row_major
        """`is_row_major` tells that the axes lie in their own order at every size, not only the example's."""
        self.base, self.version, self.scope, self.first = self, 0, builder().scope, value

    def read(self) -> Value:
        return self.value

    def write(self, value: Value) -> None:
        self.value, self.version = value, self.version + 1

    def lineage(self) -> Iterator["Cell"]:
        """This cell, and each that it is a view of."""
        cell = self
        while isinstance(cell, View):
            yield cell
            cell = cell.parent
        yield cell


def share_memory(cell: Cell, others: Iterable[Cell], site: Any) -> None:
    """Note that `cell` may lie in the memory of any of `others`, or of their own aliases."""
    cell.aliases = dict.fromkeys((each for other in others for each in (other, *other.aliases)), site)
    for other in cell.aliases:
        other.aliases = {**other.aliases, cell: site}


@dataclasses.dataclass
class ViewOp:
    target: Any
    args: Sequence[Any]
    """Those after the tensor."""
    kwargs: Mapping[str, Any]
    apply: Callable[[Value], Any]
    """The op as a function of the parent."""
    probe: Callable[[torch.Tensor], Any]
    """The same on a real tensor, with the example's numbers."""
    source: Cell
    """The op's argument. It is the parent, except that `as_strided` addresses the owner of the memory."""
    item: int | None = None
    """Which of the op's results the view is, if it has several."""

    def take(self, parent: Value) -> Value:
        return self.apply(parent) if self.item is None else self.apply(parent)[self.item]

    def invert(self, old: Value, new: Value) -> Value | None:
        """The parent with `new` as this view of it, or None if the op has no known inverse."""
        name = name_of(self.target)
        if name in _INVERSES:
            return _INVERSES[name](old, new, *map(plain, self.args), **self.kwargs)
        if name in _OWN_INVERSES:
            return self.take(new)
        if name in _SPLITS:
            dim = self.args[1] if len(self.args) > 1 else self.kwargs.get("dim", 0)
            return overwrite(old, new, dim, sum(piece.size(dim) for piece in self.apply(old)[: self.item]))
        if name == "aten::unbind.int":
            return aten.select_scatter(
                old, new, self.args[0] if self.args else self.kwargs.get("dim", 0), self.item
            )
        return reshape(new, old.shape) if is_reshape(self.target) else None

    def scatter(self, old: Value, new: Value) -> Value:
        """The same for any view, which reveals where its elements lie when it is taken of their positions.

        They may overlap, as in an expanded tensor, so only those that have changed are written.
        """
        positions, before = self.take(reshape(iota(old.numel), old.shape)), self.take(old)
        changed = flat((new != before) & ((new == new) | (before == before)))
        kept = (op.Compress(flat(x), changed, axis=0) for x in (positions, new))
        return reshape(op.ScatterElements(flat(old), *kept), old.shape)


class View(Cell):
    """A tensor in the memory of `parent`."""

    def __init__(self, value: Value, example: Any, parent: Cell, view: ViewOp) -> None:
        super().__init__(value, example, 0, parent.is_row_major and keeps_order(view.target))
        self.parent, self.view, self.base, self.version = parent, view, parent.base, parent.base.version
        self.base.has_views, self.unknown_layout = True, parent.unknown_layout

    def read(self) -> Value:
        if self.version == self.base.version:
            return self.value
        value = with_sizes_of(self.view.take(self.parent.read()), self.value)
        if builder().scope is self.scope:  # what a branch computes is not visible after it
            self.value, self.version = value, self.base.version
        return value

    def write(self, value: Value) -> None:
        old = self.parent.read()
        inverted = self.view.invert(old, value)
        new = self.view.scatter(old, value) if inverted is None else inverted
        self.parent.write(with_sizes_of(new, old))
        # Where elements overlap, here or further up, the view has to be taken again.
        if (
            inverted is not None
            and self.parent.version == self.base.version
            and builder().scope is self.scope
        ):
            self.value, self.version = value, self.base.version


def with_sizes_of(new: Value, old: Value) -> Value:
    """`new`, which is known to have the shape of `old`."""
    if new.scope is builder().scope and new.const is None and old.dims is not None:
        sizes = zip(new.dims or old.dims, old.dims)
        new.dims = tuple(size if isinstance(size, int) else earlier for size, earlier in sizes)
    return new


def plain(given: Any) -> Any:
    """An argument as op functions see it."""
    if isinstance(given, list | tuple):
        return [*map(plain, given)]
    return given.value if isinstance(given, Weak) else given


@functools.cache
def without_copy(target: Any) -> Any:
    """The view op of which `target` is the copying twin, such as `t` for `t_copy`. Otherwise `target`."""
    if torch.Tag.view_copy not in getattr(target, "tags", ()):
        return target
    packet = getattr(torch.ops.aten, base_name(target).removesuffix("_copy"), None)
    return getattr(packet, target.__name__.partition(".")[2], target)


@functools.cache
def base_name(target: Any) -> str:
    return name_of(target).partition("::")[2].partition(".")[0]


def is_reshape(target: Any) -> bool:
    return base_name(target) in _RESHAPES


def keeps_order(target: Any) -> bool:
    """Whether a view op leaves a row-major tensor's axes in order, though perhaps with gaps."""
    return is_reshape(target) or name_of(target) in _CUTS


@functools.cache
def written_arguments(target: Any) -> list[tuple[int, str]]:
    """The position and name of each argument that an op writes to."""
    arguments = schema.arguments if (schema := schema_of(target)) else []
    return [(at, a.name) for at, a in enumerate(arguments) if a.alias_info and a.alias_info.is_write]


def functional_form(target: Any) -> Any:
    """The op that returns what `target` writes: `add` for `add_`, `__iand__` and `add.out`.

    An in-place op that has a translation of its own is its own functional form. None if there is none.
    """
    return target if overloads_of(name_of(target)) else _search_functional_form(target)


@functools.cache
def _search_functional_form(target: Any) -> Any:
    schema, base = schema_of(target), base_name(target)
    dropped = {a.name for a in schema.arguments if a.is_out}
    stem = f"__{base[3:]}" if base.startswith("__i") else base.removesuffix("_")
    wanted = [str(a.type) for a in schema.arguments if a.name not in dropped]
    for name in [base] if dropped else [stem, f"{stem}_functional"]:
        packet = getattr(getattr(torch.ops, target.namespace), name, None)
        for overload in (getattr(packet, o) for o in packet.overloads()) if packet else ():
            arguments = schema_of(overload).arguments
            fits = [str(a.type) for a in arguments[: len(wanted)]] == wanted
            if (
                fits
                and all(a.has_default_value() for a in arguments[len(wanted) :])
                and not written_arguments(overload)
            ):
                return overload
    return None
