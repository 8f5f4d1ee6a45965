"""Storing a weight transposed, since quantisers expect MatMul's second input to be an initializer.

Transpose(weight)  ->  weight.T
"""

import collections
import functools
from typing import Any

import torch

from torchlib.graph.value import Node
from torchlib.graph.weights import Derived, is_private


def store_transposed(node: Node, uses: collections.Counter[int]) -> bool:
    """Whether that has made a Transpose unnecessary."""
    source: Any = node.inputs[0]
    if source.weight is None or not is_private(source, uses) or "perm" not in node.attributes:
        return False
    result = node.outputs[0]
    result.weight = Derived(result, functools.partial(torch.permute, dims=node.attributes["perm"]), source)
    result.name, result.node = f"{source.name}.T", None
    return True
