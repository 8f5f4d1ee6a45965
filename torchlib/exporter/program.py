"""Translating an ExportedProgram: its weights, inputs, outputs and state."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from torchlib._torch import shape_config
from torchlib._version import __version__
from torchlib.errors import UnsupportedError
from torchlib.exporter import naming, squeezing
from torchlib.exporter.aliasing import NORMALISATIONS, Cell, NotTrackedError, read
from torchlib.exporter.assumptions import ASSUMPTIONS
from torchlib.exporter.blockers import Blocker, blocker_at, refusal
from torchlib.exporter.capture import tracing
from torchlib.exporter.checks import InputSize, check_short_slice, check_sizes
from torchlib.exporter.dynamic_shapes import declared_names
from torchlib.exporter.patches.recurrent import recurrent_shapes
from torchlib.exporter.symbols import SYMBOLIC, Symbols
from torchlib.exporter.walk import Walker
from torchlib.exporter.weights import constant, weight
from torchlib.graph import dtypes
from torchlib.graph.builder import Builder
from torchlib.graph.context import builder
from torchlib.graph.control import after_checks, close_scope
from torchlib.graph.lowering import Lowering
from torchlib.graph.stored import bake_weights
from torchlib.graph.tensors import at_boundary, const, from_pair
from torchlib.graph.value import Value

FX_VALUES = "torchlib.fx_values"
"""The key in `model.meta` of the ONNX value that each FX node became, where there is one."""


@dataclasses.dataclass(frozen=True)
class Options:
    opset: int
    target: str
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    dynamic_shapes: Any = None
    signature: inspect.Signature | None = None
    """Of the module's `forward`, whose structure `dynamic_shapes` follows."""
    overrides: Mapping[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    expand: Collection[str] = ()
    source_info: bool = False
    bakes_weights: bool = True
    advance: Callable[[], Any] = lambda: None
    """Called after each FX node."""


def translate(program: ExportedProgram, options: Options) -> tuple[ir.Model, ExportedProgram]:
    """The model, and the program whose nodes it follows."""
    try:
        return _Translation(program, program, options).model(), program
    except NotTrackedError as untracked:
        try:
            with tracing(), shape_config.patch(backed_size_oblivious=True), recurrent_shapes():
                table = torch.export.default_decompositions()
                functional = program.run_decompositions({n: table[n] for n in NORMALISATIONS if n in table})
        except Exception as error:
            raise UnsupportedError(f"{untracked}, and PyTorch cannot functionalise it: {error}") from error
        return _Translation(functional, program, options).model(), functional


class _ProgramWalker(Walker):
    """Carries on past a node that cannot be translated, so that every blocker is reported at once."""

    def __init__(
        self, symbols: Symbols, options: Options, checks_inputs_itself: bool, is_functional: bool
    ) -> None:
        super().__init__(symbols, options.overrides)
        self.advance, self.checks_inputs_itself, self.is_functional = (
            options.advance,
            checks_inputs_itself,
            is_functional,
        )
        self.blockers: list[Blocker] = []
        self.values: dict[torch.fx.Node, Any] = {}
        self.squeezed: dict[torch.fx.Node, list[int]] = {}
        """Axes that an output loses if they have size 1."""

    def visit(self, node: torch.fx.Node, env: dict[torch.fx.Node, Any]) -> Any:
        self.advance()
        if self.checks_inputs_itself and _asserts_input_sizes(node):
            return None
        try:
            if not self.checks_inputs_itself and node.target is torch.ops.aten.slice.Tensor:
                check_short_slice(node, self.symbols)
            checks = len(builder().scope.checks)
            held = super().visit(node, env)
            if axes := squeezing.doubtful_axes(node):
                self._squeeze_late(node, axes, checks)
        except UnsupportedError as error:
            if isinstance(error, NotTrackedError) and not self.is_functional:
                raise
            self.blockers.append(blocker_at(node, error))
            return self.stand_in(node.meta.get("val"))
        self.values[node] = held.value if isinstance(held, Cell) else None
        return held

    def _squeeze_late(self, node: torch.fx.Node, axes: list[int], earlier_checks: int) -> None:
        followers = squeezing.on_the_way_out(node) if node.graph is self.graph else None
        if followers is None:
            squeezing.check_example(node, axes)
        else:
            del builder().scope.checks[earlier_checks:]
            self.squeezed.update(dict.fromkeys(followers, axes))

    def run_program(self, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> list[Any]:
        self.graph = module.graph
        results = zip(self.run(module, inputs), module.graph.output_node().args[0])
        return [squeezing.drop_ones(y, self.squeezed.get(node, [])) for y, node in results]


def _asserts_input_sizes(node: torch.fx.Node) -> bool:
    if node.target is not torch.ops.aten._assert_scalar.default or not isinstance(
        node.args[0], torch.fx.Node
    ):
        return False
    condition = node.args[0].meta.get("val")
    return isinstance(condition, torch.SymBool) and all(
        s.name.startswith("s") for s in condition.node.expr.free_symbols
    )


class _Translation:
    def __init__(self, program: ExportedProgram, original: ExportedProgram, options: Options) -> None:
        self.program, self.original, self.options = program, original, options
        self.builder = Builder(options.opset, options.target, options.expand)
        self.specs = program.graph_signature.input_specs
        self.declared = declared_names(program, options.dynamic_shapes, options.signature)
        self.sizes: list[InputSize] = []

    def model(self) -> ir.Model:
        with self.builder.active():
            placeholders = self.program.graph.find_nodes(op="placeholder")
            inputs = [self._input(spec, node.meta.get("val")) for spec, node in zip(self.specs, placeholders)]
            symbols = Symbols(
                {str(s.traced.node.expr): s.declared for s in reversed(self.sizes) if s.declared}
            )
            check_sizes(self.original, self.sizes, symbols)
            self._check_first(inputs)
            initial = read(inputs)
            is_ours = ASSUMPTIONS in self.original.graph_module.meta
            walker = _ProgramWalker(symbols, self.options, is_ours, self.program is not self.original)
            results = walker.run_program(self.program.graph_module, inputs)
            if walker.blockers:
                raise refusal(walker.blockers)
            outputs = self._outputs(results)
            outputs += self._state(results, read(inputs), initial, outputs)
            if not outputs and not self.builder.root.inputs:
                raise UnsupportedError("the model neither takes nor returns a tensor or a number")
            close_scope([at_boundary(y) for _, y in outputs])
            if self.options.bakes_weights:
                bake_weights(self.builder.root)
        return self._lower([name for name, _ in outputs], walker.values)

    def _check_first(self, inputs: list[Any]) -> None:
        """Hang the checks of sizes on an input. On an output they would cost a copy of it."""
        cells = [
            x for x in inputs if isinstance(x, Cell) and any(x.value is y for y in self.builder.root.inputs)
        ]
        if cells and self.builder.root.checks:
            cells[0].value = after_checks(cells[0].value)

    def _input(self, spec: Any, example: Any) -> Any:
        name = spec.arg.name
        if isinstance(spec.arg, ConstantArgument):
            return spec.arg.value
        if spec.kind == InputKind.TOKEN:
            return None
        if spec.kind == InputKind.USER_INPUT and type(example) in SYMBOLIC:
            value = self.builder.input(SYMBOLIC[type(example)], (), name)
            self._note_size(name, None, example, value)
            return value
        if not isinstance(example, torch.Tensor) or example.layout != torch.strided:
            raise UnsupportedError(f"the input {spec.target or name} is not a dense tensor or a number")
        if spec.kind != InputKind.USER_INPUT:
            tensor = self.program.state_dict.get(spec.target, self.program.constants.get(spec.target))
            return Cell((constant if spec.kind == InputKind.CONSTANT_TENSOR else weight)(tensor, spec.target))
        dtypes.to_onnx(dtype := example.dtype.to_real())
        dims = [
            None if isinstance(n, torch.SymInt) and not n.node.expr.is_number else int(n)
            for n in example.shape
        ]
        value = self.builder.input(dtype, (*dims, *[2] * example.is_complex()), name)
        for axis, size in enumerate(example.shape):
            self._note_size(name, axis, size, value.size(axis))
        return Cell(from_pair(value) if example.is_complex() else value)

    def _note_size(self, name: str, axis: int | None, traced: Any, value: Any) -> None:
        if isinstance(traced, torch.SymInt) and isinstance(value, Value):
            self.sizes.append(InputSize(name, axis, traced, value, self.declared.get((name, axis))))

    def _outputs(self, results: Sequence[Any]) -> list[tuple[str, Value]]:
        specs = self.program.graph_signature.output_specs
        returned = [(spec, y) for spec, y in zip(specs, results) if spec.kind == OutputKind.USER_OUTPUT]
        return [
            (key or spec.arg.name or "output", y if isinstance(y, Value) else const(y))
            for key, (spec, y) in zip(naming.output_keys(self.program.call_spec.out_spec), returned)
            if y is not None and not isinstance(y, str)
        ]

    def _state(
        self, results: Any, final: list[Any], initial: list[Any], outputs: Any
    ) -> list[tuple[str, Value]]:
        """What the model leaves in its inputs and buffers, as further outputs."""
        specs = self.program.graph_signature.output_specs
        functionalised = {
            spec.target: y for spec, y in zip(specs, results) if spec.kind.name.endswith("MUTATION")
        }
        state = []
        for spec, after, before in zip(self.specs, final, initial):
            name = spec.target or spec.arg.name
            after = functionalised.get(name, after)
            if after is before:
                continue
            if spec.kind == InputKind.CONSTANT_TENSOR:
                raise UnsupportedError(f"the model writes to its attribute {name}; register it as a buffer")
            if spec.kind != InputKind.USER_INPUT:
                self.builder.root.inputs.append(at_boundary(before))  # with its weight as the default
            elif any(after is y for _, y in outputs):
                continue
            state.append((f"{name}.updated", after))
        return state

    def _lower(self, default_names: list[str], fx_values: Mapping[torch.fx.Node, Any]) -> ir.Model:
        options, root = self.options, self.builder.root
        inputs = {x.name: x for x in root.inputs}
        for value, name in zip(root.inputs, naming.input_names(list(inputs), options.input_names)):
            value.name = name
        taken = [x.name or "" for x in root.inputs]
        naming.check_output_names(options.output_names, len(default_names), taken)
        weights = [
            x.name or "" for x in root.shared.values() if isinstance(x, Value) and x.weight is not None
        ]
        lowering = Lowering(self.builder, naming.node_prefix, [*taken, *options.output_names, *weights])
        lowering.metadata = naming.source_metadata if options.source_info else None
        names = [*options.output_names, *map(lowering.unique, default_names[len(options.output_names) :])]
        graph = lowering.graph(root, "main")
        for output, name in zip(graph.outputs, names):
            output.name = name
        for size in self.sizes:  # two sizes that the trace found equal keep their own names
            shape = lowering.values[id(inputs[size.input])].shape
            if size.declared and size.axis is not None and shape is not None:
                shape[size.axis] = size.declared
        for initializer in lowering.initializers:
            if initializer.name in (*taken, *names) and not initializer.is_graph_input():
                initializer.name = lowering.unique(initializer.name or "")
            graph.register_initializer(initializer)
        graph.opset_imports.update({"": options.opset, **self.builder.domains})
        ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", options.opset)])
        model = ir.Model(graph, ir_version=ir_version, producer_name="torchlib", producer_version=__version__)
        parts = {
            n.name: getattr(y, "parts", (y,)) for n, y in fx_values.items() if n.graph is self.program.graph
        }
        model.meta[FX_VALUES] = {
            name: [lowering.values[id(y)] for y in ys]
            for name, ys in parts.items()
            if all(id(y) in lowering.values for y in ys)
        }
        return model
