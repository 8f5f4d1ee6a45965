"""Spelling a node, written for the newest opset, in an older one."""

from collections.abc import Sequence
from typing import Any

import onnx

from torchlib.graph.signatures import NEWEST_OPSET, signature

OLDEST_OPSET = 13
DEFAULT_OPSET = 20


def respell(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], opset: int) -> Any:
    """The node's inputs and attributes in `opset`, or None if it cannot say the same."""
    newest, older = signature(op_type), signature(op_type, opset)
    if newest is None or older is None:
        return None
    if older.schema.since_version == newest.schema.since_version:
        return inputs, attributes
    kept = {}
    for name, given in attributes.items():
        if name in older.attributes:
            kept[name] = given
        elif given != _default(newest.schema, name):
            return None
    for name, x in zip(newest.inputs[len(older.inputs) :], inputs[len(older.inputs) :]):
        if x is None:
            continue
        if name not in older.attributes or x.const is None:
            return None
        kept[name] = x.const.tolist()  # such as a reduction's `axes`
    return inputs[: older.schema.max_input], kept


def _default(schema: onnx.defs.OpSchema, name: str) -> Any:
    proto = schema.attributes[name].default_value
    default = onnx.helper.get_attribute_value(proto) if proto.type else None
    return default.decode() if isinstance(default, bytes) else default


def expressible(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], opset: int) -> bool:
    return respell(op_type, inputs, attributes, opset) is not None


def shortfall(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], opset: int) -> str:
    """Why the node cannot be emitted."""
    first = next(v for v in range(opset, NEWEST_OPSET + 1) if expressible(op_type, inputs, attributes, v))
    return f"{op_type} needs opset {first} or later" if first > opset else f"ONNX Runtime has no {op_type}"
