"""Weights as they are stored. Some are rearranged, one at a time, while the file is written."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import TorchTensor

from torchlib.graph import dtypes
from torchlib.graph.value import Node, Scope, Value, count_uses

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


def bake_weights(root: Scope) -> None:
    """Do in the file what runtimes would do on loading, unless a weight would be stored twice for it."""
    uses = count_uses(root)
    uses.update(map(id, root.inputs))  # state stays as it is

    def is_private(x: Value) -> bool:
        return x.const is not None or (isinstance(x.weight, torch.Tensor) and uses[id(x)] == 1)

    root.nodes = [
        node
        for node in root.nodes
        if not (
            node.op_type in _BAKERS
            and uses[id(node.outputs[0])]
            and _BAKERS[node.op_type](node, is_private, uses)
        )
    ]


def _transposed(node: Node, is_private: Callable[[Any], bool], _: Any) -> bool:
    """Quantisers expect MatMul's second input to be an initializer."""
    source: Any = node.inputs[0]
    if source.weight is None or not is_private(source) or "perm" not in node.attributes:
        return False
    result = node.outputs[0]
    result.weight = Derived(result, functools.partial(torch.permute, dims=node.attributes["perm"]), source)
    result.name, result.node = f"{source.name}.T", None
    return True


def _normalised_convolution(
    node: Node, is_private: Callable[[Any], bool], uses: collections.Counter[int]
) -> bool:
    convolved, *statistics = operands = list[Any](node.inputs)
    conv = convolved.made_by("Conv")
    if (
        conv is None
        or uses[id(convolved)] > 1
        or len(node.outputs) > 1
        or {x.dtype for x in operands} != {torch.float32}
    ):
        return False
    x, kernel, *bias = conv.inputs
    if kernel.weight is None or not all(map(is_private, [kernel, *bias, *statistics])):
        return False
    scale, shift, mean, variance = statistics
    epsilon = node.attributes.get("epsilon", 1e-5)

    def scaled(tensor: torch.Tensor, scale: torch.Tensor, variance: torch.Tensor) -> torch.Tensor:
        return tensor * (scale / (variance + epsilon).sqrt()).reshape(-1, *[1] * (tensor.dim() - 1))

    def shifted(scale: Any, variance: Any, shift: Any, mean: Any, bias: Any = 0) -> torch.Tensor:
        return scaled(bias - mean, scale, variance) + shift

    new_kernel, new_bias = (Value(torch.float32, like.dims, kernel.scope) for like in (kernel, scale))
    new_kernel.weight, new_kernel.name = (
        Derived(kernel, scaled, kernel, scale, variance),
        f"{kernel.name}.normalised",
    )
    new_bias.weight = Derived(scale, shifted, scale, variance, shift, mean, *bias)
    new_bias.name = f"{new_kernel.name}_bias"
    conv.inputs, conv.outputs = [x, new_kernel, new_bias], node.outputs
    node.outputs[0].node = conv
    return True


_BAKERS: dict[str, Callable[..., bool]] = {
    "Transpose": _transposed,
    "BatchNormalization": _normalised_convolution,
}
"""Each tells whether it has made its node unnecessary."""
