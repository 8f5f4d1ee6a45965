"""`op`, through which all code emits ONNX nodes into the builder that is current."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchlib.graph.builder import Builder

CURRENT: contextvars.ContextVar[Builder] = contextvars.ContextVar("builder")


def builder() -> Builder:
    try:
        return CURRENT.get()
    except LookupError:
        raise RuntimeError("op functions can only be called during an export") from None


class Ops:
    """`op.Add(x, 1)`: any standard ONNX op, in the form that the newest opset gives it."""

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)

        def emit(*inputs: Any, **named: Any) -> Any:
            return builder().emit(op_type, inputs, named)

        setattr(self, op_type, emit)
        return emit


op = Ops()
