"""ONNX op schemas, and the binding of Python arguments to them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch

from torchlib.graph import dtypes
from torchlib.graph.context import builder, op
from torchlib.graph.value import Value, entries

NEWEST_OPSET = 28
"""The newest that ONNX Runtime loads. Op bodies are written in it, and `opsets` converts down."""

_Option = onnx.defs.OpSchema.FormalParameterOption
_Attr = onnx.defs.OpSchema.AttrType


@dataclasses.dataclass(frozen=True)
class Signature:
    schema: Any
    inputs: tuple[str, ...]
    input_variables: tuple[str, ...]
    output_variables: tuple[str, ...]
    required_outputs: int
    attributes: dict[str, Any]
    allowed: dict[str, frozenset[torch.dtype]]
    """The dtypes of each type variable."""

    @property
    def is_function(self) -> bool:
        """Whether ONNX defines the op in terms of others."""
        return self.schema.has_function or self.schema.has_context_dependent_function

    def variable(self, position: int) -> str:
        """The type variable of an input. The last input may be variadic."""
        return self.input_variables[min(position, len(self.inputs) - 1)]


@functools.cache
def signature(op_type: str, opset: int = NEWEST_OPSET) -> Signature | None:
    if not onnx.defs.has(op_type, opset, ""):
        return None
    schema = onnx.defs.get_schema(op_type, opset)
    allowed = {
        p.type_str: dtypes.from_type_strings(tuple(p.types)) for p in (*schema.inputs, *schema.outputs)
    }
    return Signature(
        schema,
        tuple(p.name for p in schema.inputs),
        tuple(p.type_str for p in schema.inputs),
        tuple(p.type_str for p in schema.outputs),
        sum(p.option != _Option.Optional for p in schema.outputs),
        {name: attribute.type for name, attribute in schema.attributes.items()},
        allowed,
    )


def bind(op_type: str, args: Sequence[Any], named: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """A call's inputs as values and its attributes in hashable form."""
    found = signature(op_type)
    if found is None:
        raise TypeError(f"ONNX has no op named {op_type}")
    inputs, attributes = list(args), {}
    for name, given in named.items():
        if given is None:
            continue
        if name in found.attributes:
            attributes[name] = _attribute(name, found.attributes[name], given)
        elif name in found.inputs:  # also what older opsets took as an attribute, such as `axes`
            position = found.inputs.index(name)
            inputs += [None] * (position + 1 - len(inputs))
            inputs[position] = given
        else:
            raise TypeError(f"{op_type} has no input or attribute named {name!r}")
    while inputs and inputs[-1] is None:
        inputs.pop()
    for position, given in enumerate(inputs):
        if given is not None and not isinstance(given, Value):
            inputs[position] = _literal(given, _literal_dtype(op_type, found, inputs, position))
            for at, x in enumerate(inputs):  # the output of an op of another domain
                if (
                    isinstance(x, Value)
                    and x.dtype is None
                    and found.variable(at) == found.variable(position)
                    and op_type != "CastLike"
                ):
                    inputs[position] = op.CastLike(inputs[position], x)
    return inputs, attributes


def _attribute(name: str, kind: Any, given: Any) -> Any:
    if name in ("to", "dtype"):
        return dtypes.to_torch(given)
    if kind == _Attr.TENSOR and not isinstance(given, Value):
        is_proto = isinstance(given, onnx.TensorProto)
        return builder().const(onnx.numpy_helper.to_array(given) if is_proto else np.asarray(given))
    if kind in (_Attr.INTS, _Attr.FLOATS, _Attr.STRINGS):
        return tuple(map({_Attr.INTS: int, _Attr.FLOATS: float, _Attr.STRINGS: str}[kind], given))
    return int(given) if kind == _Attr.INT else float(given) if kind == _Attr.FLOAT else given


def _literal_dtype(op_type: str, found: Signature, inputs: list[Any], position: int) -> torch.dtype | None:
    """A Python number takes the dtype of the values that share its type variable."""
    variable = found.variable(position)
    siblings = [x for at, x in enumerate(inputs) if op_type == "Pow" or found.variable(at) == variable]
    for sibling in siblings:
        if isinstance(sibling, Value) and sibling.dtype is not None:
            return sibling.dtype.to_real()
    allowed = found.allowed[variable]
    if len(allowed) == 1:
        return next(iter(allowed))
    return torch.float64 if any(isinstance(sibling, float) for sibling in siblings) else None


def _literal(given: Any, dtype: torch.dtype | None) -> Value:
    if isinstance(given, list | tuple):
        if any(isinstance(entry, Value) for entry in given):
            return pack(given)
        return builder().const(given, dtype or (None if given else torch.int64))
    if dtype is not None and np.iscomplexobj(given):
        dtype = dtype.to_complex()
    if isinstance(given, float) and dtype in dtypes.INTS and not given.is_integer():
        raise TypeError(f"{given} would be truncated to {dtypes.name(dtype)}")
    return builder().const(given, dtype)


def pack(sizes: Sequence[Any]) -> Value:
    """A 1-d tensor from Python numbers and 0-d values."""
    dtype = next(size.dtype for size in sizes if isinstance(size, Value))
    dtype = torch.int64 if dtype in dtypes.INTS else dtype
    runs: list[Any] = []
    for size in sizes:
        if isinstance(size, Value) and size.const is None:
            runs.append(op.Unsqueeze(op.Cast(size, to=dtype), [0]))
            continue
        if not runs or isinstance(runs[-1], Value):
            runs.append([])
        runs[-1] += entries(size) if isinstance(size, Value) else [size]
    return op.Concat(
        *(run if isinstance(run, Value) else builder().const(run, dtype) for run in runs), axis=0
    )


def output_count(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> int:
    if op_type == "Split":
        return attributes.get("num_outputs") or int(inputs[1].size(0))
    if op_type == "BatchNormalization" and not attributes.get("training_mode"):
        return 1
    found = signature(op_type)
    assert found is not None
    return len(found.output_variables)


def attribute_default(schema: Any, name: str) -> Any:
    proto = schema.attributes[name].default_value
    default = onnx.helper.get_attribute_value(proto) if proto.type else None
    return default.decode() if isinstance(default, bytes) else default


def node_proto(
    op_type: str, present: Sequence[bool], attributes: dict[str, Any], outputs: int
) -> onnx.NodeProto:
    """For asking ONNX about a node. Its inputs are x0, x1, ... and its outputs y0, y1, ..."""
    found = signature(op_type)
    assert found is not None
    inputs = [f"x{at}" if given else "" for at, given in enumerate(present)]
    node = onnx.NodeProto(op_type=op_type, input=inputs, output=[f"y{at}" for at in range(outputs)])
    for name, given in attributes.items():
        given = dtypes.to_onnx(given) if isinstance(given, torch.dtype) else given
        node.attribute.append(onnx.helper.make_attribute(name, given, attr_type=int(found.attributes[name])))
    return node
