"""Storing a recurrent layer's weights with the gates in ONNX's order, as quantisers expect to find them.

LSTM(x, Reshape(Gather(Reshape(Concat(weight_ih, ...)))), ...)  ->  LSTM(x, weight_ih.stacked, ...)
"""

import collections
from collections.abc import Callable
from typing import Any

import torch

from torchlib.graph.value import Node, Value
from torchlib.graph.weights import Derived, is_private

_REARRANGE: dict[str, Callable[..., torch.Tensor]] = {
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Reshape": lambda x, shape, **_: x.reshape(shape.tolist()),
    "Gather": lambda x, index, axis=0: x.index_select(axis, index),
}


def stack_recurrent_weights(node: Node, uses: collections.Counter[int]) -> bool:
    """The node itself stays."""
    for stacked in list[Any](node.inputs[1:4]):
        stored = _stored_operands(stacked, uses) if stacked is not None and stacked.node else None
        if stored and (named := next((x for x in stored if x.weight is not None), None)) is not None:
            stacked.weight = Derived(stacked, _recipe(stacked, stored), *stored)
            stacked.node.outputs = ()  # so that nothing needs it
            stacked.name, stacked.node = f"{named.name}.stacked", None
    return False


def _stored_operands(x: Any, uses: collections.Counter[int]) -> list[Value] | None:
    """All that `x` is rearranged from, if nothing else reads any of it."""
    if x.node is None:
        return [x] if is_private(x, uses) else None
    if x.node.op_type not in _REARRANGE or uses[id(x)] > 1:
        return None
    found = [_stored_operands(y, uses) for y in x.node.inputs]
    return None if None in found else [y for part in found for y in part or ()]


def _recipe(x: Any, stored: list[Value]) -> Callable[..., torch.Tensor]:
    """`x` as a function of the tensors of `stored`."""
    if x.node is None:
        at = next(at for at, y in enumerate(stored) if y is x)
        return lambda *tensors: tensors[at]
    node, operands = x.node, [_recipe(y, stored) for y in x.node.inputs]
    return lambda *tensors: _REARRANGE[node.op_type](*(y(*tensors) for y in operands), **node.attributes)
