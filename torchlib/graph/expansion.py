"""Replacing an op by the function body that ONNX defines for it."""

from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir
import torch

from torchlib.graph import dtypes
from torchlib.graph.inlining import inline
from torchlib.graph.signatures import attribute_default, node_proto, output_count, signature


def expand(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """None if there is no body, or for float64, which the bodies round through float32."""
    found = signature(op_type)
    if (
        found is None
        or not found.is_function
        or any(x is not None and x.dtype == torch.float64 for x in inputs)
    ):
        return None
    schema, count = found.schema, output_count(op_type, inputs, attributes)
    if schema.has_function:
        body = schema.function_body
    else:
        types = [_type_proto(x).SerializeToString() for x in inputs]
        node = node_proto(op_type, [x is not None for x in inputs], attributes, count)
        body = onnx.FunctionProto.FromString(
            schema.get_context_dependent_function(node.SerializeToString(), types)
        )
    if not body.node:
        return None
    defaults = {name: attribute_default(schema, name) for name in found.attributes}
    outputs = inline(ir.serde.deserialize_function(body), inputs, defaults | attributes)
    return tuple(outputs) if count > 1 else outputs[0]


def _type_proto(x: Any) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    dims = x.dims and [size if isinstance(size, int) else None for size in x.dims]
    return onnx.helper.make_tensor_type_proto(dtypes.to_onnx(x.dtype), dims)
