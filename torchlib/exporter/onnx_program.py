"""The result of an export. Saving it never damages an earlier file."""

import contextlib
import os
import pathlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import onnx_ir as ir
import torch

from torchlib.exporter.capture import Capture
from torchlib.exporter.program import assemble, assumptions_in
from torchlib.graph.stored import Derived

_LARGEST_SINGLE_FILE = 1536 * 2**20
"""Of weights, in bytes. Protobuf stops at 2 GiB."""


class Program(torch.onnx.ONNXProgram):
    def __init__(self, capture: Capture, exported: torch.export.ExportedProgram | None) -> None:
        model, lowering = assemble(capture)
        super().__init__(model, exported)
        self.capture, self.lowered = capture, lowering.values
        self.assumptions = list(dict.fromkeys(assumptions_in(capture.builder.root, lowering)))
        """What the model checks at run time."""

    def __call__(self, *args: Any, **kwargs: Any) -> Sequence[torch.Tensor]:
        """Run in ONNX Runtime on the model's own arguments, or on the ONNX model's inputs in order."""
        feeds = self.capture.interface.feeds(args, kwargs)
        return super().__call__(*(x.contiguous() if torch.is_tensor(x) else x for x in feeds))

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

    def save(
        self,
        destination: str | os.PathLike[str],
        *,
        include_initializers: bool = True,
        keep_initializers_as_inputs: bool = False,
        external_data: bool | None = None,
    ) -> None:
        path = writable_path(destination)
        with _weights_as(self.model.graph, include_initializers, keep_initializers_as_inputs):
            size = sum(value.const_value.nbytes for value in self.model.graph.initializers.values())
            data = f"{path.name}.data" if external_data or size > _LARGEST_SINGLE_FILE else None
            with tempfile.TemporaryDirectory(prefix=".torchlib-", dir=path.parent) as folder:
                ir.save(self.model, os.path.join(folder, path.name), external_data=data)
                _install(pathlib.Path(folder), path.parent, [data, path.name] if data else [path.name])


def writable_path(destination: str | os.PathLike[str]) -> pathlib.Path:
    path = pathlib.Path(destination).resolve()
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {destination}: it is a folder")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {destination}: its folder does not exist")
    if not os.access(path.parent, os.W_OK) or (
        path.exists() and not (path.is_file() and os.access(path, os.W_OK))
    ):
        raise PermissionError(f"cannot write {destination}: it is not a writable file in a writable folder")
    return path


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


def _install(staged: pathlib.Path, folder: pathlib.Path, names: list[str]) -> None:
    """Move the files into place, the model last. A model is never left beside another's weights."""
    earlier = [name for name in reversed(names) if (folder / name).is_file()]
    for name in earlier:
        shutil.copymode(folder / name, staged / name)
    set_aside = [(folder / name, staged / f"{name}.old") for name in earlier if len(names) > 1]
    with contextlib.ExitStack() as undo:
        for source, destination in [*set_aside, *((staged / name, folder / name) for name in names)]:
            if len(names) > 1:
                undo.callback(_move_back, destination, source)
            os.replace(source, destination)
        undo.pop_all()


def _move_back(moved: pathlib.Path, origin: pathlib.Path) -> None:
    if not origin.exists():
        moved.rename(origin)
