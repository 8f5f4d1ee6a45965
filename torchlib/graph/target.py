"""What the builder and the passes ask of the runtime that a graph is made for."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from torchlib.graph.signatures import signature
from torchlib.graph.value import Node

Rule: TypeAlias = Callable[[Node], Any]
"""Emits what is to stand for a node of a finished graph: a value for each output. None leaves the node be."""


class Target:
    """The ONNX specification, taken at its word. A runtime's subclass says where it falls short."""

    keeps_half = True
    """Whether half precision is worth computing in. If not, a chain of ops is widened and rounded once."""

    def __init__(self, name: str = "onnx") -> None:
        self.name = name

    def dtypes(self, op_type: str, opset: int) -> dict[str, frozenset[torch.dtype]] | None:
        """Those that it runs for each type variable of an op, or None if it lacks the op."""
        found = signature(op_type, opset)
        return found.allowed if found else None

    def rules(self, op_type: str) -> Sequence[Rule]:
        """The ways round its faults in an op, in the order in which to try them."""
        return ()
