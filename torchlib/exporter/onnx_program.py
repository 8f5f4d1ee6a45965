"""The result of an export."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import onnx
import onnx_ir as ir
import torch

from torchlib._torch import version_of
from torchlib.errors import ExportError
from torchlib.exporter import files
from torchlib.exporter.capture import Capture
from torchlib.exporter.program import assemble, assumptions_in
from torchlib.graph.weights import Derived


class Program(torch.onnx.ONNXProgram):
    def __init__(self, capture: Capture, exported: torch.export.ExportedProgram | None) -> None:
        model, lowering = assemble(capture)
        super().__init__(model, exported)
        self.capture, self.lowered = capture, lowering.values
        self.assumptions = list(dict.fromkeys(assumptions_in(capture.builder.root, lowering)))
        """What the model checks at run time."""
        self._at_export = self._in_session = self._versions()

    def __call__(self, *args: Any, **kwargs: Any) -> Sequence[torch.Tensor]:
        """Run in ONNX Runtime on the model's own arguments, or on the ONNX model's inputs in order."""
        return self.run(self.capture.interface.feeds(args, kwargs))

    def run(self, feeds: Sequence[Any]) -> Sequence[torch.Tensor]:
        """Run in ONNX Runtime on the ONNX model's inputs in order."""
        self._follow_weights()
        outputs = super().__call__(*(x.contiguous() if torch.is_tensor(x) else x for x in feeds))
        return outputs if self.capture.outputs else ()

    def apply_weights(self, state_dict: dict[str, torch.Tensor]) -> None:
        initializers = self.model.graph.initializers
        derived = [
            value.const_value for value in initializers.values() if isinstance(value.const_value, Derived)
        ]
        for tensor in derived:
            tensor.sources.update(
                (name, state_dict[name].detach()) for name in tensor.sources if name in state_dict
            )
        baked = {name for tensor in derived for name in tensor.sources}
        super().apply_weights({name: tensor for name, tensor in state_dict.items() if name not in baked})
        self.release()  # a session has its own copy

    def save(
        self,
        destination: str | os.PathLike[str],
        *,
        include_initializers: bool = True,
        keep_initializers_as_inputs: bool = False,
        external_data: bool | None = None,
    ) -> None:
        self._follow_weights()
        with _weights_as(self.model.graph, include_initializers, keep_initializers_as_inputs):
            files.write(self.model, destination, bool(external_data))

    @property
    def model_proto(self) -> onnx.ModelProto:
        self._follow_weights()
        return super().model_proto

    def _versions(self) -> dict[int, tuple[int, int]]:
        held, state = self.capture.tracer.held.items(), self.capture.state
        return {key: version_of(x) for key, (x, cell) in held if id(cell.first) not in state}

    def _follow_weights(self) -> None:
        """The program shares the module's weights and has copied all else, so it must not mix the two."""
        tracer, versions = self.capture.tracer, self._versions()
        changed = [key for key in versions if versions[key] != self._at_export[key]]
        is_shared = lambda key: (
            tracer.held[key][1].first.const is None and versions[key][1] == self._at_export[key][1]
        )
        if any(map(is_shared, changed)):
            missed = [tracer.names.get(key, ["a tensor"])[0] for key in changed if not is_shared(key)]
            missed += [change.name for change in self.capture.changes() if change.key != "training"]
            if missed:
                raise ExportError(
                    f"the module's weights have changed since the export, and so has {missed[0]}, which the "
                    "program cannot follow. Export the module again."
                )
        if versions != self._in_session:
            self._in_session = versions
            self.release()


@contextlib.contextmanager
def _weights_as(graph: ir.Graph, stored: bool, inputs: bool) -> Iterator[None]:
    """Constants that are part of the computation are always stored, and never inputs."""
    weights = [value for value in graph.initializers.values() if type(value.const_value) is not ir.Tensor]
    added = [value for value in weights if (inputs or not stored) and not value.is_graph_input()]
    initializers = dict(graph.initializers)
    graph.inputs.extend(added)
    for value in () if stored else weights:
        del graph.initializers[value.name or ""]
    try:
        yield
    finally:
        graph.initializers.clear()
        graph.initializers.update(initializers)
        for value in added:
            graph.inputs.remove(value)
