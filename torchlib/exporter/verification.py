"""Holding an exported model against PyTorch, op by op."""

import dataclasses
import math
import operator
import re
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir
import torch
from torch.export.graph_signature import InputKind, OutputKind

from torchlib._torch import pytree
from torchlib.authoring.overload import arguments_of, name_of
from torchlib.exporter.aliasing import viewed_input, written_arguments
from torchlib.exporter.naming import module_path, source_line
from torchlib.exporter.onnx_program import flat_arguments, onnx_arguments
from torchlib.exporter.program import FX_VALUES

_TOLERANCES = {torch.float64: 1e-8, torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}
_UNDEFINED = re.compile(r"aten::((new_)?empty|_?(linalg_)?(svd|eigh?|eigvals)\b)")
"""Uninitialised memory, the signs of singular vectors and eigenvectors, and the order of eigenvalues."""
_TIES = re.compile(r"aten::(topk|sort|argsort|kthvalue|mode|(nan)?median\.dim)")
"""Ops that may give the index of any of several equal elements."""


@dataclasses.dataclass(frozen=True)
class Mismatch:
    op: str
    detail: str
    error: float
    """The largest absolute difference. Infinite if the shapes or dtypes differ."""
    module: str = ""
    source: str = ""

    def __str__(self) -> str:
        place = (f" in {self.module}" if self.module else "") + (f" at {self.source}" if self.source else "")
        return f"{self.op} disagrees with PyTorch: {self.detail}" + (f"\n {place}" if place else "")


def verify(
    program: torch.onnx.ONNXProgram, inputs: Any, kwargs: Mapping[str, Any] | None = None
) -> Mismatch | None:
    """The first op whose result in ONNX Runtime differs from PyTorch's, or None.

    PyTorch runs each op on the inputs that it had in ONNX Runtime, so errors do not accumulate.
    Every intermediate tensor is held in memory at once.
    """
    exported = program.exported_program
    if exported is None:
        raise ValueError("the program does not hold the ExportedProgram that it was made from")
    args, kwargs = (inputs,) if isinstance(inputs, torch.Tensor) else tuple(inputs), kwargs or {}
    leaves = flat_arguments(exported, args, kwargs)
    if len(leaves) != len(exported.graph_signature.user_inputs):
        raise ValueError(
            f"the model takes {len(exported.graph_signature.user_inputs)} inputs, not {len(leaves)}"
        )
    outputs, observed = _observe(program, onnx_arguments(exported, args, kwargs))
    comparison = _Comparison(exported.graph_module, observed)
    with torch.no_grad(), torch.random.fork_rng():
        results = comparison.run(*_placeholders(exported, leaves), enable_io_processing=False)
    if comparison.mismatch:
        return comparison.mismatch
    specs = exported.graph_signature.output_specs
    return compare_outputs(
        program, outputs, [y for s, y in zip(specs, results) if s.kind == OutputKind.USER_OUTPUT]
    )


def compare_outputs(
    program: torch.onnx.ONNXProgram, actual: Any, expected: Any, slack: float = 1
) -> Mismatch | None:
    wanted = [y for y in pytree.tree_leaves(expected) if y is not None and not isinstance(y, str)]
    for value, got, y in zip(program.model.graph.outputs, actual, wanted):
        y = y if torch.is_tensor(y) else torch.tensor(y, dtype=got.dtype)
        if found := _difference(got, torch.view_as_real(y.resolve_conj()) if y.is_complex() else y, slack):
            return Mismatch(f"the output {value.name}", *found)
    return None


def _producer(node: torch.fx.Node) -> torch.fx.Node:
    return node.args[0] if node.target is operator.getitem else node


def is_unique(node: torch.fx.Node) -> bool:
    """Whether a node has only one right result."""
    producer = _producer(node)
    if torch.Tag.nondeterministic_seeded in getattr(producer.target, "tags", ()):
        # Dropout and attention carry the tag even when they drop nothing.
        arguments = arguments_of(name_of(producer.target))
        settings = {a.name: a.default for a in arguments} | dict(
            zip((a.name for a in arguments), producer.args)
        )
        return not all(
            (settings | producer.kwargs).get(name, True) for name in ("dropout_p", "train", "training")
        )
    name, example = name_of(producer.target), node.meta.get("val")
    return not (
        _UNDEFINED.search(name) or (_TIES.fullmatch(name) and getattr(example, "dtype", None) == torch.int64)
    )


def _observe(program: torch.onnx.ONNXProgram, inputs: list[Any]) -> tuple[Any, dict[str, torch.Tensor]]:
    """The outputs, and each FX node's value where the ONNX model still has it."""
    graph = program.model.graph
    # torch.onnx.export names values after their FX nodes.
    by_name = {value.name: [value] for node in graph for value in node.outputs}
    sources = program.model.meta.get(FX_VALUES, by_name)
    sources = {
        n: parts for n, parts in sources.items() if all(p.producer() and p.graph is graph for p in parts)
    }
    count = len(graph.outputs)
    extra: list[ir.Value] = list(
        dict.fromkeys(p for parts in sources.values() for p in parts if not p.is_graph_output())
    )
    graph.outputs.extend(extra)
    try:
        results = dict(zip(graph.outputs, torch.onnx.ONNXProgram(program.model, None)(*inputs)))
    finally:
        for _ in extra:
            graph.outputs.pop()
    values = {name: [results[part] for part in parts] for name, parts in sources.items()}
    observed = {
        name: torch.stack(parts, -1) if len(parts) > 1 else parts[0] for name, parts in values.items()
    }
    return [results[output] for output in list(graph.outputs)[:count]], observed


def _placeholders(program: torch.export.ExportedProgram, leaves: list[Any]) -> list[Any]:
    """Copies of whatever the graph might write to."""
    remaining, values = iter(leaves), []
    for spec in program.graph_signature.input_specs:
        is_given = spec.kind == InputKind.USER_INPUT
        x = (
            next(remaining)
            if is_given
            else program.state_dict.get(spec.target, program.constants.get(spec.target))
        )
        values.append(x.clone() if torch.is_tensor(x) and spec.kind != InputKind.PARAMETER else x)
    return values


class _Comparison(torch.fx.Interpreter):
    def __init__(self, module: torch.fx.GraphModule, observed: dict[str, torch.Tensor]) -> None:
        super().__init__(module)
        self.observed = observed
        self.mismatch: Mismatch | None = None

    def run_node(self, node: torch.fx.Node) -> Any:
        if self.mismatch:
            return None
        expected = super().run_node(node)
        if node.op != "call_function" or node.name not in self.observed or not torch.is_tensor(expected):
            return expected
        actual = self.observed[node.name]
        actual = torch.view_as_complex(actual) if expected.is_complex() else actual
        if is_unique(node) and (found := _difference(actual, expected)):
            source = _producer(node)
            self.mismatch = Mismatch(name_of(source.target), *found, module_path(source), source_line(source))
            return None
        if written_arguments(node.target):
            return expected.copy_(actual)
        is_view = viewed_input(_producer(node), node.meta.get("val")) is not None
        return expected if is_view else torch.empty_like(expected).copy_(actual)


def _difference(actual: torch.Tensor, expected: torch.Tensor, slack: float = 1) -> tuple[str, float] | None:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return (
            f"it gives {actual.dtype}{list(actual.shape)} instead of {expected.dtype}{list(expected.shape)}",
            math.inf,
        )
    wide, tolerance = (
        torch.complex128 if expected.is_complex() else torch.float64,
        _TOLERANCES.get(expected.dtype.to_real()),
    )
    got, wanted = actual.to(wide), expected.detach().cpu().to(wide)
    if tolerance is None:
        wrong = actual != expected.cpu()
    else:
        # A sum's rounding error follows the size of its terms, which the typical element stands for.
        typical = wanted.abs().nan_to_num(0, 0, 0).median().item() if wanted.numel() else 0
        wrong = ~torch.isclose(
            got, wanted, slack * tolerance, slack * tolerance * (typical + 0.1), equal_nan=True
        )
    if not wrong.any():
        return None
    error = (got - wanted)[wrong].abs().nan_to_num(math.inf, math.inf).max().item()
    return f"{int(wrong.sum())} of {wrong.numel()} elements differ, by up to {error:.3g}", error
