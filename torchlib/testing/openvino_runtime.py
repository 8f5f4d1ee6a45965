"""Running a model in OpenVINO, as a second opinion beside ONNX Runtime's."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

_SETTINGS = {"INFERENCE_PRECISION_HINT": "f32"}
"""By default it computes float32 models in bfloat16 where the processor can. The threads are left alone: on
just one it ignores every error in a shape, and returns whatever was in memory."""


@functools.cache
def _core() -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would report the import to Intel
    import openvino

    return openvino.Core()


def load(model: onnx.ModelProto) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
    """A function from the model's inputs, in order, to its outputs."""
    compiled = _core().compile_model(_core().read_model(model.SerializeToString()), "CPU", _SETTINGS)

    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        # OpenVINO drops the inputs that nothing reads, and may rename one that is also an output.
        given = dict(zip((x.name for x in model.graph.input), inputs))
        feeds = [given[next(iter(port.get_names() & given.keys()))] for port in compiled.inputs]
        return list(compiled(feeds).to_tuple())

    return run
