"""Spelling a node, written for the newest opset, in an older one."""

from collections.abc import Sequence
from typing import Any

import onnx

from torchlib.graph.signatures import NEWEST_OPSET, attribute_default, signature

OLDEST_OPSET = 13
DEFAULT_OPSET = 20

_FIRST_OPSET_OF_VALUE = {
    **{
        (op_type, "reduction", kind): 18
        for op_type in ("ScatterND", "ScatterElements")
        for kind in ("max", "min")
    },
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
}
_MEANING_CHANGED_IN = {"GroupNormalization": 21, "RoiAlign": 16}
_GRID_SAMPLE_MODES = {"linear": "bilinear", "cubic": "bicubic"}


def respell(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], opset: int) -> Any:
    """The node's inputs and attributes in `opset`, or None if it cannot say the same."""
    newest, older = signature(op_type), signature(op_type, opset)
    if newest is None or older is None or opset < _MEANING_CHANGED_IN.get(op_type, 0):
        return None
    if older.schema.since_version == newest.schema.since_version:
        return inputs, attributes
    kept: dict[str, Any] = {"axis": -2} if op_type == "DFT" and opset < 20 else {}
    for name, given in attributes.items():
        if isinstance(given, str) and opset < _FIRST_OPSET_OF_VALUE.get((op_type, name, given), 0):
            return None
        if name in older.attributes:
            kept[name] = given
        elif given != attribute_default(newest.schema, name) and not _is_idle(name, given, inputs):
            return None
    for name, x in zip(newest.inputs[len(older.inputs) :], inputs[len(older.inputs) :]):
        if x is not None and (name not in older.attributes or x.const is None):
            return None
        if x is not None and x.const.size:
            kept[name] = x.const.tolist()  # such as a reduction's `axes`
    if op_type == "GridSample" and opset < 20:
        if inputs[0].rank != 4:
            return None
        kept |= {
            name: _GRID_SAMPLE_MODES.get(mode, mode) for name, mode in attributes.items() if name == "mode"
        }
    return inputs[: older.schema.max_input], kept


def _is_idle(name: str, given: Any, inputs: Sequence[Any]) -> bool:
    """Whether an attribute that is not at its default has no effect all the same."""
    if name == "noop_with_empty_axes":
        return len(inputs) > 1 and inputs[1].const is not None and inputs[1].const.size > 0
    return name == "dilations" and set(given) == {1}


def expressible(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], opset: int) -> bool:
    return respell(op_type, inputs, attributes, opset) is not None


def shortfall(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], opset: int) -> str:
    """Why the node cannot be emitted."""
    first = next(v for v in range(opset, NEWEST_OPSET + 1) if expressible(op_type, inputs, attributes, v))
    if first > opset:
        return f"{op_type} needs opset {first} or later"
    changed = onnx.defs.get_schema(op_type, opset).since_version
    return f"ONNX Runtime has no kernel for {op_type} as of opset {changed}; an earlier opset may work"
