"""Making a node runnable when the target lacks its op or its dtype."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from torchlib.errors import UnsupportedError
from torchlib.graph import dtypes, opsets
from torchlib.graph.context import builder, op
from torchlib.graph.expansion import expand
from torchlib.graph.signatures import signature
from torchlib.graph.value import Care

_SELECTIONS = {"Max", "Min", "Clip", "Relu", "MaxPool", "ReduceMax", "ReduceMin", "TopK", "Unique", "Col2Im"}
"""Ops that invent no new values, so that a float wide enough serves for an integer."""
_EXACT_ATTRIBUTES = ("alpha", "beta", "gamma", "epsilon", "bias", "cubic_coeff_a")

_COMPOSITIONS: dict[str, Callable[..., Any]] = {}
_DOWNGRADES: dict[str, Callable[..., Any]] = {}


def composition(op_type: str) -> Callable[[Any], Any]:
    """Register how to build an op from others, for where widening does not help.

    The function takes the op's inputs and attributes.
    """
    return lambda function: _COMPOSITIONS.setdefault(op_type, function)


def downgrade(op_type: str) -> Callable[[Any], Any]:
    """Register how to say an op, or one of its newer options, in an opset that lacks it."""
    return lambda function: _DOWNGRADES.setdefault(op_type, function)


def legalise(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], care: Care) -> Any:
    """An equivalent that the target can run, or None if it can run the node as it is."""
    opset, target = builder().opset, builder().target
    supported, found = target.dtypes(op_type, opset), signature(op_type, opset)
    if supported is None or found is None or op_type in builder().expanded:
        return _replace(op_type, inputs, attributes)
    if not opsets.expressible(op_type, inputs, attributes, opset):
        return _replace(op_type, inputs, attributes)
    variables = [found.variable(at) for at in range(len(inputs) if found.inputs else 0)]
    wider: dict[str, tuple[torch.dtype, torch.dtype]] = {}
    for x, variable in zip(inputs[: found.schema.max_input], variables):
        if x is None or x.dtype is None or x.is_sequence:
            continue
        if x.dtype in supported[variable]:
            if x.dtype == torch.float64 and _rounds_attribute(attributes):
                return _compose(op_type, inputs, attributes, f"{op_type} takes its parameters in float32")
            continue
        choices = [d for d in _widenings(op_type, x.dtype) if d in supported[variable]]
        if not choices:
            return _compose(
                op_type, inputs, attributes, f"{target.name} has no {op_type} for {dtypes.name(x.dtype)}"
            )
        wider[variable] = x.dtype, choices[0]
    if not wider:
        return None
    widened = list(inputs)
    for at, variable in enumerate(variables[: found.schema.max_input]):
        if variable in wider and inputs[at] is not None:
            widened[at] = op.Cast(inputs[at], to=wider[variable][1])
    result = builder().emit(op_type, widened, attributes, care)
    last = len(found.output_variables) - 1

    def narrow(at: int, y: Any) -> Any:
        variable = found.output_variables[min(at, last)]
        return op.Cast(y, to=wider[variable][0]) if variable in wider else y

    return tuple(map(narrow, range(len(result)), result)) if isinstance(result, tuple) else narrow(0, result)


def _widenings(op_type: str, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
    # Few providers compute in narrower integers than int32.
    same_kind = (
        (torch.int32, torch.int64, torch.uint8) if dtype == torch.bool else dtypes.WIDER.get(dtype, ())
    )
    floats = (torch.float32, torch.float64) if op_type in _SELECTIONS else ()
    return (*same_kind, *(d for d in floats if d != dtype and dtypes.holds(d, dtype)))


def _rounds_attribute(attributes: dict[str, Any]) -> bool:
    return any(
        float(np.float32(attributes[n])) != attributes[n] for n in _EXACT_ATTRIBUTES if n in attributes
    )


def _replace(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """Build an op that the target lacks altogether, or that the caller wants expanded."""
    opset, found = builder().opset, signature(op_type)
    result = _DOWNGRADES[op_type](*inputs, **attributes) if op_type in _DOWNGRADES else None
    if result is None and found and (found.is_function or signature(op_type, opset) is None):
        # Our own comes first: some of ONNX's bodies lose accuracy.
        result = _COMPOSITIONS[op_type](*inputs, **attributes) if op_type in _COMPOSITIONS else None
        result = expand(op_type, inputs, attributes) if result is None else result
    if result is None:
        raise UnsupportedError(opsets.shortfall(op_type, inputs, attributes, opset))
    return result


def _compose(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], cause: str) -> Any:
    result = _COMPOSITIONS[op_type](*inputs, **attributes) if op_type in _COMPOSITIONS else None
    if result is None:
        raise UnsupportedError(cause)
    return result
