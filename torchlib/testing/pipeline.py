"""The users' path: capture samples as a model, export it, and run it."""

import itertools
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import onnxruntime
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass

import torchlib
from torchlib.authoring import dispatcher
from torchlib.authoring.overload import Overload
from torchlib.graph.control import CHECK_FAILED
from torchlib.testing import openvino_runtime
from torchlib.testing.sample import Sample
from torchlib.testing.settings import Settings

Model = Callable[[Sequence[Sample]], Sequence[torch.Tensor]]


class Calls(torch.nn.Module):
    """Makes several calls side by side, which halves the cost of each. Every tensor is an input."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        self.calls = [(sample.map(torch.Tensor, lambda _: _Slot())) for sample in samples]

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        supply = iter(tensors)
        return [result for call in self.calls for result in call.map(_Slot, lambda _: next(supply)).call()]


class _Slot:
    """Where a tensor goes. The module holds none, so that none can become a constant."""


def inputs(samples: Sequence[Sample]) -> tuple[torch.Tensor, ...]:
    return tuple(tensor.detach().clone() for sample in samples for tensor in sample.tensors)


def _dynamic_shapes(samples: Sequence[Sample], smallest: int = 0) -> Any:
    tensors = inputs(samples)
    axes = [
        {axis: torch.export.Dim.AUTO for axis, size in enumerate(x.shape) if size >= smallest}
        for x in tensors
    ]
    return (tuple(axes),) if tensors else None


def capture(samples: Sequence[Sample], dynamic: bool) -> torch.export.ExportedProgram:
    """For the exporters that take a program. Plain torch.export fixes the sizes that are 0 or 1."""
    shapes = _dynamic_shapes(samples, smallest=2) if dynamic else None
    return torch.export.export(Calls(samples), inputs(samples), dynamic_shapes=shapes)


def admits(program: torch.export.ExportedProgram, sample: Sample) -> bool:
    """Whether the sizes of `sample` meet the constraints that `program` was captured under."""
    examples = (node.meta["val"] for node in program.graph.find_nodes(op="placeholder"))
    for traced, given in zip(reversed([*examples]), reversed(sample.tensors)):
        # Running the program is not enough: it lets 0 and 1 through a lower bound of 2.
        if any(isinstance(size, torch.SymInt) and now < 2 for size, now in zip(traced.shape, given.shape)):
            return False
    try:
        program.module()(*inputs([sample]))
    except Exception:
        return False
    return True


def declines(program: Any, tensors: Sequence[torch.Tensor]) -> bool:
    """Whether a check that `program.assumptions` lists fails for these inputs. Other nodes may fail first."""
    for node in program.model.graph if program.assumptions else ():
        if (node.name or "").startswith(CHECK_FAILED):
            model = program.model.clone()
            model.graph.outputs[:] = model.graph.node(node.name).outputs
            # The pass keeps what a subgraph reads, even if that subgraph's node is unused.
            model.graph.remove(list(model.graph)[list(program.model.graph).index(node) + 1 :])
            RemoveUnusedNodesPass()(model)
            try:
                checker = torch.onnx.ONNXProgram(model, None)
                checker.initialize_inference_session(session)
                checker(*(x.contiguous() for x in tensors))
            except Exception as error:
                if CHECK_FAILED in str(error):
                    return True
    return False


def export(
    samples: Sequence[Sample], dynamic: bool, program: torch.export.ExportedProgram | None, settings: Settings
) -> tuple[torch.onnx.ONNXProgram, list[str]]:
    """The ONNX program, and the names of the torchlib overloads in it. Without a program, of the module."""
    options: dict[str, Any] = {"opset_version": settings.opset} if settings.opset else {}
    target: dict[str, Any] = {"target": settings.target} if settings.target else {}
    with dispatcher.recording() as used:
        if program is None:
            shapes = _dynamic_shapes(samples) if dynamic else None
            exported = torchlib.export(
                Calls(samples), inputs(samples), dynamic_shapes=shapes, **options, **target
            )
        elif settings.exporter == "program":
            exported = torchlib.export(program, (), **options, **target)
        else:
            table = torchlib.translation_table(**target) if settings.exporter == "table" else None
            exported = torch.onnx.export(program, custom_translation_table=table, verbose=False, **options)
    return exported, sorted({overload_id(overload) for overload in used})


def overload_id(overload: Overload) -> str:
    """Names a declaration, however many ops it is registered for."""
    conditions = "".join(f" {key}={'|'.join(map(str, values))}" for key, values in overload.when.items())
    since = f" since {overload.since}" if overload.since else ""
    return f"{overload.sibling_names[0]} {overload.name}{conditions}{since}"


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def is_refusal(error: Exception, settings: Settings) -> bool:
    """Whether a failed export was deliberate. `torch.onnx.export` refuses with any exception at all."""
    if settings.exporter in ("torchlib", "program"):
        return isinstance(error, torchlib.ExportError)
    if any(isinstance(cause, torchlib.ExportError) for cause in causes(error)):
        return True
    frames = itertools.chain.from_iterable(traceback.walk_tb(c.__traceback__) for c in causes(error))
    files = (Path(frame.f_code.co_filename) for frame, _ in frames)
    harness = Path(__file__).parent
    return not any(file.is_relative_to(harness.parent) and not file.is_relative_to(harness) for file in files)


def load(program: torch.onnx.ONNXProgram, settings: Settings) -> Model:
    if settings.runtime == "openvino":
        compiled = openvino_runtime.load(program.model_proto)
        as_array = lambda x: (
            (torch.view_as_real(x.resolve_conj()) if x.is_complex() else x).contiguous().numpy()
        )
        return lambda samples: [*map(torch.from_numpy, compiled([*map(as_array, inputs(samples))]))]
    if settings.runtime == "onnxruntime":
        program.initialize_inference_session(session)
    run = program if settings.runtime == "onnxruntime" else program.call_reference
    from_numpy = torch.from_numpy

    def model(samples: Sequence[Sample]) -> Sequence[torch.Tensor]:
        # PyTorch does not know the NumPy type in which ONNX Runtime returns uint64.
        with mock.patch("torch.from_numpy", lambda array: from_numpy(array.view(array.dtype.name))):
            return run(*(tensor.contiguous() for tensor in inputs(samples)))

    return model


def session(model: str | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
