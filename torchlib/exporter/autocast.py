"""Autocast. The trace records the dtypes that it gives to results, but not its casts."""

from collections.abc import Callable, Collection
from typing import Any

import torch

from torchlib._torch import OpOverload, is_autocast, is_composite, pytree
from torchlib.graph import dtypes
from torchlib.graph.tensors import cast
from torchlib.graph.value import Value

_ELIGIBLE = dtypes.HALVES | {torch.float32}


def call_with_autocast(
    call: Callable[..., Any], devices: Collection[str], target: Any, args: Any, kwargs: Any, expected: Any
) -> Any:
    """Each of autocast's policies casts an op's floats to one dtype, which the result then has."""
    example = next((x for x in pytree.tree_leaves(expected) if isinstance(x, torch.Tensor)), None)
    if (
        example is None
        or example.device.type not in devices
        or example.dtype.to_real() not in _ELIGIBLE
        or not isinstance(target, OpOverload)
    ):
        return call(target, args, kwargs)
    if not is_autocast(target, example.device.type):
        result = call(target, args, kwargs)
        # A composite op may still be made of ops that autocast acts on.
        if not is_composite(target) or pytree.tree_leaves(result)[0].dtype == example.dtype:
            return result

    def convert(x: Value) -> Value:
        return cast(x, example.dtype.to_real()) if x.dtype in _ELIGIBLE else x

    return call(target, *pytree.tree_map_only(Value, convert, (args, kwargs)))
