"""Where a tensor's elements lie in memory, at any size.

ONNX tensors have no layout, so it is worked out only when the model looks: by `stride`, by `as_strided`, or
by writing to a tensor that is a view at some sizes and a copy at others.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from torchlib.authoring import aten, known, op, require, size_max, size_min
from torchlib.authoring.overload import name_of
from torchlib.capture.aliasing import Cell, View, base_name, is_reshape, plain
from torchlib.capture.rewriting.sites import Misjudged
from torchlib.errors import UnsupportedError
from torchlib.graph.value import Value
from torchlib.ops.shape.axes import inverse_order

READS = {"aten::as_strided", "aten::as_strided_copy"}
STRIDED = READS | {"aten::as_strided_scatter", "prims::as_strided_scatter"}
COPIES_IF_NEEDED = {"contiguous", "reshape", "reshape_as", "flatten", "ravel"}
ALWAYS_CONTIGUOUS = {
    "contiguous",
    "linear",
    "matmul",
    "mm",
    "bmm",
    "addmm",
    "layer_norm",
    "softmax",
    "embedding",
}
_REINTERPRETS = {"conj", "_conj", "_neg_view", "mH", "matrix_H", "adjoint"}

Fix = Callable[[Value], None]
"""Holds a tensor's sizes at the example's."""


def owner_of(cell: Cell) -> Cell:
    """The earliest tensor in whose memory `cell` lies, going back while the elements mean the same."""
    while isinstance(cell, View) and cell.example.dtype == cell.parent.example.dtype:
        if cell.example.dtype.is_complex and base_name(cell.view.target) in _REINTERPRETS:
            break
        cell = cell.parent
    return cell


def is_plain(cell: Cell) -> bool:
    """Whether it is contiguous at every size, as far as that is evident."""
    return all(
        is_reshape(each.view.target) if isinstance(each, View) else each.is_row_major
        for each in cell.lineage()
    )


def _require_known(cell: Cell) -> None:
    if cell.unknown_layout:
        raise Misjudged(cell.unknown_layout, "it decides a memory layout that the model depends on")


def _makes_contiguous(cell: View) -> bool:
    """At the sizes at which it copies too."""
    return base_name(cell.view.target) == "contiguous" and not cell.view.kwargs


def _dense_strides(shape: Sequence[Any], order: Sequence[int]) -> list[Any]:
    later = lambda axis: order[order.index(axis) + 1 :]
    return [math.prod(shape[other] for other in later(axis)) for axis in range(len(shape))]


@dataclasses.dataclass
class Layout:
    fix: Fix

    def strides(self, cell: Cell) -> list[Any]:
        _require_known(cell)
        shape, example = cell.value.shape, cell.example
        arguments = [each.view.args for each in cell.lineage() if isinstance(each, View)]
        if not _is_dynamic([*arguments, *(each.value.shape for each in cell.lineage())]):
            return list(example.strides)
        if not isinstance(cell, View):
            if example.is_dense:
                return _dense_strides(shape, self._order(cell))
        elif name_of(cell.view.target) in READS:
            return plain(cell.view.args[1])
        elif _makes_contiguous(cell) or (
            is_reshape(cell.view.target) and known(self.is_contiguous(cell.parent))
        ):
            return _dense_strides(shape, range(len(shape)))
        elif (steps := self._steps(cell)) is not None:
            outer = self.strides(cell.parent)
            return [
                sum(step[axis] * stride for step, stride in zip(steps, outer)) for axis in range(len(shape))
            ]
        elif is_reshape(cell.view.target) and (regrouped := self._regrouped(cell)) is not None:
            return regrouped
        self._fix_all(cell)
        return list(example.strides)

    def _regrouped(self, cell: View) -> list[Any] | None:
        """The strides of a reshape that splits axes, or merges axes that follow one another at every size."""
        axes = [
            axis
            for axis in zip(cell.parent.value.shape, self.strides(cell.parent))
            if not known(axis[0] == 1)
        ]
        shape, strides = [*cell.value.shape], list[Any]()
        while shape and axes:
            # The fewest last axes of each that hold as many elements. What is left at the end does too.
            counts = sorted(itertools.product(range(1, len(axes) + 1), range(1, len(shape) + 1)), key=sum)
            holds = lambda old, new: known(math.prod(n for n, _ in axes[-old:]) == math.prod(shape[-new:]))
            is_first_alone = min(len(axes), len(shape)) > 1 and known(axes[0][0] == shape[0])
            rest = len(axes) - is_first_alone, len(shape) - is_first_alone
            old, new = next((pair for pair in counts if holds(*pair)), rest)
            if not all(
                known(outer == size * inner) for (_, outer), (size, inner) in itertools.pairwise(axes[-old:])
            ):
                return None
            strides[:0] = [axes[-1][1] * step for step in _dense_strides(shape[-new:], range(new))]
            del axes[-old:], shape[-new:]
        return [*[math.prod(cell.value.shape)] * len(shape), *strides]

    def offset(self, cell: Cell) -> Any:
        """From the start of its owner."""
        if cell is owner_of(cell) or not isinstance(cell, View):
            return 0
        name, args = name_of(cell.view.target), [*plain(cell.view.args), None, None, None]
        if name in READS:
            given = args[2] if args[2] is not None else plain(cell.view.kwargs.get("storage_offset"))
            return self.offset(cell.view.source) if given is None else given - cell.parent.example.offset
        if name in ("aten::slice.Tensor", "aten::select.int", "aten::narrow"):
            axis, start = args[0] or 0, 0 if args[1] is None else args[1]
            size = cell.parent.value.size(axis)
            start = size_min(size_max(op.Where(start < 0, start + size, start), 0), size)
            return self.offset(cell.parent) + start * self.strides(cell.parent)[axis]
        if cell.example.offset or cell.view.item:
            self._fix_all(cell)
        return self.offset(cell.parent) + cell.example.offset

    def is_contiguous(self, cell: Cell, order: Sequence[int] | None = None) -> Any:
        return op.Not(self.has_seam(cell, order=order))

    def has_seam(self, cell: Cell, reshaped: Value | None = None, order: Sequence[int] | None = None) -> Any:
        """Whether two axes that a reshape merges do not follow one another in memory, so that it must copy.

        Without `reshaped`, that is any two in `order`, or gaps between the elements of the last.
        """
        axes = [(cell.value.size(axis), stride) for axis, stride in enumerate(self.strides(cell))]
        axes = axes if order is None else [axes[axis] for axis in order]
        spans = [size * stride for size, stride in axes]
        edges = [] if reshaped is None else list(itertools.accumulate(reshaped.shape, lambda a, b: a * b))
        if reshaped is None:
            axes, spans = [*axes, (2, 1)], [*spans, 1]
        seams = []
        for a, b in itertools.combinations(range(len(axes)), 2):
            before = math.prod(size for size, _ in axes[: a + 1])
            conditions = [axes[a][0] > 1, axes[b][0] > 1, *(size == 1 for size, _ in axes[a + 1 : b])]
            conditions += [before != edge for edge in edges]
            if not any(known(op.Not(condition)) for condition in conditions):
                seams.append(functools.reduce(op.And, conditions, axes[a][1] != spans[b]))
        return op.And(functools.reduce(op.Or, seams, False), cell.value.numel > 0)

    def _order(self, cell: Cell) -> list[int]:
        """The axes of a tensor with memory of its own, from the slowest in memory to the fastest."""
        sizes = zip(cell.value.shape, cell.example.shape)
        if not cell.is_row_major and any(isinstance(size, Value) and hint < 2 for size, hint in sizes):
            self.fix(cell.value)  # such an example does not show the order
        return [*range(cell.value.rank)] if cell.is_row_major else cell.example.order

    def _steps(self, cell: View) -> list[Sequence[int]] | None:
        """For each axis of the parent, how far each axis of the view moves along it in one step."""
        view, shape = cell.view, cell.parent.example.shape
        name = base_name(view.target)
        if is_reshape(view.target) and name not in ("squeeze", "unsqueeze") and shape != cell.example.shape:
            return None
        if cell.example.dtype != cell.parent.example.dtype or (
            name == "slice" and _is_dynamic(view.args[3:])
        ):
            return None
        if is_reshape(view.target) and shape == cell.example.shape:
            return [[int(a == b) for a in range(len(shape))] for b in range(len(shape))]
        units = ([int(axis == moved) for axis in range(len(shape))] for moved in range(len(shape)))
        probes = (view.probe(torch.empty_strided(shape, unit, device="meta")) for unit in units)
        return [(probe if view.item is None else probe[view.item]).stride() for probe in probes]

    def _fix_all(self, cell: Cell) -> None:
        for each in cell.lineage():
            self.fix(each.value)

    def address(
        self, name: str, cell: Cell, owner: Value, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Value:
        """Translate a strided op on `cell`, whose owner holds `owner`. `args` are those after the tensor."""
        names = ["src"] * (name not in READS) + ["size", "stride", "storage_offset"]
        named = {key: plain(given) for key, given in (dict(zip(names, args)) | dict(kwargs)).items()}
        _require_known(holder := owner_of(cell))
        if not holder.example.is_dense:
            raise UnsupportedError("it addresses the memory of a tensor that has gaps or overlaps")
        order, start, offset = self._order(holder), self.offset(cell), named.get("storage_offset")
        named["storage_offset"] = start if offset is None else offset - holder.example.offset
        _check_within(owner, named["size"], named["stride"], named["storage_offset"])
        memory = op.Transpose(owner, perm=order)
        if name in READS:
            return aten.as_strided(memory, **named)
        written = aten.as_strided_scatter(memory, **named)
        if cell is holder:
            return op.Transpose(written, perm=inverse_order(order))
        return aten.as_strided(written, cell.value.shape, self.strides(cell), start)


def _is_dynamic(args: Sequence[Any]) -> bool:
    return any(_is_dynamic(x) if isinstance(x, list) else isinstance(x, Value) for x in plain(args))


def _check_within(owner: Value, size: Sequence[Any], stride: Sequence[Any], offset: Any) -> None:
    last = offset + sum(size_max(count - 1, 0) * step for count, step in zip(size, stride))
    is_within = (offset >= 0) & (last < owner.numel)
    for count in size:
        is_within = is_within | (count == 0)
    cause = "as_strided addresses memory outside the tensors that the model is given"
    if known(op.Not(is_within)):
        raise UnsupportedError(cause)
    require(is_within, cause)


@dataclasses.dataclass(eq=False)
class Doubt:
    """The result of `reshape` or `contiguous`, which is a view at some sizes and a copy at others.

    That shows only if one side is written and the other is read afterwards.
    """

    target: Any
    source: Cell
    result: Cell
    memory_format: torch.memory_format | None
    twins: Sequence[torch.Tensor]
    """The argument and the result, if eager returns the argument itself where it need not copy."""
    written: set[bool] = dataclasses.field(default_factory=set)
    """The sides that have been written. True is the result's."""

    def side_of(self, cell: Cell) -> bool:
        return any(each is self.result for each in cell.lineage())

    def is_as_in_example(self, layout: Layout) -> Any:
        rank, name = self.source.value.rank, base_name(self.target)
        order = None if self.memory_format in (None, torch.contiguous_format) else [0, *range(2, rank), 1]
        reshaped = None if name in ("contiguous", "ravel") else self.result.value
        copies = layout.has_seam(self.source, reshaped, order)
        return op.Not(copies) if isinstance(self.result, View) else copies
