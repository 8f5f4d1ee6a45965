"""Folding a float32 batch norm into the weights of the convolution before it.

BatchNormalization(Conv(x, kernel), ...)  ->  Conv(x, kernel.normalised, kernel.normalised_bias)
"""

import collections
from typing import Any

import torch

from torchlib.graph.value import Node, Value
from torchlib.graph.weights import Derived, is_private


def fold_batch_norm(node: Node, uses: collections.Counter[int]) -> bool:
    """Whether that has made a BatchNormalization unnecessary."""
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
    if kernel.weight is None or not all(is_private(y, uses) for y in (kernel, *bias, *statistics)):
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
