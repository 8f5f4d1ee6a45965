"""Weights as they are stored. Some are rearranged, one at a time, while the file is written."""

import collections
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import TorchTensor

from torchlib.graph import dtypes
from torchlib.graph.value import Value

_BLOCK_BYTES = 1 << 22


class Weight(TorchTensor):
    def tofile(self, file: Any) -> None:
        """In blocks, so that a transposed weight is never copied whole."""
        if self.raw.is_contiguous():
            return super().tofile(file)
        for block in self.raw.split(max(1, _BLOCK_BYTES * len(self.raw) // self.nbytes)):
            TorchTensor(block).tofile(file)


class Derived(ir.LazyTensor):
    """`compute` of some values. `sources` holds those that are weights, by name, for replacing."""

    def __init__(self, like: Value, compute: Callable[..., torch.Tensor], *operands: Value) -> None:
        self.sources = {x.name: x.weight for x in operands if x.const is None}
        given = [x.name if x.const is None else torch.tensor(x.const) for x in operands]
        evaluate = lambda: Weight(compute(*(self.sources[x] if isinstance(x, str) else x for x in given)))
        super().__init__(evaluate, dtypes.to_onnx(like.dtype), ir.Shape(like.shape))


def is_private(x: Value, uses: collections.Counter[int]) -> bool:
    """Whether `x` is stored, and can be rearranged for its one reader without being stored twice."""
    return x.const is not None or (isinstance(x.weight, torch.Tensor) and uses[id(x)] == 1)
