"""Making a node runnable when the target lacks its op or its dtype."""

import collections
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch

from torchlib._ort import get_all_opkernel_def
from torchlib.errors import UnsupportedError
from torchlib.graph import dtypes, opsets
from torchlib.graph.context import builder, op
from torchlib.graph.expansion import expand
from torchlib.graph.signatures import NEWEST_OPSET, signature

TARGETS = ("onnxruntime", "onnx")

_SELECTIONS = {"Max", "Min", "Clip", "Relu", "MaxPool", "ReduceMax", "ReduceMin", "TopK", "Unique", "Col2Im"}
"""Ops that invent no new values, so that a float wide enough serves for an integer."""
_EXACT_ATTRIBUTES = ("alpha", "beta", "gamma", "epsilon", "bias", "cubic_coeff_a")

_COMPOSITIONS: dict[str, Callable[..., Any]] = {}
_DOWNGRADES: dict[str, Callable[..., Any]] = {}
_DISTRUSTED: dict[str, frozenset[torch.dtype]] = {}


def composition(*op_types: str, distrust: Collection[torch.dtype] = ()) -> Callable[[Any], Any]:
    """Register how to build an op from others, for where widening does not help.

    The function takes the op's inputs and attributes. `distrust` names dtypes for which ONNX Runtime
    has a kernel that is wrong. Within the function, `native` emits that kernel all the same.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        for op_type in op_types:
            _COMPOSITIONS[op_type], _DISTRUSTED[op_type] = function, frozenset(distrust)
        return function

    return register


def downgrade(op_type: str) -> Callable[[Any], Any]:
    """Register how to say an op, or one of its newer options, in an opset that lacks it."""
    return lambda function: _DOWNGRADES.setdefault(op_type, function)


def native(op_type: str, *inputs: Any, **named: Any) -> Any:
    """Emit an op even in a distrusted dtype, for a caller that knows it to be right for these values."""
    return builder().emit(op_type, inputs, named, trusted=True)


@functools.cache
def _kernels() -> dict[str, list[Any]]:
    kernels = collections.defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            kernels[kernel.op_name].append(kernel)
    return kernels


def _serves(kernel: Any, version: int, is_function: bool) -> bool:
    """A kernel with no last version serves only its first. A later function is inlined in the same dtypes."""
    first, last = kernel.version_range
    return first <= version <= last and (last <= NEWEST_OPSET or first == version or is_function)


@functools.cache
def supported_dtypes(op_type: str, opset: int, target: str) -> dict[str, frozenset[torch.dtype]] | None:
    """The dtypes that the target runs for each type variable, or None if it lacks the op."""
    found = signature(op_type, opset)
    if found is None or target == "onnx" or op_type == "CastLike":  # which is Cast to a runtime
        return found.allowed if found else None
    version = found.schema.since_version
    kernels = [k.type_constraints for k in _kernels()[op_type] if _serves(k, version, found.is_function)]
    if not kernels:
        # ONNX Runtime inlines a function op, and has float32 kernels for all that such bodies use.
        others = dtypes.FLOATS - {torch.float32}
        return (
            {variable: allowed - others for variable, allowed in found.allowed.items()}
            if found.is_function
            else None
        )
    supported = {}
    for variable, allowed in found.allowed.items():
        listed = tuple(name for kernel in kernels for name in kernel.get(variable, ()))
        supported[variable] = allowed & dtypes.from_type_strings(listed) if listed else allowed
    return supported


def legalise(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], trusted: bool) -> Any:
    """An equivalent that the target can run, or None if it can run the node as it is."""
    opset, target = builder().opset, builder().target
    supported, found = supported_dtypes(op_type, opset, target), signature(op_type, opset)
    if supported is None or found is None or op_type in builder().expanded:
        return _replace(op_type, inputs, attributes)
    if not opsets.expressible(op_type, inputs, attributes, opset):
        return _replace(op_type, inputs, attributes)
    distrusted = () if trusted or target == "onnx" else _DISTRUSTED.get(op_type, ())
    variables = [found.variable(at) for at in range(len(inputs) if found.inputs else 0)]
    wider: dict[str, tuple[torch.dtype, torch.dtype]] = {}
    for x, variable in zip(inputs[: found.schema.max_input], variables):
        if x is None or x.dtype is None or x.is_sequence:
            continue
        is_data = len(found.allowed[variable]) > 1  # unlike a reduction's int64 axes
        if x.dtype in supported[variable] and not (is_data and x.dtype in distrusted):
            if x.dtype == torch.float64 and _rounds_attribute(attributes):
                return _compose(op_type, inputs, attributes, f"{op_type} takes its parameters in float32")
            continue
        choices = [
            d for d in _widenings(op_type, x.dtype) if d in supported[variable] and d not in distrusted
        ]
        if not choices or (x.dtype in distrusted and x.dtype not in dtypes.HALVES):
            return _compose(
                op_type, inputs, attributes, f"{target} has no {op_type} for {dtypes.name(x.dtype)}"
            )
        wider[variable] = x.dtype, choices[0]
    if not wider:
        return None
    widened = list(inputs)
    for at, variable in enumerate(variables[: found.schema.max_input]):
        if variable in wider and inputs[at] is not None:
            widened[at] = op.Cast(inputs[at], to=wider[variable][1])
    result = builder().emit(op_type, widened, attributes, trusted)
    last = len(found.output_variables) - 1

    def narrow(at: int, y: Any) -> Any:
        variable = found.output_variables[min(at, last)]
        return op.Cast(y, to=wider[variable][0]) if variable in wider else y

    return tuple(map(narrow, range(len(result)), result)) if isinstance(result, tuple) else narrow(0, result)


def _widenings(op_type: str, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
    same_kind = (
        (torch.uint8, *dtypes.WIDER[torch.uint8]) if dtype == torch.bool else dtypes.WIDER.get(dtype, ())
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
