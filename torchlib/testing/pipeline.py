"""The users' path: capture samples as a model, export it, and run it."""

import contextlib
import itertools
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import onnxruntime
import torch

import torchlib
from torchlib.authoring import dispatcher
from torchlib.authoring.overload import Overload
from torchlib.exporter import capture as capturing
from torchlib.testing import resizing
from torchlib.testing.sample import Sample
from torchlib.testing.settings import Settings

Model = Callable[[Sequence[Sample]], Sequence[torch.Tensor]]


class Calls(torch.nn.Module):
    """Makes several calls side by side, which halves the cost of each. Every tensor is an input."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        self.calls = [(sample.map(torch.Tensor, lambda _: _Slot())) for sample in samples]

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        if torch.compiler.is_dynamo_compiling():
            raise NotImplementedError("the strict tracer would spend its time on the harness, not on the op")
        supply = iter(tensors)
        return [result for call in self.calls for result in call.map(_Slot, lambda _: next(supply)).call()]


class _Slot:
    """Where a tensor goes. The module holds none, so that none can become a constant."""


def inputs(samples: Sequence[Sample]) -> tuple[torch.Tensor, ...]:
    return tuple(tensor.detach().clone() for sample in samples for tensor in sample.tensors)


def capture(samples: Sequence[Sample], dynamic: bool) -> torch.export.ExportedProgram:
    """`dynamic` makes every dimension symbolic, as far as torch.export can, and takes a single sample."""
    if not dynamic:
        return _capture_static(samples)
    (sample,) = samples
    # torch.export trips over a symbol whose example is 0. One whose example is 1 it may take for a size
    # that does not broadcast, and then make a program that rejects its own example.
    if any(1 in tensor.shape for tensor in sample.tensors):
        with contextlib.suppress(torchlib.CaptureError):
            if admits(program := _capture_symbolic(sample, smallest=1), sample):
                return program
    return _capture_symbolic(sample, smallest=2)


def _capture_static(samples: Sequence[Sample]) -> torch.export.ExportedProgram:
    """Raises CaptureError only for what PyTorch rejects, so that a fault in our capture is still scored."""
    try:
        return capturing.capture(Calls(samples), inputs(samples), {}, None)
    except torchlib.CaptureError as error:
        if len(samples) == 1 and _torch_captures(samples):
            raise AssertionError(f"plain torch.export accepts this, but {error}") from None
        raise


def _torch_captures(samples: Sequence[Sample]) -> bool:
    try:
        torch.export.export(Calls(samples), inputs(samples))
    except Exception:
        return False
    return True


def _capture_symbolic(sample: Sample, smallest: int) -> torch.export.ExportedProgram:
    shapes = tuple(
        {axis: torch.export.Dim.AUTO for axis, size in enumerate(tensor.shape) if size >= smallest}
        for tensor in sample.tensors
    )
    return capturing.capture(Calls([sample]), inputs([sample]), {}, (shapes,) if shapes else None)


def admits(program: torch.export.ExportedProgram, sample: Sample) -> bool:
    """Whether the sizes of `sample` meet the constraints that `program` was captured under."""
    sizes = resizing.bind(resizing.symbolic_shapes(program), sample)
    # Running the program is not enough: it lets 0 and 1 through a lower bound of 2.
    if any(size not in program.range_constraints.get(symbol, [size]) for symbol, size in sizes.items()):
        return False
    try:
        program.module()(*inputs([sample]))
    except Exception:
        return False
    return True


def export(
    program: torch.export.ExportedProgram, settings: Settings
) -> tuple[torch.onnx.ONNXProgram, list[str]]:
    """The ONNX program, and the names of the torchlib overloads in it."""
    options: dict[str, Any] = {"opset_version": settings.opset} if settings.opset else {}
    target: dict[str, Any] = {"target": settings.target} if settings.target else {}
    with dispatcher.recording() as used:
        if settings.exporter == "torchlib":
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
    if settings.exporter == "torchlib":
        return isinstance(error, torchlib.ExportError)
    if any(isinstance(cause, torchlib.ExportError) for cause in causes(error)):
        return True
    frames = itertools.chain.from_iterable(traceback.walk_tb(c.__traceback__) for c in causes(error))
    files = (Path(frame.f_code.co_filename) for frame, _ in frames)
    harness = Path(__file__).parent
    return not any(file.is_relative_to(harness.parent) and not file.is_relative_to(harness) for file in files)


def load(program: torch.onnx.ONNXProgram, settings: Settings) -> Model:
    if settings.runtime == "onnxruntime":
        program.initialize_inference_session(_session)
    run = program if settings.runtime == "onnxruntime" else program.call_reference
    from_numpy = torch.from_numpy

    def model(samples: Sequence[Sample]) -> Sequence[torch.Tensor]:
        # PyTorch does not know the NumPy type in which ONNX Runtime returns uint64.
        with mock.patch("torch.from_numpy", lambda array: from_numpy(array.view(array.dtype.name))):
            return run(*(tensor.contiguous() for tensor in inputs(samples)))

    return model


def _session(model: str | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
