"""Patterns that ONNX Runtime's optimiser turns into a wrong graph, or into one that does not load."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchlib.graph import dtypes
from torchlib.graph.context import builder, op
from torchlib.graph.replacing import users
from torchlib.graph.shapes import broadcast_dims
from torchlib.graph.tensors import const, known
from torchlib.graph.value import Value, entries, same_size
from torchlib.targets.onnxruntime.workaround import Kind, workaround

F = torch.nn.functional


def barrier(x: Value) -> Value:
    """The same tensor, through a Reshape that copies nothing and that no fusion looks through."""
    return builder().bare("Reshape", [x, const([0] * x.rank, torch.int64)], x.dtype, x.dims)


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


def _number(x: Value) -> Any:
    return x.const.item() if x.const is not None and x.const.size == 1 else None


@workaround(
    Kind.WRONG,
    "MatMul",
    reproducer=lambda: (
        lambda x, weight: x.transpose(0, 1).float() @ weight,
        *(torch.ones(2, 5, 4).half(), torch.ones(4, 3)),
    ),
)
def _casting_before_transposing(*operands: Value) -> Value | None:
    """Loading can crash, as MatMulTransposeFusion moves a Cast out from between a Transpose and a MatMul.

    MatMul(Cast(Transpose(x)), y)  ->  MatMul(Transpose(Cast(x)), y)
    """

    def cast_first(x: Any) -> Value:
        converted = x.made_by("Cast")
        swap = converted and converted.inputs[0].made_by("Transpose")
        return op.Transpose(op.Cast(swap.inputs[0], to=x.dtype), **swap.attributes) if swap else x

    reordered = [*map(cast_first, operands)]
    return None if all(map(operator.is_, reordered, operands)) else op.MatMul(*reordered)


@workaround(
    Kind.WRONG,
    "MatMul",
    dtypes=dtypes.WIDE_FLOATS,
    reproducer=lambda: (lambda x: ((y := x * 0.25) / 3 @ x) @ y, torch.ones(4, 4)),
)
def _apart_from_two_scales(a: Value, b: Value) -> Value | None:
    """In `(x * c * d) @ y`, MatMulScaleFusion can give `c` to another product of `x * c`, and not load."""

    def is_scaled_twice(x: Value) -> bool:
        inner = _unscaled(x)
        return inner is not None and _unscaled(inner) is not None and x.dims is not None

    if is_scaled_twice(a) or is_scaled_twice(b):
        return op.MatMul(*(barrier(x) if is_scaled_twice(x) else x for x in (a, b)))
    return None


def _standardised_backwards(x: torch.Tensor) -> torch.Tensor:
    centred = x.mean(-1, keepdim=True) - x
    return centred / (centred.pow(2).mean(-1, keepdim=True) + 0.01).sqrt() * torch.arange(4.0) + torch.ones(4)


@workaround(Kind.WRONG, "Sub", reproducer=lambda: (_standardised_backwards, torch.eye(4)))
def _unlike_a_layer_norm(a: Value, b: Value) -> Value | None:
    """LayerNormFusion takes any difference with a mean for `x - mean(x)`, and takes in any Cast before `x`.

    Sub(mean, x)  ->  Add(mean, Neg(x))
    """
    identity = lambda x: id(x if x.foreign is None else x.foreign)
    averaged = _operands(b, "ReduceMean")
    is_plain = averaged and identity(averaged[0]) == identity(a) and not _operands(_untransposed(a), "Cast")
    return a + -b if (averaged or _operands(a, "ReduceMean")) and not is_plain else None


def _two_kinds_of_gelu(x: torch.Tensor) -> torch.Tensor:
    return F.gelu(x) + F.gelu(x, approximate="tanh")


@workaround(Kind.WRONG, "Mul", opset=18, reproducer=lambda: (_two_kinds_of_gelu, torch.ones(3)))
def _apart_from_a_shared_half(a: Value, b: Value) -> Value | None:
    """FastGeluFusion removes a GELU's `0.5 * x` even if something else reads it, and does not load."""
    for half, curve in ((a, b), (b, a)):
        is_half = 0.5 in map(_number, _operands(half, "Mul")) or half.foreign is not None
        is_curve = any(_operands(y, "Tanh") for y in _operands(curve, "Add"))
        if (
            is_curve
            and is_half
            and _operands(half, "Mul")
            and (len(users(half)) > 1 or half.foreign is not None)
        ):
            return barrier(half) * curve
    return None


@workaround(
    Kind.WRONG,
    "Clip",
    dtypes=dtypes.REAL - {torch.float32, torch.float16},
    reproducer=lambda: (lambda x: x.relu().clamp(1, 3), torch.arange(4.0).double()),
)
def _apart_from_relu(x: Value, *bounds: Value | None) -> Value | None:
    """FuseReluClip tries to fuse them in any dtype, and does not load unless that is float32 or float16."""
    relu = x.made_by("Relu")
    return relu and op.Clip(op.Clip(relu.inputs[0], 0), *bounds)


@workaround(
    Kind.WRONG,
    *("Add", "Sub", "Mul", "Div"),
    dtypes=[torch.float64],
    takes_op_type=True,
    reproducer=lambda: (lambda x: (x.neg() * (1 + 1e-9) + 1) * 1e9, torch.ones(2).double()),
)
def _with_a_nearly_neutral_number(op_type: str, a: Value, b: Value) -> Value | None:
    """NoopElimination compares a constant with 0 or 1 in float32, and so drops `x * (1 + 1e-9)`."""
    neutral = int(op_type in ("Mul", "Div"))
    looks_neutral = lambda x: (
        (n := _number(x)) is not None and 0 < abs(n - neutral) < 1 and np.float32(n) == neutral
    )
    if op_type in ("Add", "Mul") and looks_neutral(a):
        a, b = b, a
    if not looks_neutral(b):
        return None
    return {"Add": lambda: b - -a, "Sub": lambda: -b - -a, "Mul": lambda: -a * -b, "Div": lambda: -a / -b}[
        op_type
    ]()


@workaround(
    Kind.WRONG,
    "Div",
    dtypes=dtypes.INTS,
    reproducer=lambda: (lambda x: torch.div(1, x, rounding_mode="trunc") * 10, torch.tensor([1, 2])),
)
def _without_an_integer_reciprocal(a: Value, b: Value) -> Value | None:
    """DivMulFusion turns `(1 / b) * c` into `c / b`, for integers too."""
    return op.Where(op.Abs(b) == 1, b, 0) if _number(a) == 1 and a.rank <= len(b.dims or ()) else None


@workaround(
    Kind.WRONG,
    "Gather",
    dynamic_axis=0,
    reproducer=lambda: (lambda x: x[torch.arange(-1, x.size(0) - 1)], torch.eye(4)),
)
def _unlike_a_slice(x: Value, index: Value, axis: int = 0) -> Value | None:
    """GatherToSliceFusion turns a Range of indices into a Slice, where negative bounds mean another thing."""
    counted = index.made_by("Range")
    if not counted or (known(counted.inputs[0] >= 0) and known(counted.inputs[2] > 0)):
        return None
    return op.Gather(x, -op.Range(*(-bound for bound in counted.inputs)), axis=axis)


@workaround(
    Kind.WRONG,
    "Expand",
    dynamic_axis=1,
    reproducer=lambda: (lambda x: (x + 1).expand(0, -1) * 2, torch.ones(1, 2)),
)
def _from_a_scalar_to_nothing(x: Value, shape: Value) -> Value | None:
    """ExpandElimination drops an Expand to a size of 0, as it does one to 1."""
    dims = broadcast_dims(x.dims, entries(shape))
    if (
        x.dims
        and dims
        and all(size is not None for size in dims)
        and any(same_size(size, 0) for size in dims)
    ):
        return op.Expand(const(0, x.dtype), list(dims))
    return None
