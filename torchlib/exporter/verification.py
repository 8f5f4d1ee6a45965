"""Holding an exported model against PyTorch, op by op."""

import dataclasses
import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch.export.graph_signature import InputKind, OutputKind

from torchlib._torch import pytree, storage_id
from torchlib.authoring.overload import name_of
from torchlib.capture.aliasing import written_arguments
from torchlib.capture.fx.walk import origin_of
from torchlib.capture.recording import Block, Replay, Step, really_running
from torchlib.capture.tracer.examples import is_random
from torchlib.exporter import containers
from torchlib.exporter.exported_programs import interface_of
from torchlib.exporter.onnx_program import Program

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
    args, kwargs = (inputs,) if isinstance(inputs, torch.Tensor) else tuple(inputs), kwargs or {}
    calls = (_traced_calls if isinstance(program, Program) else _fx_calls)(program, args, kwargs)
    outputs, observed = _observe(program, calls)
    with really_running():
        for step in calls.steps:
            expected = calls.replay.call(step)
            is_list = isinstance(step.result, list | tuple)
            pairs = zip(expected if is_list else [expected], observed.get(step, ()))
            results = [*expected] if is_list else [expected]
            for at, (wanted, actual) in enumerate(pairs):
                if actual is None or not torch.is_tensor(wanted):
                    continue
                actual = torch.view_as_complex(actual) if wanted.is_complex() else actual
                if is_unique(step, wanted.dtype) and (found := _difference(actual, wanted)):
                    return Mismatch(name_of(step.origin.op), *found, step.origin.module, step.origin.source)
                results[at] = _carried_on(wanted, actual, step, calls.replay)
            calls.replay.bind(step.result, results if is_list else results[0])
        return compare_outputs(program, outputs, calls.replay.real(calls.returned))


@dataclasses.dataclass
class _Calls:
    steps: Sequence[Step]
    replay: Replay
    feeds: list[Any]
    returned: list[Any]
    lowered: dict[Step, list[list[Any]]]
    """For each result of a step, its ONNX value, or two for a complex one. None where there is none."""


def _traced_calls(program: Program, args: Any, kwargs: Any) -> _Calls:
    capture, tracer = program.capture, program.capture.tracer
    feeds = capture.interface.feeds(args, kwargs)
    if len(feeds) != len(tracer.inputs):
        raise ValueError(f"the model takes {len(tracer.inputs)} inputs, not {len(feeds)}")
    replay = Replay(zip((traced for traced, _ in tracer.inputs), feeds), tracer.is_written)
    parts = lambda value: [program.lowered.get(id(y)) for y in getattr(value, "parts", [value])]
    return _Calls(
        tracer.steps, replay, feeds, capture.returned, {s: [*map(parts, s.values)] for s in tracer.steps}
    )


def _fx_calls(program: torch.onnx.ONNXProgram, args: Any, kwargs: Any) -> _Calls:
    """For a program of `torch.onnx.export`, which names values after their FX nodes."""
    exported = program.exported_program
    if exported is None:
        raise ValueError("the program does not hold the ExportedProgram that it was made from")
    interface = interface_of(exported)
    interface.inputs = [path for path, x in interface.leaves if torch.is_tensor(x)]
    feeds = interface.feeds(args, kwargs)
    given = iter((dict(interface.leaves) | dict(zip(interface.inputs, feeds))).values())
    held, replay = {**exported.constants, **exported.state_dict}, Replay((), lambda _: True)
    for spec, node in zip(exported.graph_signature.input_specs, exported.graph.find_nodes(op="placeholder")):
        replay.bind(
            node, replay.real(next(given) if spec.kind == InputKind.USER_INPUT else held.get(spec.target))
        )
    for node in exported.graph.find_nodes(op="get_attr"):
        replay.bind(node, operator.attrgetter(node.target)(exported.graph_module))
    maker = lambda node: node.args[0] if node.target is operator.getitem else node
    nodes = (node for node in exported.graph.nodes if node.op == "call_function")
    steps = [Step(node.target, node.args, node.kwargs, origin_of(maker(node)), node) for node in nodes]
    by_name = {value.name: value for node in program.model.graph for value in node.outputs}
    outputs = zip(exported.graph_signature.output_specs, exported.graph.output_node().args[0])
    returned = [y for spec, y in outputs if spec.kind == OutputKind.USER_OUTPUT]
    return _Calls(steps, replay, feeds, returned, {step: [[by_name.get(step.result.name)]] for step in steps})


def _carried_on(wanted: torch.Tensor, actual: torch.Tensor, step: Step, replay: Replay) -> torch.Tensor:
    """ONNX Runtime's result in the memory and layout of PyTorch's."""
    if written_arguments(step.target):
        return wanted.copy_(actual)
    operands = (x for x in pytree.tree_leaves(replay.real(step.args)) if torch.is_tensor(x))
    is_view = any(storage_id(x) == storage_id(wanted) for x in operands)
    return wanted if is_view or wanted.shape != actual.shape else torch.empty_like(wanted).copy_(actual)


def compare_outputs(
    program: torch.onnx.ONNXProgram, actual: Any, expected: Any, slack: float = 1
) -> Mismatch | None:
    wanted = [y for _, y in containers.results(expected)]
    for value, got, y in zip(program.model.graph.outputs, actual, wanted):
        y = y if torch.is_tensor(y) else torch.tensor(y, dtype=got.dtype)
        if found := _difference(got, torch.view_as_real(y.resolve_conj()) if y.is_complex() else y, slack):
            return Mismatch(f"the output {value.name}", *found)
    return None


def is_unique(step: Step, dtype: torch.dtype = torch.int64) -> bool:
    """Whether a step has only one right result of this dtype."""
    name, inner = name_of(step.origin.op), (s for x in step.args if isinstance(x, Block) for s in x.steps)
    is_open = _UNDEFINED.search(name) or (_TIES.fullmatch(name) and dtype == torch.int64)
    return not (is_open or is_random(step.target, step.args, step.kwargs)) and all(map(is_unique, inner))


def _observe(program: torch.onnx.ONNXProgram, calls: _Calls) -> tuple[Any, dict[Step, list[Any]]]:
    """The outputs, and each step's results where the ONNX model still has them."""
    graph = program.model.graph
    is_there = lambda parts: all(p is not None and p.producer() and p.graph is graph for p in parts)
    wanted = (p for results in calls.lowered.values() for parts in filter(is_there, results) for p in parts)
    outputs = list(graph.outputs)
    extra: list[ir.Value] = [p for p in dict.fromkeys(wanted) if not p.is_graph_output()]
    graph.outputs.extend(extra)
    try:
        feeds = (x.contiguous() if torch.is_tensor(x) else x for x in calls.feeds)
        actual = dict(zip(graph.outputs, torch.onnx.ONNXProgram(program.model, None)(*feeds)))
    finally:
        for _ in extra:
            graph.outputs.pop()
    join = lambda parts: torch.stack([*map(actual.get, parts)], -1) if parts[1:] else actual[parts[0]]
    observed = {
        step: [join(parts) if is_there(parts) else None for parts in results]
        for step, results in calls.lowered.items()
    }
    return [actual[output] for output in outputs], observed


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
