"""Declaring ops that are a single ONNX op as rows of a table."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from torchlib.authoring.registry import torch_op
from torchlib.graph.context import builder
from torchlib.graph.signatures import signature


def one_to_one(
    module: str, accepts: Any, rows: Mapping[Any, str], returns: Any = None, **options: Any
) -> None:
    """Register each op name, or tuple of names, as the ONNX op beside it.

    `module` is the caller's `__name__`, `accepts` annotates the inputs, and `options` go to `torch_op`.
    """
    for names, op_type in rows.items():
        function = _calling(op_type)
        function.__module__, function.__name__ = module, op_type
        function.__annotations__ = dict.fromkeys(inspect.signature(function).parameters, accepts)
        function.__annotations__["return"] = returns or accepts
        torch_op(names, trace_only=True, keeps_half=True, **options)(function)


def _calling(op_type: str) -> Callable[..., Any]:
    found = signature(op_type)
    if found and found.schema.max_input == 1:
        return lambda self: builder().emit(op_type, (self,), {})
    return lambda self, other: builder().emit(op_type, (self, other), {})
