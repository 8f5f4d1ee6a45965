"""Kernels that find a maximum or a minimum, and pass over NaN where PyTorch lets it win."""

import math
from typing import Any

import torch

from torchlib.graph import dtypes
from torchlib.graph.context import op
from torchlib.graph.provenance import is_cast_from_whole_numbers, is_not_negative
from torchlib.graph.tensors import cast, native
from torchlib.graph.value import Node, Value
from torchlib.targets.onnxruntime.workaround import Kind, workaround


def with_nan(*shape: int) -> torch.Tensor:
    x = torch.arange(math.prod(shape), dtype=torch.float32)
    return x.masked_fill(x % 7 == 2, math.nan).reshape(shape)


def holds_whole_numbers(node: Node) -> bool:
    return is_cast_from_whole_numbers(node.inputs[0])  # type: ignore[arg-type]


def _magnitudes(x: Value) -> Value:
    """A sum of these is NaN only if one of them is. That of `x` would also be, for opposite infinities."""
    return x if is_not_negative(x) else op.Abs(x)


@workaround(
    Kind.WRONG,
    *("ReduceMax", "ReduceMin"),
    dtypes=dtypes.FLOATS,
    spares=holds_whole_numbers,
    takes_op_type=True,
    reproducer=lambda: (lambda x: x.amax(1), with_nan(3, 5)),
)
def _bounded_by_a_sum(op_type: str, x: Value, axes: Value | None = None, **options: int) -> Value:
    """It drops NaN.

    ReduceMax(x)  ->  Min(ReduceMax(x), ReduceSum(Abs(x)))
    """
    extreme, bound = native(op_type, x, axes, **options), op.ReduceSum(_magnitudes(x), axes, **options)
    if op_type == "ReduceMax":
        return op.Min(extreme, bound)
    return op.Max(extreme, -bound)


@workaround(
    Kind.WRONG,
    *("ArgMax", "ArgMin"),
    dtypes=dtypes.FLOATS,
    spares=holds_whole_numbers,
    takes_op_type=True,
    reproducer=lambda: (lambda x: x.argmax(1), with_nan(3, 5)),
)
def _first_nan_wins(op_type: str, x: Value, axis: int = 0, keepdims: int = 1, **options: int) -> Value:
    """It passes over NaN."""
    is_nan = cast(x != x, torch.float32)
    has_nan = op.ReduceSum(is_nan, [axis], keepdims=keepdims) > 0
    options |= {"axis": axis, "keepdims": keepdims}
    return op.Where(has_nan, native("ArgMax", is_nan, **options), native(op_type, x, **options))


@workaround(
    Kind.WRONG,
    "ScatterElements",
    dtypes=dtypes.WIDE_FLOATS,
    reproducer=lambda: (
        lambda x, index: x[:2].scatter_reduce(0, index, x, "amax"),
        *(with_nan(6), torch.arange(6) % 2),
    ),
)
def _counting_nans(x: Value, index: Value, updates: Value, axis: int = 0, reduction: str = "none") -> Any:
    """With a maximum or a minimum it drops NaN."""
    if reduction not in ("max", "min"):
        return None
    scatter = lambda x, updates, how: native("ScatterElements", x, index, updates, axis=axis, reduction=how)
    nans = scatter(cast(x != x, x.dtype), cast(updates != updates, x.dtype), "add")
    return op.Where(nans > 0, math.nan, scatter(x, updates, reduction))
