"""Capturing an ExportedProgram: its inputs, what it assumes of them, and its outputs."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from torchlib._torch import as_python, guard_sources, pytree
from torchlib.capture.fx.expressions import evaluate
from torchlib.capture.fx.walk import example_of, hint, static, walk
from torchlib.capture.origin import Origin
from torchlib.capture.tracer.functions import NeedsSizesInCpp
from torchlib.capture.tracer.numbers import node_of
from torchlib.errors import UnsupportedError
from torchlib.exporter import naming, state
from torchlib.exporter.capture import Capture, Options
from torchlib.exporter.containers import Path
from torchlib.exporter.dynamic_shapes import Axes
from torchlib.exporter.interface import Interface

_REASON = "torch.export assumed it"


def _user_inputs(program: ExportedProgram) -> list[tuple[Any, Any]]:
    """The argument of each, and its symbolic example."""
    placeholders = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"))
    return [
        (spec.arg, node.meta.get("val")) for spec, node in placeholders if spec.kind == InputKind.USER_INPUT
    ]


def interface_of(program: ExportedProgram) -> Interface:
    """Custom containers become lists, so that no user code runs. Without an example, tensors have no data."""
    inputs = _user_inputs(program)
    real = pytree.tree_leaves(program.example_inputs) if program.example_inputs else []

    def example(at: int, argument: Any, traced: Any) -> Any:
        if isinstance(argument, ConstantArgument) or not isinstance(traced, torch.Tensor):
            return argument.value if isinstance(argument, ConstantArgument) else hint(traced)
        shape, given = tuple(map(hint, traced.shape)), real[at] if len(real) == len(inputs) else None
        if isinstance(given, torch.Tensor) and (given.shape, given.dtype) == (shape, traced.dtype):
            return given
        return torch.empty(shape, dtype=traced.dtype, device="meta")

    remaining = (example(at, *given) for at, given in enumerate(inputs))

    def build(structure: Any) -> Any:
        if structure.is_leaf():
            return next(remaining)
        children = [build(child) for child in structure.children()]
        return (
            dict(zip(structure.context, children))
            if structure.type in (dict, pytree.OrderedDict)
            else children
        )

    args, kwargs = build(program.call_spec.in_spec)
    names = (program.module_call_graph[0].signature.forward_arg_names or [])[: len(args)]
    names = [*names, *(f"arg{at}" for at in range(len(names), len(args))), *kwargs]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return Interface(inspect.Signature([inspect.Parameter(name, kind) for name in names]), args, kwargs)


def capture_program(
    program: ExportedProgram, interface: Interface, declared: Mapping[Path, Axes], options: Options
) -> Capture:
    try:
        return _Walk(program, Capture(interface, options), declared).capture
    except NeedsSizesInCpp:
        return _Walk(program, Capture(interface, options, gives_cpp_sizes=True), declared).capture


class _Walk:
    def __init__(self, program: ExportedProgram, capture: Capture, declared: Mapping[Path, Axes]) -> None:
        self.program, self.capture = program, capture
        self.symbols: dict[str, Any] = {}
        """The size that each of PyTorch's symbols stands for."""
        capture.tracer.origin = Origin()
        with capture.builder.active(), capture.tracer.active():
            self.inputs = self._declare(declared)
            capture.run(self._run)

    def _declare(self, declared: Mapping[Path, Axes]) -> dict[str, Any]:
        inputs, interface = {}, self.capture.interface
        interface.inputs = []
        for (argument, traced), (path, x) in zip(_user_inputs(self.program), interface.leaves):
            names = declared.get(path, {})
            if isinstance(argument, ConstantArgument):
                inputs[argument.name] = x
                continue
            interface.inputs.append(path)
            if isinstance(traced, torch.Tensor):
                axes = {
                    axis: _name(names.get(axis)) for axis, n in enumerate(traced.shape) if static(n) is None
                }
                inputs[argument.name] = self.capture.declare(
                    argument.name, x, axes, example_of(traced), traced.device
                )  # type: ignore[arg-type]
            else:
                inputs[argument.name] = self.capture.declare(argument.name, x, {None: _name(names.get(None))})
        return inputs

    def _run(self) -> None:
        program, capture, tracer = self.program, self.capture, self.capture.tracer
        self._define_symbols()
        self._check_guards()
        held = {**program.constants, **program.state_dict}
        arguments = []
        for spec in program.graph_signature.input_specs:
            arguments.append(
                self.inputs[spec.arg.name] if spec.kind == InputKind.USER_INPUT else held.get(spec.target)
            )
            if torch.is_tensor(arguments[-1]) and spec.kind != InputKind.USER_INPUT:
                tracer.names.setdefault(
                    id(arguments[-1]), (spec.target, spec.kind != InputKind.CONSTANT_TENSOR)
                )
        results = list(
            zip(
                program.graph_signature.output_specs,
                walk(tracer, self.symbols, program.graph_module, *arguments),
            )
        )
        returned = [(spec, y) for spec, y in results if spec.kind == OutputKind.USER_OUTPUT]
        keys = naming.output_keys(program.call_spec.out_spec)
        capture.add_outputs(
            [
                (key or spec.arg.name or "output", y)
                for key, (spec, y) in zip(keys, returned)
                if y is not None and not isinstance(y, str)
            ]
        )
        for spec, y in results:
            if spec.kind.name.endswith("MUTATION"):  # a functional program returns what it would have written
                (self.inputs | held)[spec.target].copy_(y)
        state.add_updated_inputs(capture, {(name,): x for name, x in self.inputs.items()}, {})
        state.add_model_state(capture)

    def _define_symbols(self) -> None:
        """A symbol's size comes from the first input that has it. Any other input has to agree."""
        found = [
            (size.node.expr, self.inputs[argument.name], axis)
            for argument, traced in _user_inputs(self.program)
            for axis, size in (enumerate(traced.shape) if torch.is_tensor(traced) else [(None, traced)])
            if isinstance(size, torch.SymInt) and static(size) is None
        ]
        for expression, x, axis in sorted(found, key=lambda entry: not entry[0].is_Symbol):
            size = x if axis is None else x.shape[axis]
            for symbol in expression.free_symbols:  # of a derived size too, such as 2*n + 1
                scale, offset = int(expression.coeff(symbol)) or 1, int(expression.subs(symbol, 0))
                self.symbols.setdefault(str(symbol), (size - offset) // scale)
            expected = evaluate(as_python(expression), self.symbols.__getitem__)
            self._assume(size == expected)
            if axis is not None and isinstance(expected, torch.SymInt):
                value = x.cell.value
                value.narrow_dims((*value.dims[:axis], expected.node.value, *value.dims[axis + 1 :]))

    def _check_guards(self) -> None:
        for symbol, bounds in self.program.range_constraints.items():
            if str(symbol) in self.symbols:  # plain torch.export gives every size a least value of 2
                self._assume(bounds.lower <= 2 or self.symbols[str(symbol)] >= int(bounds.lower))
                self._assume(not bounds.upper.is_Integer or self.symbols[str(symbol)] <= int(bounds.upper))
        for guard in guard_sources(self.program) if self.symbols else ():
            try:
                self._assume(evaluate(guard, self._size_at))
            except (KeyError, AttributeError) as error:
                raise UnsupportedError(
                    f"the program assumes {guard}, which cannot be checked in ONNX"
                ) from error

    def _size_at(self, text: str) -> Any:
        path, _, axis = text.partition(".size()")
        name = "_".join(re.findall(r"\w+", path)[1:]).lower()
        name = list(self.inputs)[int(name.rpartition("_")[2])] if name.startswith("flat_args_") else name
        x = self.inputs[name if name in self.inputs else name.partition("_")[2]]  # or an entry of **kwargs
        return x.shape[int(axis[1:-1])] if axis else x

    def _assume(self, condition: Any) -> None:
        self.capture.tracer.questions.assume(node_of(condition).value, _REASON)


def _name(dim: Any) -> str | None:
    return dim if isinstance(dim, str) else getattr(dim, "__name__", None)
