"""`squeeze` along a dynamic axis, where the rank of the result is not known until run time.

An output can lose such an axis at the very end. So the question whether the size is 1 is put off for as long
as the model only applies elementwise functions to the result.
"""

import dataclasses
from typing import TYPE_CHECKING

import torch

from torchlib._torch import schema_of
from torchlib.authoring import Value, builder, from_pair, op, to_pair
from torchlib.capture.aliasing import Cell, View, ViewOp
from torchlib.capture.recording import Step
from torchlib.capture.tracer.examples import Example, is_pointwise
from torchlib.capture.tracer.numbers import Depends, Number
from torchlib.capture.tracer.questions import SQUEEZE
from torchlib.capture.tracer.tensor import Traced
from torchlib.graph.scopes import outcome_of

if TYPE_CHECKING:
    from torchlib.capture.tracer.tracer import Tracer

aten = torch.ops.aten
_SQUEEZES = {
    getattr(packet, name)
    for packet in (aten.squeeze, aten.squeeze_copy)
    for name in ("default", "dim", "dims")
}


class Squeezed(View):
    """`whole` without those of `axes` that have size 1. Its parent, `whole`, still has them."""

    def __init__(self, tracer: "Tracer", whole: Traced, axes: list[int], step: Step) -> None:
        self.tracer, self.whole, self.axes, self.origin = tracer, whole, axes, step.origin
        sure = {axis: outcome_of(op.Identity(whole.cell.value.size(axis) == 1)) for axis in axes}
        x = step.args[0]
        self.source: Traced = x if step.target in _SQUEEZES else x.cell.source
        """A tensor of the shape of `whole` that is on record."""
        self.dropped = [
            axis for axis in axes if sure[axis] or (sure[axis] is None and whole.example.shape[axis] == 1)
        ]
        kept = [axis for axis in range(len(whole.example.shape)) if axis not in self.dropped]
        shape, strides = (tuple(numbers[axis] for axis in kept) for numbers in whole.example[:2])
        apply, probe = lambda x: op.Squeeze(x, self.dropped), lambda x: x.squeeze(self.dropped)
        view = ViewOp(aten.squeeze.dims, [self.dropped], {}, apply, probe, whole.cell)
        # The op fails at other sizes, so it is only emitted where it is read, after the question.
        unmade = Value(whole.example.dtype, tuple(map(whole.cell.value.size, kept)), builder().scope)
        super().__init__(unmade, Example(shape, strides, whole.example.dtype), whole.cell, view)
        self.version = -1
        self.is_asked = False

    def read(self) -> Value:
        if not self.is_asked:
            tracer, outer = self.tracer, self.tracer.origin
            try:
                tracer.origin = self.origin
                for axis in self.axes:
                    is_one, recipe = self.whole.cell.value.size(axis) == 1, (_is_one, (self.source, axis))
                    tracer.questions.test(
                        Number(is_one, axis in self.dropped, Depends.SIZES, recipe), reason=SQUEEZE
                    )
            finally:
                tracer.origin = outer
            self.is_asked = builder().scope is self.scope  # a check in an arm holds only there
        return super().read()


def _is_one(x: torch.Tensor, axis: int) -> bool:
    return x.shape[axis] == 1


def squeeze(tracer: "Tracer", step: Step) -> Traced | None:
    """The result of a squeeze with a dynamic axis, or of an elementwise function of one. Otherwise None."""
    x = step.args[0] if step.args else None
    if not isinstance(x, Traced) or x.tracer is not tracer:
        return None
    if step.target in _SQUEEZES:
        dims = (*step.args, step.kwargs.get("dim"))[1]
        shape = tracer.read(x.cell).shape
        named = range(len(shape)) if dims is None else [dims] if isinstance(dims, int) else dims
        axes = [axis for axis in range(len(shape)) if axis in named or axis - len(shape) in named]
        if not any(isinstance(shape[axis], Value) for axis in axes):
            return None
        axes = [axis for axis in axes if isinstance(shape[axis], Value) or shape[axis] == 1]
        kind = aten.clone if torch.Tag.view_copy in step.target.tags else aten.alias
        whole = tracer.compute(dataclasses.replace(step, target=kind.default, args=[x], kwargs={}))
    elif type(x.cell) is Squeezed and not x.cell.is_asked and _is_unary(step) and not x.cell.base.version:
        whole, axes = (
            tracer.compute(dataclasses.replace(step, args=[x.cell.whole, *step.args[1:]])),
            x.cell.axes,
        )
    else:
        return None
    cell = Squeezed(tracer, whole, axes, step)
    return Traced(tracer, cell, cell.example, x.place)


def _is_unary(step: Step) -> bool:
    others = (*step.args[1:], *step.kwargs.values())
    has_one_result = len(schema_of(step.target).returns) == 1
    return is_pointwise(step.target) and has_one_result and not any(map(torch.is_tensor, others))


def output_value(tracer: "Tracer", cell: Cell) -> Value:
    """What a cell holds as an output of the model."""
    if type(cell) is not Squeezed or cell.is_asked:
        return tracer.read(cell)
    whole = tracer.read(cell.parent)
    is_open = lambda axis: isinstance(whole.size(axis), Value)
    kept = [axis for axis in range(whole.rank) if axis not in cell.axes or is_open(axis)]
    y = op.Squeeze(whole, [axis for axis in cell.axes if axis not in kept])
    return _without_ones(y, [at for at, axis in enumerate(kept) if axis in cell.axes])


def _without_ones(y: Value, axes: list[int]) -> Value:
    """Without those of `axes` that have size 1 at run time. It keeps the declared rank."""
    if y.dtype.is_complex:
        return from_pair(_without_ones(to_pair(y), axes))
    shape = op.Shape(y)
    kept = (shape != 1) | [axis not in axes for axis in range(y.rank)]
    result: Value = op.Reshape(y, op.Compress(shape, kept), allowzero=1)
    result.dims = y.dims
    return result
