"""The arguments of one call, as the translation needs them and as PyTorch does for the example."""

import functools
import math
from typing import TYPE_CHECKING, Any

import torch

from torchlib._torch import schema_of
from torchlib.authoring.overload import name_of
from torchlib.authoring.registry import overloads_of
from torchlib.authoring.types import Weak
from torchlib.capture.aliasing import Cell, base_name
from torchlib.capture.blockers import refusal
from torchlib.capture.recording import Step
from torchlib.capture.tracer import examples
from torchlib.capture.tracer.examples import Example
from torchlib.capture.tracer.numbers import SYMBOLIC, Depends, Number
from torchlib.capture.tracer.tensor import Traced, device_of
from torchlib.errors import DispatchError, StaticSizeError, UnsupportedError
from torchlib.graph import sizes
from torchlib.graph.value import Value

if TYPE_CHECKING:
    from torchlib.capture.tracer.tracer import Tracer

_CPU = torch.device("cpu")
_SIMPLE = {int, float, bool, str, type(None), torch.dtype}


@functools.cache
def _gives_tensors(target: Any) -> bool:
    return any("Tensor" in str(result.type) for result in schema_of(target).returns)


class Call:
    def __init__(self, tracer: "Tracer", step: Step) -> None:
        self.tracer, self.step, self.gives_tensors = tracer, step, _gives_tensors(step.target)
        self.tensors: list[torch.Tensor] = []
        self.cells: list[Cell] = []
        self.operands: list[Value] = []
        self.numbers: list[Number] = []
        self.draws = examples.is_random(step.target, step.args, step.kwargs)
        self.depends: int = Depends.VALUES if self.draws else Depends.NOTHING
        self.is_dynamic, self.is_row_major, self.is_imagined = False, True, False
        self._fixed: dict[int, Any] = {}

    def read(self) -> None:
        """Set `args` and `kwargs` to what the arguments now are in the graph."""
        self.tensors, self.cells, self.operands, self.numbers = [], [], [], []
        self.args = [x if type(x) in _SIMPLE else self._convert(x) for x in self.step.args]
        self.kwargs = {name: self._convert(x) for name, x in self.step.kwargs.items()}

    def _convert(self, x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            self.tensors.append(x)
            cell = self.tracer.cell_of(x)
            value = self.tracer.read(cell)
            self.cells.append(cell)
            self.operands.append(value)
            self.depends = max(self.depends, cell.base.depends)
            self.is_row_major &= cell.is_row_major
            self.is_dynamic = self.is_dynamic or Value in map(type, value.dims or ())
            return value
        if isinstance(x, list | tuple):
            return [item if type(item) in _SIMPLE else self._convert(item) for item in x]
        if not isinstance(x, SYMBOLIC):
            return x
        number = x.node
        value = self._fixed.get(id(number), sizes.settled(number.value))
        if not isinstance(value, Value):
            return value
        self.numbers.append(number)
        self.depends, self.is_dynamic = max(self.depends, number.depends), True
        return Weak(value)

    def fix_numbers(self, error: UnsupportedError) -> bool:
        """Hold at the example's whatever the translation needs at export. False if that is nothing."""
        target, questions = self.step.target, self.tracer.questions
        reason, count = f"{name_of(target)} needs it at export", len(self._fixed)
        if isinstance(error, StaticSizeError):
            before = sizes.facts()
            for size in error.sizes:
                if size.hint is not None:
                    questions.answer(Number(size, size.hint, Depends.SIZES), reason)
            if sizes.facts() is before:
                return False
        elif (
            isinstance(error, DispatchError) and overloads_of(name_of(target)) and "at run time" in str(error)
        ):
            wanted = [n for n in self.numbers if n.depends != Depends.VALUES]
            self._fixed.update((id(number), questions.answer(number, reason)) for number in wanted)
            if len(self._fixed) == count:
                return False
        else:
            return False
        self.read()
        return True

    @property
    def device(self) -> torch.device:
        asked = (x for x in (*self.step.args, *self.step.kwargs.values()) if type(x) is torch.device)
        held = map(device_of, self.tensors)
        return next(asked, None) or next((device for device in held if device.type != "cpu"), _CPU)

    def _describe(self, x: Any) -> Any:
        if type(x) in _SIMPLE:
            return type(x), x
        if isinstance(x, torch.Tensor):
            example = x.example if isinstance(x, Traced) else Example.of(x)
            return Example(example.shape, example.strides, example.dtype)
        if isinstance(x, list | tuple):
            return list, *map(self._describe, x)
        return (x.node.kind, self._hint(x.node)) if isinstance(x, SYMBOLIC) else (type(x), x)

    def _hint(self, number: Number) -> Any:
        """Any number will do where no shape depends on it, which spares running the model for a value."""
        if number.known_hint is None:
            target = self.step.target
            if examples.is_pointwise(target) or base_name(target) in ("scalar_tensor", "masked_fill", "fill"):
                return number.kind(1)
            if base_name(target) == "select":
                return 0
        return number.hint

    def expected(self, elements: float) -> Any:
        """Examples of the results, or None if it takes real values to find them."""
        step = self.step
        args = tuple(map(self._describe, step.args))
        kwargs = tuple((name, self._describe(x)) for name, x in step.kwargs.items())
        return examples.results_of(step.target, args, kwargs, elements, self.draws, step.autocast)

    def really_expected(self, values: Any = None) -> Any:
        """The same by running the op, which raises what eager PyTorch would."""
        step, tracer = self.step, self.tracer
        if tracer.is_decomposing and values is not None:
            return _imagined(values)
        if tracer.is_off_example():
            if values is None:
                raise refusal(tracer.blockers)
            if self._fails_at_every_size():  # a runtime would not even load it
                raise RuntimeError(f"{name_of(step.target)} does not take these sizes")
            self.is_imagined = True
            is_view = any(result.alias_info for result in schema_of(step.target).returns)
            return _imagined(values, self.expected(math.inf), 0 if is_view else None)
        return examples.describe_results(tracer.run(step), tracer.real(self.tensors))

    def _fails_at_every_size(self) -> bool:
        shape = self.args[1] if base_name(self.step.target) in ("view", "reshape") else None
        return type(shape) is list and {0, -1} <= {size for size in shape if type(size) is int}

    def probe(self, x: torch.Tensor) -> Any:
        """A view op on `x` in place of its first argument."""

        def plain(given: Any) -> Any:
            if isinstance(given, list | tuple):
                return [*map(plain, given)]
            if isinstance(given, torch.Tensor):
                return torch.empty(self._describe(given).shape, device="meta")
            return self._hint(given.node) if isinstance(given, SYMBOLIC) else given

        return self.step.target(x, *map(plain, self.step.args[1:]), **self.step.kwargs)


def _imagined(values: Any, misfit: Any = None, source: int | None = None) -> Any:
    """Where there are no real values, as inside a decomposition, the translation's word is taken.

    `misfit` is what PyTorch gives for other sizes, which still tells whether a result is a view.
    """
    if isinstance(values, list | tuple):
        return [_imagined(value, misfit[0] if misfit else None, source) for value in values]
    if not isinstance(values, Value):
        return None
    for size in values.shape:
        if isinstance(size, Value) and size.hint is None:
            size.hint = UNKNOWN_SIZE
    example = Example.dense([max(getattr(size, "hint", size), 0) for size in values.shape], values.dtype)
    return example._replace(source=misfit.source if type(misfit) is Example else source)


UNKNOWN_SIZE = 11
"""Stands in for a size that has no example. Whatever is assumed of it is checked at run time."""
