"""Padding and searching, where ONNX Runtime's kernels fall short."""

from typing import Any

import torch

from torchlib.graph import dtypes
from torchlib.graph.context import op
from torchlib.graph.control import branch
from torchlib.graph.legalise import composition, native
from torchlib.graph.tensors import cast
from torchlib.graph.value import Value


@composition("Pad", distrust=dtypes.ALL)
def _pad(x: Value, *amounts: Any, mode: str = "constant") -> Value:
    """The kernel cannot wrap an empty tensor, for which any other mode gives the same."""
    in_mode = lambda mode: lambda: native("Pad", x, *amounts, mode=mode)
    return branch(x.numel == 0 if mode == "wrap" else False, in_mode("constant"), in_mode(mode))


@composition("NonZero")
def _nonzero(x: Value) -> Value:
    return op.NonZero(cast(x, torch.bool))
