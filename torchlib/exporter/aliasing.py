"""Views and in-place writes. A write goes back to the base, and stale views are taken again."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from torchlib._torch import OpOverload, is_contiguous_or_false, schema_of, storage_id
from torchlib.authoring import aten, from_pair, iota, make_complex, op, reshape, to_pair
from torchlib.authoring.overload import name_of
from torchlib.authoring.registry import overloads_of
from torchlib.authoring.types import Weak
from torchlib.errors import UnsupportedError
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

_COPIES_IF_NEEDED = (
    *(getattr(torch.ops.aten, name).default for name in ("contiguous", "reshape", "reshape_as")),
    torch.ops.aten.flatten.using_ints,
)

_OWN_INVERSES = {
    *("aten::t", "aten::numpy_T", "aten::mT", "aten::transpose.int", "aten::swapaxes", "aten::swapdims"),
    *("aten::mH", "aten::matrix_H", "aten::adjoint", "aten::conj", "aten::_conj", "aten::_neg_view"),
}

NORMALISATIONS = tuple(
    getattr(torch.ops.aten, name).default for name in ("batch_norm", "native_batch_norm", "instance_norm")
)

_SPLITS = {"aten::split.Tensor", "aten::split_with_sizes", "aten::chunk", "aten::tensor_split.sections"}
"""Each piece starts where the one before it ends."""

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


class NotTrackedError(UnsupportedError):
    """The graph mutates in a way that only PyTorch's functionalisation can follow."""


class Cell:
    """A tensor with memory of its own."""

    def __init__(self, value: Value) -> None:
        self.value, self.version = value, 0

    @property
    def base(self) -> "Cell":
        return self

    def read(self) -> Value:
        return self.value

    def write(self, value: Value) -> None:
        self.value, self.version = value, self.version + 1


@dataclasses.dataclass
class ViewOp:
    target: Any
    args: Sequence[Any]
    """Those after the tensor."""
    kwargs: Mapping[str, Any]
    apply: Callable[[Value], Any]
    """The op as a function of the parent."""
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
        return reshape(new, old.shape) if _base_name(self.target) in _RESHAPES else None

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

    def __init__(self, value: Value, parent: Cell, view: ViewOp) -> None:
        self.parent, self.view, self._base = parent, view, parent.base
        self.value, self.version = value, self._base.version

    @property
    def base(self) -> Cell:
        return self._base

    def read(self) -> Value:
        if self.version != self.base.version:
            dims = self.value.dims
            self.value, self.version = self.view.take(self.parent.read()), self.base.version
            self.value.dims = dims
        return self.value

    def write(self, value: Value) -> None:
        old = self.parent.read()
        inverted = self.view.invert(old, value)
        new = self.view.scatter(old, value) if inverted is None else inverted
        if new.scope is old.scope:
            new.dims = old.dims
        self.parent.write(new)
        # Where elements overlap, here or further up, the view has to be taken again.
        if inverted is not None and self.parent.version == self.base.version:
            self.value, self.version = value, self.base.version


def read(held: Any) -> Any:
    """The current value of a cell, or of each in a list. Anything else is its own value."""
    if isinstance(held, list | tuple):
        return [read(item) for item in held]
    return held.read() if isinstance(held, Cell) else held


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
    packet = getattr(torch.ops.aten, _base_name(target).removesuffix("_copy"), None)
    return getattr(packet, target.__name__.partition(".")[2], target)


def is_view(target: Any) -> bool:
    return schema_of(target).returns[0].alias_info is not None


def _base_name(target: Any) -> str:
    return name_of(target).partition("::")[2].partition(".")[0]


@functools.cache
def written_arguments(target: Any) -> list[tuple[int, str]]:
    """The position and name of each argument that an op writes to."""
    arguments = schema.arguments if (schema := schema_of(target)) else []
    return [(at, a.name) for at, a in enumerate(arguments) if a.alias_info and a.alias_info.is_write]


def updates_statistics(node: torch.fx.Node) -> bool:
    """These write to `running_mean` and `running_var` in training, though their schemas do not say so."""
    return node.target in NORMALISATIONS and node.args[3] is not None and bool(node.args[5])


def functional_form(target: Any) -> Any:
    """The op that returns what `target` writes: `add` for `add_`, `__iand__` and `add.out`.

    An in-place op that has a translation of its own is its own functional form.
    """
    return target if overloads_of(name_of(target)) else _search_functional_form(target)


@functools.cache
def _search_functional_form(target: Any) -> Any:
    schema, written = schema_of(target), written_arguments(target)
    base, dropped = _base_name(target), {a.name for a in schema.arguments if a.is_out}
    if dropped:
        candidates = [base]
    elif [at for at, _ in written] == [0]:
        stem = f"__{base[3:]}" if base.startswith("__i") else base.removesuffix("_")
        candidates = [stem, f"{stem}_functional"]
    else:
        candidates = []
    wanted = [str(a.type) for a in schema.arguments if a.name not in dropped]
    for name in candidates:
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
    raise NotTrackedError(f"{name_of(target)} writes to its arguments and has no functional form")


def viewed_input(node: torch.fx.Node, result: Any, item: int | None = None) -> torch.fx.Node | None:
    """The input whose memory `result`, an output of `node`, shares. `item` is its place among several."""
    if not isinstance(result, torch.Tensor):
        return None
    if "dropout" in _base_name(node.target) and _base_name(node.target) in _RESHAPES:
        # When it drops nothing, eager returns its input, while the trace shows a copy.
        return node.args[0] if not (node.args[1] and node.args[2]) else None
    is_one_each = item is not None and node.args and isinstance(node.args[0], list | tuple)
    for source in node.args[0][item:][:1] if is_one_each else node.all_input_nodes:
        given = source.meta.get("val")
        if isinstance(given, torch.Tensor) and storage_id(given) == storage_id(result):
            return source
    return None


def _memory(node: Any) -> int | None:
    given = node.meta.get("val") if isinstance(node, torch.fx.Node) else None
    return storage_id(given) if isinstance(given, torch.Tensor) else None


def telling_copies(graph: torch.fx.Graph) -> set[torch.fx.Node]:
    """The nodes that copy only for want of contiguity, where a later write would show if they did not."""
    # By memory: each such node with the memory at its other end, and those whose other end has been written.
    twins: dict[Any, list[Any]] = collections.defaultdict(list)
    at_stake: dict[Any, set[torch.fx.Node]] = collections.defaultdict(set)
    found: set[torch.fx.Node] = set()
    for node in graph.nodes:
        if not isinstance(node.meta.get("val"), torch.SymInt):
            found.update(*(at_stake[_memory(source)] for source in node.all_input_nodes))
        if written_arguments(node.target) and node.args:
            for copy, other in twins[_memory(node.args[0])]:
                at_stake[other].add(copy)
        elif node.target in _COPIES_IF_NEEDED and not node.kwargs and _memory(node) != _memory(node.args[0]):
            for one, other in itertools.permutations([_memory(node), _memory(node.args[0])]):
                twins[one].append((node, other))
    return found


def is_private(node: torch.fx.Node) -> bool:
    """Whether `node` is a contiguous tensor in memory of its own, with one user apart from reads of sizes."""
    users = [user for user in node.users if not isinstance(user.meta.get("val"), torch.SymInt)]
    is_fresh = isinstance(node.target, OpOverload) and not is_view(node.target)
    return is_fresh and len(users) == 1 and is_contiguous_or_false(node.meta["val"])


def records_aliasing(graph: torch.fx.Graph) -> bool:
    """False for a program read from a file, whose example tensors no longer share memory."""
    for node in graph.nodes:
        if (
            written_arguments(node.target)[:1]
            and not schema_of(node.target).arguments[written_arguments(node.target)[0][0]].kwarg_only
        ):
            result = node.meta.get("val")
            if isinstance(result, torch.Tensor) and viewed_input(node, result) is None:
                return False
    return True
