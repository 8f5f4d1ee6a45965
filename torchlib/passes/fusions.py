"""Layers that models spell out by hand, recognised by their last node.

Each fused form computes the same formula, and differs at most in its last rounding.
"""

from collections.abc import Callable
from typing import Any

import torch

from torchlib.graph.context import builder, op
from torchlib.graph.target import Rule
from torchlib.graph.tensors import full
from torchlib.graph.value import Value, entries, same_dims

_FUSED_OPSET = 23
_PER_ELEMENT = ("Cos", "Sin", "Cast", "Unsqueeze", "Mul")


def _inputs(x: Any, *op_types: str) -> Any:
    """The inputs of the last of a chain of nodes, each of which feeds the first input of the one before."""
    inputs = [x]
    for op_type in op_types:
        node = inputs[0].made_by(op_type) if inputs else None
        inputs = node.inputs if node else []
    return inputs


def _number(x: Value) -> Any:
    return x.const.item() if x.const is not None and x.const.ndim == 0 else None


def _is_square(squared: Value, x: Value) -> bool:
    power, product = _inputs(squared, "Pow"), _inputs(squared, "Mul")
    return bool(
        (power and power[0] is x and _number(power[1]) == 2) or (product and product[0] is product[1] is x)
    )


def _rms_norm(x: Value, factor: Value) -> Value | None:
    """x * rsqrt(mean(x ** 2, -1) + epsilon)."""
    terms = _inputs(factor, "Reciprocal", "Sqrt", "Add")
    mean = terms[0].made_by("ReduceMean") if terms else None
    if not mean or x.dtype != torch.float32 or (epsilon := _number(terms[1])) is None:
        return None
    axes = entries(mean.inputs[1]) if len(mean.inputs) > 1 else None
    is_last_axis = axes in [(-1,), (x.rank - 1,)] and mean.attributes.get("keepdims", 1)
    if not (is_last_axis and _is_square(mean.inputs[0], x) and isinstance(x.size(-1), int) and x.size(-1)):
        return None
    if builder().opset >= _FUSED_OPSET:
        return op.RMSNormalization(x, full([x.size(-1)], 1, x.dtype), epsilon=epsilon)
    # The form that ONNX Runtime fuses.
    return x / op.Sqrt(op.ReduceMean(op.Pow(x, 2), [-1]) + epsilon)


def _scaled_rms_norm(a: Value, b: Value) -> Value | None:
    for normalised, scale in ((a, b), (b, a)):
        if node := normalised.made_by("RMSNormalization"):
            x, ones = node.inputs
            source = _inputs(ones, "Expand")[:1] or [ones]
            if (
                source[0].const is not None
                and (source[0].const == 1).all()
                and same_dims(scale.dims, ones.dims)
            ):
                return op.RMSNormalization(x, scale, **node.attributes)
    return None


def _repeats_its_half(table: Value) -> bool:
    """Whether it is made, element by element, from one tensor joined to itself along the last axis."""
    while node := next(filter(None, map(table.made_by, _PER_ELEMENT)), None):
        if not same_dims(node.inputs[0].shape[-1:], table.shape[-1:]) or (
            node.op_type == "Mul" and _number(node.inputs[1]) is None
        ):
            return False
        table = node.inputs[0]
    joined = table.made_by("Concat")
    return (
        bool(joined)
        and joined.attributes["axis"] in (-1, table.rank - 1)
        and len(joined.inputs) == 2
        and joined.inputs[0] is joined.inputs[1]
    )


def _is_half(part: Value, x: Value, start: int) -> bool:
    sliced = _inputs(part, "Slice")
    if len(sliced) < 5 or sliced[0] is not x or not same_dims(part.dims, (*x.shape[:3], x.size(3) // 2)):
        return False
    return (
        entries(sliced[1]) == (start,) and entries(sliced[3]) in [(3,), (-1,)] and entries(sliced[4]) == (1,)
    )


def _rotary_embedding(a: Value, b: Value) -> Value | None:
    """x * cos + cat(-second half of x, first half of x) * sin, over (batch, heads, length, features)."""
    if builder().opset < _FUSED_OPSET or not (_inputs(a, "Mul") and _inputs(b, "Mul", "Concat", "Neg")):
        return None
    (x, cos), (rotated, sin) = _inputs(a, "Mul"), _inputs(b, "Mul")
    if x.dtype != torch.float32 or x.rank != 4 or not isinstance(x.size(3), int) or x.size(3) % 2:
        return None
    batch, _, length, features = x.shape
    halves, half = _inputs(rotated, "Concat"), features // 2
    if len(halves) != 2 or not same_dims(rotated.dims, x.dims):
        return None
    if not (_is_half(_inputs(halves[0], "Neg")[0], x, half) and _is_half(halves[1], x, 0)):
        return None
    fits = lambda table: any(same_dims(table.dims, (n, 1, length, features)) for n in (1, batch))
    if not all(fits(table) and _repeats_its_half(table) for table in (cos, sin)):
        return None
    return op.RotaryEmbedding(
        x, *(op.Expand(table[:, 0, :, :half], [batch, length, half]) for table in (cos, sin))
    )


def _on_inputs(fuse: Callable[[Value, Value], Value | None]) -> Rule:
    return lambda node: fuse(*node.inputs)  # type: ignore[arg-type]


FUSIONS = {
    "Mul": [_on_inputs(_rms_norm), _on_inputs(_scaled_rms_norm)],
    "Add": [_on_inputs(_rotary_embedding)],
}
