"""Translating an ExportedProgram: its weights, inputs, outputs and state."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from torchlib._torch import shape_config
from torchlib._version import __version__
from torchlib.errors import UnsupportedError
from torchlib.exporter.aliasing import Cell, NotTrackedError
from torchlib.exporter.capture import tracing
from torchlib.exporter.dynamic_shapes import dimension_names
from torchlib.exporter.symbols import SYMBOLIC, Symbols
from torchlib.exporter.walk import Walker
from torchlib.exporter.weights import constant, weight
from torchlib.graph import dtypes
from torchlib.graph.builder import Builder
from torchlib.graph.control import close_scope
from torchlib.graph.lowering import Lowering
from torchlib.graph.tensors import const, from_pair, to_pair
from torchlib.graph.value import Value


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


def translate(program: ExportedProgram, options: Options) -> ir.Model:
    try:
        return _Translation(program, options).model()
    except NotTrackedError:
        with tracing(), shape_config.patch(backed_size_oblivious=True):
            functional = program.run_decompositions({})
        return _Translation(functional, options).model()


class _Translation:
    def __init__(self, program: ExportedProgram, options: Options) -> None:
        self.program, self.options = program, options
        self.builder = Builder(options.opset, options.target)
        self.examples = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
        self.specs = program.graph_signature.input_specs

    def model(self) -> ir.Model:
        with self.builder.active():
            symbols = Symbols(self._dimension_names())
            inputs = [self._input(spec, example, symbols) for spec, example in zip(self.specs, self.examples)]
            initial = [x.value if isinstance(x, Cell) else x for x in inputs]
            try:
                results = Walker(symbols, self.options.overrides).run(self.program.graph_module, inputs)
            except NotTrackedError:
                raise
            except UnsupportedError as error:
                raise type(error)(f"cannot export {_describe(self.builder.origin)}: {error}") from error
            outputs = self._outputs(results)
            state = self._state(results, inputs, initial, outputs)
            close_scope([_boundary(y) for _, y in outputs + state])
        _rename(self.builder.root.inputs, self.options.input_names, "input")
        return self._lower([name for name, _ in outputs], [name for name, _ in state])

    def _dimension_names(self) -> dict[str, str]:
        if not self.options.dynamic_shapes:
            return {}
        examples = [x for spec, x in zip(self.specs, self.examples) if spec.kind == InputKind.USER_INPUT]
        args, kwargs = _unflatten_shallowly(examples, self.program.call_spec.in_spec)
        if self.options.signature is None:
            parameters = self.program.module_call_graph[0].signature.forward_arg_names or []
            arguments = dict(zip(parameters, args)) | kwargs
        else:
            arguments = self.options.signature.bind(*args, **kwargs).arguments
        return dimension_names(self.options.dynamic_shapes, arguments)

    def _input(self, spec: Any, example: Any, symbols: Symbols) -> Any:
        if isinstance(spec.arg, ConstantArgument):
            return spec.arg.value
        if spec.kind == InputKind.USER_INPUT and type(example) in SYMBOLIC:
            return self.builder.input(SYMBOLIC[type(example)], (), spec.arg.name)
        if spec.kind == InputKind.TOKEN:
            return None
        if not isinstance(example, torch.Tensor) or example.layout != torch.strided:
            raise UnsupportedError(
                f"the input {spec.target or spec.arg.name} is not a dense tensor or a number"
            )
        if spec.kind == InputKind.USER_INPUT:
            stored = torch.view_as_real(example.resolve_conj()) if example.is_complex() else example
            value = self.builder.input(stored.dtype, (None,) * stored.dim(), spec.arg.name)
            dtypes.to_onnx(stored.dtype)
            symbols.reconcile(value, stored)
            return Cell(from_pair(value) if example.is_complex() else value)
        tensor = self.program.state_dict.get(spec.target, self.program.constants.get(spec.target))
        return Cell((constant if spec.kind == InputKind.CONSTANT_TENSOR else weight)(tensor, spec.target))

    def _outputs(self, results: Sequence[Any]) -> list[tuple[str, Value]]:
        return [
            (spec.arg.name or "output", y if isinstance(y, Value) else const(y))
            for spec, y in zip(self.program.graph_signature.output_specs, results)
            if spec.kind == OutputKind.USER_OUTPUT and y is not None and not isinstance(y, str)
        ]

    def _state(
        self, results: Any, inputs: list[Any], initial: list[Any], outputs: Any
    ) -> list[tuple[str, Value]]:
        """What the model leaves in its inputs and buffers, as further outputs."""
        functionalised = {
            spec.target: y
            for spec, y in zip(self.program.graph_signature.output_specs, results)
            if spec.kind.name.endswith("MUTATION")
        }
        state = []
        for spec, cell, before in zip(self.specs, inputs, initial):
            name = spec.target or spec.arg.name
            after = functionalised.get(name, cell.value if isinstance(cell, Cell) else cell)
            if after is before or spec.kind == InputKind.CONSTANT_TENSOR:
                continue
            if spec.kind != InputKind.USER_INPUT:
                self.builder.root.inputs.append(_boundary(before))  # with its weight as the default
            elif any(after is y for _, y in outputs):
                continue
            state.append((f"{name}.updated", after))
        return state

    def _lower(self, output_names: list[str], state_names: list[str]) -> ir.Model:
        inputs, given = self.builder.root.inputs, self.options.output_names
        _check_names(given, len(output_names) + len(state_names), "output")
        if shared := {x.name for x in inputs} & set(given):
            raise ValueError(f"{sorted(map(str, shared))} cannot name both an input and an output")
        weights = [
            x.name for x in self.builder.root.shared.values() if isinstance(x, Value) and x.weight is not None
        ]
        lowering = Lowering(
            self.builder, _module_path, [*(x.name or "" for x in inputs), *given, *filter(None, weights)]
        )
        names = [*given, *map(lowering.unique, (output_names + state_names)[len(given) :])]
        graph = lowering.graph(self.builder.root, "main")
        for output, name in zip(graph.outputs, names):
            output.name = name
        taken = {x.name for x in inputs if x.weight is None} | set(names)
        for initializer in lowering.initializers:
            if initializer.name in taken:
                initializer.name = lowering.unique(initializer.name or "")
            graph.register_initializer(initializer)
        graph.opset_imports.update({"": self.options.opset, **self.builder.domains})
        return ir.Model(
            graph,
            ir_version=onnx.helper.find_min_ir_version_for(
                [onnx.helper.make_opsetid("", self.options.opset)]
            ),
            producer_name="torchlib",
            producer_version=__version__,
        )


def _unflatten_shallowly(leaves: list[Any], structure: Any) -> Any:
    """As `tree_unflatten`, but custom containers become lists, so that no user code runs."""
    remaining = iter(leaves)

    def build(spec: Any) -> Any:
        if spec.is_leaf():
            return next(remaining)
        children = [build(child) for child in spec.children()]
        return dict(zip(spec.context, children)) if spec.type is dict else children

    return build(structure)


def _boundary(x: Value) -> Value:
    return to_pair(x) if x.dtype.is_complex else x


def _check_names(names: Sequence[str], count: int, kind: str) -> None:
    if isinstance(names, str) or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"{kind}_names must be a list of non-empty strings, not {names!r}")
    if len(set(names)) < len(names):
        raise ValueError(f"{kind}_names has duplicates: {list(names)}")
    if len(names) > count:
        raise ValueError(f"{kind}_names has {len(names)} names, but the model has {count} {kind}s")


def _rename(inputs: Sequence[Value], names: Sequence[str], kind: str) -> None:
    _check_names(names, len(inputs), kind)
    for value, name in zip(inputs, names):
        value.name = name
    _check_names([x.name or "" for x in inputs], len(inputs), kind)


def _module_path(node: torch.fx.Node | None) -> str:
    stack = node.meta.get("nn_module_stack") if node else None
    path = next(reversed(stack.values()))[0] if stack else ""
    return f"{path}/" if path else ""


def _describe(node: torch.fx.Node | None) -> str:
    path = _module_path(node).rstrip("/")
    return (str(node.target) if node else "the model") + (f" in {path}" if path else "")
