"""Views and in-place writes. A write goes back to the base, and stale views are taken again."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch

from torchlib._torch import schema_of, storage_id
from torchlib.authoring import aten, cast, from_pair, iota, make_complex, op, reshape, to_pair
from torchlib.authoring.overload import name_of
from torchlib.errors import UnsupportedError
from torchlib.graph.value import Value

_RESHAPES = {
    *(
        "view",
        "_unsafe_view",
        "reshape",
        "view_as",
        "reshape_as",
        "_reshape_alias",
        "flatten",
        "unflatten",
        "ravel",
    ),
    *("squeeze", "unsqueeze", "alias", "detach", "contiguous", "to", "type_as", "lift_fresh", "positive"),
    *("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "resolve_conj", "resolve_neg"),
}
"""Views that keep every element in its order."""

_INVERSES: dict[str, Callable[..., Value]] = {
    "aten::slice.Tensor": aten.slice_scatter,
    "aten::select.int": aten.select_scatter,
    "aten::transpose.int": lambda _, new, *axes: aten.transpose.int(new, *axes),
    "aten::permute": lambda _, new, order: aten.permute(
        new, sorted(range(new.rank), key=lambda at: order[at] % new.rank)
    ),
    "aten::view.dtype": lambda old, new, _: aten.view.dtype(new, old.dtype),
    "aten::view_as_real": lambda _, new: from_pair(new),
    "aten::view_as_complex": lambda _, new: to_pair(new),
    "aten::real": lambda old, new: make_complex(new, old.imag) if old.dtype.is_complex else new,
    "aten::imag": lambda old, new: make_complex(old.real, new),
    "aten::conj": lambda _, new: new.conj(),
    "aten::_conj": lambda _, new: new.conj(),
    "aten::_neg_view": lambda _, new: -new,
    **dict.fromkeys(
        ("aten::mH", "aten::adjoint", "aten::matrix_H"),
        lambda _, new: new.mT.conj() if new.rank else new.conj(),
    ),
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
    args: tuple[Any, ...]
    """Those after the tensor."""
    kwargs: dict[str, Any]
    take: Callable[[Value], Value]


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
        new = self._scatter(old, value)
        if new.scope is old.scope:
            new.dims = old.dims
        self.parent.write(new)
        # Where elements overlap, as in an expanded tensor, the view has to be taken again.
        if name_of(self.view.target) in _INVERSES and not isinstance(self.parent, View):
            self.value, self.version = value, self.base.version

    def _scatter(self, old: Value, new: Value) -> Value:
        name = name_of(self.view.target)
        if name in _INVERSES:
            return _INVERSES[name](old, new, *self.view.args, **self.view.kwargs)
        if _base_name(self.view.target) in _RESHAPES:
            return reshape(new, old.shape)
        # Any other view reveals where its elements lie when it is taken of their positions.
        positions = self.view.take(reshape(iota(old.numel), old.shape))
        flat = op.ScatterElements(*(reshape(x, [x.numel]) for x in (old, cast(positions, torch.int64), new)))
        return reshape(flat, old.shape)


def read(held: Any) -> Any:
    """The current value of a cell, or of each in a list. Anything else is its own value."""
    if isinstance(held, list | tuple):
        return [read(item) for item in held]
    return held.read() if isinstance(held, Cell) else held


def is_view(target: Any) -> bool:
    return schema_of(target).returns[0].alias_info is not None


def _base_name(target: Any) -> str:
    return name_of(target).partition("::")[2].partition(".")[0]


@functools.cache
def written_arguments(target: Any) -> list[tuple[int, str]]:
    """The position and name of each argument that an op writes to."""
    arguments = schema.arguments if (schema := schema_of(target)) else []
    return [(at, a.name) for at, a in enumerate(arguments) if a.alias_info and a.alias_info.is_write]


@functools.cache
def functional_form(target: Any) -> Any:
    """The op that returns what `target` writes: `add` for `add_`, `__iand__` and `add.out`."""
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


def viewed_input(node: torch.fx.Node, result: Any) -> torch.fx.Node | None:
    """The input whose memory `result`, an output of `node`, shares."""
    if not isinstance(result, torch.Tensor):
        return None
    if "dropout" in _base_name(node.target) and _base_name(node.target) in _RESHAPES:
        # When it drops nothing, eager returns its input, while the trace shows a copy.
        return node.args[0] if not (node.args[1] and node.args[2]) else None
    for source in node.all_input_nodes:
        given = source.meta.get("val")
        if isinstance(given, torch.Tensor) and storage_id(given) == storage_id(result):
            return source
    return None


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
