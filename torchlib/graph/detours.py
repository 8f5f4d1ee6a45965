"""Ways round the fusions of ONNX Runtime that break a graph or slow it down."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchlib.graph.context import builder, op
from torchlib.graph.rewrites import rewrite
from torchlib.graph.value import Value


def _detour(op_type: str) -> Callable[[Callable[..., Any]], Any]:
    """A rewrite that other targets go without."""

    def register(rule: Callable[..., Any]) -> Any:
        def for_onnxruntime(*inputs: Any, **attributes: Any) -> Any:
            return rule(*inputs, **attributes) if builder().target == "onnxruntime" else None

        return rewrite(op_type)(for_onnxruntime)

    return register


def _operands(x: Value, *op_types: str) -> Sequence[Any]:
    """The inputs of the node that makes `x`, if it is one of these. They may be only to look at."""
    if x.foreign is None:
        return next((node.inputs for node in map(x.made_by, op_types) if node), ())
    node = x.foreign.producer()
    return (
        [_stand_in(y, x) for y in node.inputs if y is not None] if node and node.op_type in op_types else ()
    )


def _stand_in(foreign: Any, beside: Value) -> Value:
    value = Value(beside.dtype, None if foreign.shape is None else tuple(foreign.shape), beside.scope)
    value.foreign = foreign
    return value


def _untransposed(x: Value) -> Value:
    """The optimiser moves these out of the way of its fusions."""
    while inputs := _operands(x, "Transpose", "Identity"):
        x = inputs[0]
    return x


def _unscaled(x: Value) -> Value | None:
    """The tensor that `x` is a multiple of, by a single number."""
    operands = _operands(_untransposed(x), "Mul", "Div")
    for tensor, factor in zip(operands, reversed(operands)):
        if factor.dims is not None and all(isinstance(n, int) and n == 1 for n in factor.dims):
            return tensor
    return None


@_detour("MatMul")
def _cast_before_transposing(*operands: Value) -> Value | None:
    """It can crash on loading, as it moves a Cast out from between a Transpose and a MatMul."""

    def cast_first(x: Any) -> Value:
        converted = x.made_by("Cast")
        swap = converted and converted.inputs[0].made_by("Transpose")
        return op.Transpose(op.Cast(swap.inputs[0], to=x.dtype), **swap.attributes) if swap else x

    reordered = [*map(cast_first, operands)]
    return None if all(map(operator.is_, reordered, operands)) else op.MatMul(*reordered)


@_detour("MatMul")
def _keep_apart_from_two_scales(a: Value, b: Value) -> Value | None:
    """Having fused the outer scale, it could give the inner one to another product, and then not load."""

    def is_scaled_twice(x: Value) -> bool:
        inner = _unscaled(x) if x.dtype in (torch.float32, torch.float64) else None
        return inner is not None and _unscaled(inner) is not None

    if is_scaled_twice(a) or is_scaled_twice(b):
        return op.MatMul(*(op.Sum(x) if is_scaled_twice(x) else x for x in (a, b)))
    return None


@_detour("Sub")
def _keep_from_passing_for_a_layer_norm(a: Value, b: Value) -> Value | None:
    """It takes any difference with a mean for `x - mean(x)`, and takes in a Cast before `x`, of any dtype."""
    identity = lambda x: id(x if x.foreign is None else x.foreign)
    averaged = _operands(b, "ReduceMean")
    is_plain = averaged and identity(averaged[0]) == identity(a) and not _operands(_untransposed(a), "Cast")
    is_mistaken = (averaged or _operands(a, "ReduceMean")) and not is_plain
    return a + -b if is_mistaken else None


@_detour("Clip")
def _keep_apart_from_relu(x: Value, *bounds: Value | None) -> Value | None:
    """It would try to fuse them in any dtype, and not load unless that is a float of up to 32 bits."""
    relu = x.made_by("Relu")
    if relu and x.dtype not in (torch.float32, torch.float16):
        return op.Clip(op.Clip(relu.inputs[0], 0), *bounds)
    return None


@_detour("LayerNormalization")
def _keep_apart_from_residual(x: Value, *_: Any, **__: Any) -> None:
    """It would fuse an Add, but not a Sum, into a kernel that is six times as slow on the CPU."""
    residual = x.made_by("Add")
    is_fused = residual and all(y.dims and y.rank == 3 and y.dtype == torch.float32 for y in residual.inputs)
    if is_fused:
        residual.op_type = "Sum"
