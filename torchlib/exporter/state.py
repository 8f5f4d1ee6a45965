"""What a model leaves for its next call, in its inputs and in its own tensors."""

from collections.abc import Mapping
from typing import Any

import torch

from torchlib._torch import untraced, version_of
from torchlib.capture.tracer.tracer import Tracer
from torchlib.exporter import containers
from torchlib.exporter.capture import Capture
from torchlib.exporter.containers import Path
from torchlib.graph.value import same_dims


class NewState(BaseException):  # not an Exception, which would count as the model's failure
    """Attributes that the trace took for constants have turned out to change."""

    def __init__(self, ids: frozenset[int]) -> None:
        self.ids = ids


def add_updated_inputs(capture: Capture, inputs: Mapping[Any, Any], now: Mapping[Path, Any]) -> None:
    """An input is updated by a write, or when the object that holds it, such as a cache, replaces it."""
    tensors = ((path, x) for path, x in inputs.items() if isinstance(x, torch.Tensor))
    for (name, (cell, _)), (path, x) in zip(capture.cells.items(), tensors):
        replacement = now.get(path, x) if containers.is_in_object(path) else x
        if replacement is not x and torch.is_tensor(replacement):
            capture.add_updated_input(name, capture.value_of(replacement))
        elif cell.version or cell.doubts or cell.stale:
            with untraced():
                capture.add_updated_input(name, capture.tracer.read(cell))


def add_model_state(capture: Capture, can_trace_again: bool = False) -> None:
    """A tensor is state if the model has read it, and has then written to it or replaced it."""
    tracer = capture.tracer
    replaced = {id(change.before): change for change in tracer.changes() if id(change.before) in tracer.held}
    changed = {
        key: (x, cell)
        for key, (x, cell) in tracer.held.items()
        if key in replaced or cell.version or cell.doubts or cell.stale
    }
    with untraced():
        after: dict[int, Any] = {key: tracer.read(cell) for key, (_, cell) in changed.items()}
    for key, change in replaced.items():
        after[key] = capture.value_of(change.after) if torch.is_tensor(change.after) else None
    state = {key: held for key, held in changed.items() if after[key] is not held[1].first}
    constants = frozenset(key for key in state if key in tracer.names and not tracer.names[key][1])
    if constants and can_trace_again:
        raise NewState(constants)
    for key in filter(state.__contains__, tracer.names | state):  # in the module's order
        before, (name, is_weight) = state[key][1].first, tracer.names.get(key, ("a tensor", False))
        if other := _sharing_memory(tracer, key):
            tracer.block(
                f"it writes to {name}, which shares memory with {other}",
                "Keep one of them, and take the other as a view of it in forward.",
            )
        elif not is_weight:
            tracer.block(f"it writes to {name}, which is not one of its buffers", "Register it as a buffer.")
        elif (
            after[key] is None
            or after[key].dtype != before.dtype
            or not same_dims(after[key].dims, before.dims)
        ):
            tracer.block(
                f"it reads its attribute {name}, a {before}, and replaces it with {after[key]}",
                "State must keep its dtype and shape. Pass it in and return it instead.",
            )
        else:
            with untraced():
                capture.add_state(name, before, after[key])


def _sharing_memory(tracer: Tracer, key: int) -> str | None:
    """The name of another tensor that the model uses, and in which a write to this one would show."""
    written, cell = tracer.held[key]
    with untraced():
        _, memory = version_of(written)
        for other, _ in tracer.held.values() if cell.version else ():
            if other is not written and version_of(other)[1] == memory != 0:
                marks = torch.zeros(written.untyped_storage().nbytes(), dtype=torch.bool)
                _bytes_of(written, marks).fill_(True)
                if _bytes_of(other, marks).any():
                    return tracer.names.get(id(other), ("another tensor",))[0]
    return None


def _bytes_of(x: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
    strides = [stride * x.itemsize for stride in x.stride()]
    return memory.as_strided([*x.shape, x.itemsize], [*strides, 1], x.storage_offset() * x.itemsize)
