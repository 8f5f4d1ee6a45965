"""The dtype and dims of a node's outputs."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir
import torch

from torchlib.errors import UnsupportedError
from torchlib.graph import dtypes
from torchlib.graph.shapes import RULES, broadcast_dims, split_dims
from torchlib.graph.signatures import NEWEST_OPSET, node_proto, signature
from torchlib.graph.value import Dims, Value

COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
ELEMENTWISE = COMPARISONS | {
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Where", "Neg", "Abs", "Sign", "Cast"),
    *("And", "Or", "Xor", "Not", "Sqrt", "Reciprocal", "Exp", "Log", "Floor", "Ceil", "Round", "Identity"),
    *("Relu", "Sigmoid", "Tanh", "Gelu", "Erf", "Sin", "Cos"),
}
"""The common ones, which are not worth a call to ONNX's inference."""

_KEEP_RANK = {"Conv", "ConvTranspose", "DeformConv", "MaxUnpool", "Pad", "Resize", "Split", "Tile", "TopK"}
"""ONNX gives these no shape at all if a kernel or a size is dynamic."""
_LARGEST_SHAPE_DATA = 64


class Type(NamedTuple):
    dtype: torch.dtype | None
    dims: Dims | None
    is_sequence: bool = False


def infer(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], count: int) -> list[Type]:
    if any(x is not None and x.dtype is None for x in inputs):  # made by an op of another domain
        return [Type(attributes.get("to"), None)] * count
    if op_type in ELEMENTWISE and not inputs[0].is_sequence:
        dtype = torch.bool if op_type in COMPARISONS else inputs[op_type == "Where"].dtype
        return [Type(attributes.get("to", dtype), broadcast_dims(*(x.dims for x in inputs)))]
    if all(x is None or (x.dims is not None and not x.is_sequence) for x in inputs):
        if op_type in RULES and (dims := RULES[op_type](*inputs, **attributes)) is not None:
            return [
                Type(dtype, dims) for dtype in (inputs[0].dtype, torch.int64)[:count]
            ]  # MaxPool's indices
        if op_type == "Split" and (pieces := split_dims(*inputs, **attributes)):
            return [Type(inputs[0].dtype, dims) for dims in pieces]
    types = _ask_onnx(op_type, inputs, attributes, count)
    if types[0].dims is None and op_type in _KEEP_RANK and inputs[0].dims is not None:
        return [t._replace(dims=(None,) * inputs[0].rank) for t in types]
    return types


def _ask_onnx(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], count: int) -> list[Type]:
    sizes: dict[int, Value] = {}

    def describe(x: Value) -> tuple[Any, ...]:
        sizes.update((id(d), d) for d in x.dims or () if isinstance(d, Value))
        order = list(sizes)
        dims: Any = x.dims and tuple(str(order.index(id(d))) if isinstance(d, Value) else d for d in x.dims)
        small = x.const is not None and x.const.size <= _LARGEST_SHAPE_DATA and x.const.ndim < 2
        return x.dtype, dims, x.is_sequence, x.const.tobytes() if x.const is not None and small else None

    described = tuple(None if x is None else describe(x) for x in inputs)
    symbols = list(sizes.values())
    return [
        t._replace(dims=t.dims and tuple(symbols[int(d)] if isinstance(d, str) else d for d in t.dims))
        for t in _infer_described(op_type, described, tuple(attributes.items()), count)
    ]


@functools.lru_cache(maxsize=1 << 14)
def _infer_described(op_type: str, inputs: tuple[Any, ...], attributes: Any, count: int) -> list[Any]:
    found = signature(op_type)
    assert found is not None
    node = node_proto(op_type, [x is not None for x in inputs], dict(attributes), count)
    types, data = {"": onnx.TypeProto()}, {}
    for name, (dtype, dims, is_sequence, raw) in ((n, x) for n, x in zip(node.input, inputs) if n):
        types[name] = onnx.helper.make_tensor_type_proto(dtypes.to_onnx(dtype), dims)
        if is_sequence:
            types[name] = onnx.helper.make_sequence_type_proto(types[name])
        if raw is not None:
            data[name] = onnx.TensorProto(data_type=dtypes.to_onnx(dtype), dims=dims, raw_data=raw)
    opsets = [onnx.helper.make_opsetid("", NEWEST_OPSET)]
    try:
        inferred = onnx.shape_inference.infer_node_outputs(found.schema, node, types, data, None, opsets)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise UnsupportedError(f"ONNX's {op_type} rejects these arguments: {error}") from error
    return [_read_type(inferred.get(name, onnx.TypeProto())) for name in node.output]


def _read_type(proto: onnx.TypeProto) -> Type:
    if proto.HasField("sequence_type"):
        return _read_type(proto.sequence_type.elem_type)._replace(is_sequence=True)
    tensor = proto.tensor_type
    dtype = dtypes.to_torch(ir.DataType(tensor.elem_type)) if tensor.elem_type else None
    dims: Any = tuple(
        d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in tensor.shape.dim
    )
    return Type(dtype, dims if tensor.HasField("shape") else None)
