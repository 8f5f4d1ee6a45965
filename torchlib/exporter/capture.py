"""One trace of a model, from its inputs to its outputs and state."""

import collections
import dataclasses
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import torch

from torchlib._torch import dimension_hint_kind, exporting, inner_tensors, untraced
from torchlib.capture.aliasing import Cell, base_name
from torchlib.capture.blockers import CAPTURE, Blocker, refusal
from torchlib.capture.origin import Origin, users_line
from torchlib.capture.tracer.examples import Example
from torchlib.capture.tracer.numbers import Depends, Number, node_of, wrap
from torchlib.capture.tracer.questions import Dimension
from torchlib.capture.tracer.squeezing import output_value
from torchlib.capture.tracer.tensor import Traced
from torchlib.capture.tracer.tracer import Tracer
from torchlib.errors import UnsupportedError
from torchlib.exporter.dynamic_shapes import Axes
from torchlib.exporter.interface import Interface
from torchlib.exporter.snapshot import Change
from torchlib.graph import dtypes, sizes
from torchlib.graph.builder import Builder
from torchlib.graph.context import op
from torchlib.graph.control import require
from torchlib.graph.target import Target
from torchlib.graph.tensors import at_boundary, const, from_pair
from torchlib.graph.value import Value, fingerprint


@dataclasses.dataclass(frozen=True)
class Options:
    opset: int
    target: Target
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    overrides: Mapping[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    expand: Collection[str] = ()
    source_info: bool = False
    bakes_weights: bool = True
    custom_opsets: Mapping[str, int] = dataclasses.field(default_factory=dict)
    output_axes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """`dynamic_axes`, for the names that it gives to the outputs' axes."""
    advance: Callable[[], Any] = lambda: None
    """Called for each ATen call."""


class Capture:
    def __init__(self, interface: Interface, options: Options, gives_cpp_sizes: bool = False) -> None:
        self.interface, self.options = interface, options
        self.builder = Builder(options.opset, options.target, options.expand)
        self.tracer = Tracer(options.overrides, gives_cpp_sizes)
        self.tracer.advance = options.advance
        self.cells: dict[str, tuple[Cell, Value]] = {}
        """By name, each input tensor's memory and first value."""
        self.outputs: list[tuple[str, Value]] = []
        self.state: set[int] = set()
        """The ids of the first values of the model's state."""
        self.returned: list[Any] = []
        """The model's own outputs, as it gave them."""
        self.uncarried: list[Change] = []
        """Those changes that are not the graph's state."""
        self._named: dict[tuple[Any, int], Value] = {}
        self._shapes: list[tuple[Value, Sequence[Any]]] = []
        """The inputs of dynamic size, each with the sizes that it is taken to have."""

    def changes(self) -> Iterable[Change]:
        return self.tracer.changes()

    def fingerprint(self) -> int:
        return fingerprint(self.builder.root, [y for _, y in self.outputs])

    def check_repeated_names(self) -> None:
        """The trace has taken dimensions with one name for one size. One check covers them all."""
        sizes = [size for _, dims in self._shapes for size in dims]
        firsts: dict[Any, int] = {}
        order = [
            at if isinstance(size, int) else firsts.setdefault(id(size), at) for at, size in enumerate(sizes)
        ]
        if order != list(range(len(sizes))):
            # Unlike `op.Shape`, a bare node is not answered from what the trace knows.
            bare = self.builder.bare
            measure = lambda x: (
                bare("Shape", [x], torch.int64, (x.rank,))
                if x.rank
                else bare("Unsqueeze", [x, const([0])], x.dtype, (1,))
            )
            actual = op.Concat(*(measure(x) for x, _ in self._shapes), axis=0)
            # OpenVINO takes the names on trust, and would see through a Gather or a Concat of single sizes.
            gap = op.ReduceMax(op.Abs(actual - op.GatherElements(actual, order)), keepdims=0)
            require(gap == 0, "dimensions with one name must have one size", None)

    def run(self, function: Callable[[], Any]) -> Any:
        """Trace `function`. Whatever goes wrong is reported with all other blockers."""
        tracer = self.tracer
        try:
            with exporting(), tracer.tracing(tracer.differentiates):
                torch.clear_autocast_cache()
                result = function()
        except Exception as error:
            tracer.questions.reconsider(error)
            if error is tracer.bug and not tracer.blockers:
                raise
            raise refusal(tracer.blockers or [_failure(error)]) from error
        finally:
            torch.clear_autocast_cache()  # of traced casts of the weights
        if tracer.blockers:
            raise refusal(tracer.blockers)
        return result

    def declare(
        self, name: str, x: Any, axes: Axes, example: Example | None = None, device: Any = None
    ) -> Any:
        """Add an input, and give what the model gets in its place. `x` is a real tensor or a number."""
        while name in (value.name for value in self.builder.root.inputs):
            name += "_"
        if not isinstance(x, torch.Tensor):
            value = self.builder.input(dtypes.NATURAL[type(x)], (), name)
            if type(x) is int:
                own, value = value, self._dimension(value, name, x, axes.get(None))
                self._shapes.append((own, [value]))
            traced = wrap(Number(value, x, Depends.SIZES))
        else:
            traced = self._declare_tensor(name, x, axes, example, device or x.device)
        self.tracer.inputs.append((traced, x))
        return traced

    def _declare_tensor(
        self, name: str, x: torch.Tensor, axes: Axes, example: Example | None, device: Any
    ) -> Traced:
        if x.layout != torch.strided or x.is_quantized or x.is_nested or inner_tensors(x):
            raise UnsupportedError(f"the input {name} is not a dense tensor or a number")
        dtypes.to_onnx(dtype := x.dtype.to_real())
        example, pair = example or Example.of(x), (2,) * x.is_complex()
        dims: list[Any] = [None if axis in axes else size for axis, size in enumerate(example.shape)]
        value = self.builder.input(dtype, (*dims, *pair), name)
        own = {axis: value.size(axis) for axis in sorted(axes)}
        for axis, size in own.items():
            dims[axis] = self._dimension(size, f"{name}_dim{axis}", example.shape[axis], axes[axis])
        if axes:
            self._shapes.append((value, (*dims, *pair)))
        value.dims = value.declared_dims = (*dims, *pair)
        traced = self.tracer.tensor(from_pair(value) if pair else value, example, Depends.VALUES, device)
        traced.cell.is_given = True
        if self.tracer.differentiates:
            traced.requires_grad_(x.requires_grad)
        self.cells[name] = traced.cell, traced.cell.value
        if torch.overrides.has_torch_function_unary(x):  # a subclass keeps its behaviour and its attributes
            traced = traced.as_subclass(type(x))
            self.tracer.forget_steps(-1)
            traced.__dict__.update(vars(x) | vars(traced))
        return traced

    def _dimension(self, size: Value, label: str, hint: int, dim: Any) -> Any:
        """Dimensions with one name are one size, provided that they are so in the example."""
        self.tracer.is_dynamic = True
        name = dim if isinstance(dim, str) else getattr(dim, "__name__", None)
        if (name, hint) in self._named:
            return self._named[name, hint]
        is_taken = any(name == other for other, _ in self._named)
        sizes.name_size(size, label if name is None or is_taken else name).hint = hint
        if name is not None:
            self._named[name, hint] = size
        least, most = (getattr(dim, end, None) for end in ("min", "max"))
        most = most if isinstance(most, int) and most < 2**62 else None
        if not (least or 0) <= hint <= (hint if most is None else most) and (
            hint > 1 or (most is not None and hint > most)
        ):
            raise ValueError(f"{size.symbol} is {hint} in the example, which is outside its declared range")
        self.tracer.questions.dimensions.append(
            Dimension(size, dimension_hint_kind(dim) == "AUTO" or dim is None, least or 0, most)
        )
        return size

    def value_of(self, y: Any) -> Value:
        with untraced():
            if isinstance(y, torch.Tensor):
                return output_value(self.tracer, self.tracer.cell_of(y))
            value = node_of(y).value
            return value if isinstance(value, Value) else const(value)

    def add_outputs(self, named: Sequence[tuple[str | None, Any]]) -> None:
        """One without a name takes that of the op that made it, as in `add_1`."""
        names, counts = {}, collections.Counter[str]()
        for step in self.tracer.steps if not all(name for name, _ in named) else ():
            is_single = not isinstance(step.result, list | tuple)
            for y in [step.result] if is_single else step.result:
                stem = base_name(step.origin.op) if is_single and step.origin.op else "getitem"
                names[id(y)] = f"{stem}_{counts[stem]}" if counts[stem] else stem
                counts[stem] += 1
        self.returned = [y for _, y in named]
        self.outputs += [(name or names.get(id(y), "output"), self.value_of(y)) for name, y in named]

    def add_updated_input(self, name: str, after: Value) -> None:
        if after is not self.cells[name][1] and not any(after is y for _, y in self.outputs):
            self.outputs.append((f"{name}.updated", after))

    def add_state(self, name: str, before: Value, after: Value) -> None:
        """It becomes an input whose default is its present value, and an output."""
        if after is not before:
            self.builder.root.inputs.append(default := at_boundary(before))
            default.weight = default.weight.clone()  # the module's own moves on with each call
            self.state.add(id(before))
            self.outputs.append((f"{name}.updated", after))


def _failure(error: Exception) -> Blocker:
    """The error's first paragraph, and the line of the user's code at which it arose."""
    frames = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__))
    paragraph = str(error).strip().partition("\n\n")[0]
    source = Origin(None, "", *users_line(frames)).source
    return Blocker(CAPTURE, f"its trace fails with {type(error).__name__}: {paragraph}", source=source)
