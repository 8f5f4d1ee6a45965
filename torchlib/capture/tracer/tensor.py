"""The tensors that the model's Python works on during a trace."""

import functools
import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch

from torchlib._torch import make_wrapper, no_torch_function, pytree
from torchlib.capture.aliasing import Cell
from torchlib.capture.tracer.examples import Example
from torchlib.capture.tracer.numbers import ACTIVE, Depends, Number, active, wrap
from torchlib.errors import CaptureError
from torchlib.graph.value import Value


class Traced(torch.Tensor):
    """It has no data. Python sees the graph's sizes, and C++ the example's unless the tracer says otherwise.

    `methods.py` adds the methods that PyTorch would answer from the example.
    """

    __torch_function__ = no_torch_function
    cell: Cell
    example: Example
    tracer: Any
    place: torch.device
    """Its device, which is quicker to read from here."""

    def __new__(cls, tracer: Any, cell: Cell, example: Example, device: torch.device) -> "Traced":
        shape: Sequence[Any] = example.shape
        strides: Sequence[Any] = example.strides
        if (
            tracer.gives_cpp_sizes
            and cell.value is not None
            and any(isinstance(n, Value) for n in cell.value.shape)
        ):
            shape = [symbolic_size(size, hint) for size, hint in zip(cell.value.shape, shape)]
            strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        self = make_wrapper(cls, shape, strides, dtype=example.dtype, device=device)
        self.cell, self.example, self.tracer, self.place = cell, example, tracer, device
        return self

    def __init__(self, *_: Any) -> None:
        pass

    @classmethod
    def __torch_dispatch__(cls, target: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Reached only outside a trace, as when a global cache has kept a tensor that the model made."""
        args, kwargs = pytree.tree_map_only(Traced, Traced.outlived, (args, kwargs or {}))
        return target(*args, **kwargs)

    def as_subclass(self, kind: type) -> "Traced":  # type: ignore[override]
        """PyTorch calls this on each result of a subclass that overrides `__torch_function__`."""
        result = Traced.__new__(_traced_kind(kind), self.tracer, self.cell, self.example, self.place)
        self.tracer.note_alias(result, self)
        return result

    def outlived(self) -> torch.Tensor:
        """The real tensor that eager PyTorch would have left in its place."""
        if self.tracer.is_running:
            raise CaptureError("a traced tensor was used on another thread than that of its export")
        return self.tracer.real(self)

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return f"tensor(..., size={self.example.shape}, dtype={self.example.dtype})"


@functools.cache
def _traced_kind(kind: Any) -> Any:
    if kind is torch.Tensor or issubclass(kind, Traced):
        return Traced if kind is torch.Tensor else kind
    return type(
        kind.__name__,
        (Traced, kind),
        {"__torch_function__": inspect.getattr_static(kind, "__torch_function__")},
    )


def device_of(x: torch.Tensor) -> torch.device:
    return x.place if isinstance(x, Traced) else x.device


def symbolic_size(size: Any, hint: int, recipe: Any = None) -> Any:
    if not isinstance(size, Value):
        return size
    return wrap(Number(size, hint, Depends.SIZES, recipe))


def shape_of(x: torch.Tensor) -> torch.Size:
    if not isinstance(x, Traced) or x.tracer is not ACTIVE.get():
        with torch._C.DisableTorchFunction():
            return torch._C.TensorBase.shape.__get__(x)
    value = active().sizes_of(x)
    if value is None:
        return torch.Size(x.example.shape)
    if active().is_dynamic:
        active().questions.note_symbolic()
    return torch.Size(
        [
            size if type(size) is int else symbolic_size(size, hint, (torch.Tensor.size, (x, axis)))
            for axis, (size, hint) in enumerate(zip(value.shape, x.example.shape))
        ]
    )
