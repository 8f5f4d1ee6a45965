"""Keeping the sign of a zero, on which a quotient, an angle or a sign downstream may depend."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchlib.graph import dtypes
from torchlib.graph.context import op
from torchlib.graph.provenance import VIEWS
from torchlib.graph.replacing import users
from torchlib.graph.tensors import (
    broadcast,
    broadcast_shape,
    cast,
    const,
    iota,
    is_static,
    native,
    reshape,
    unexpanded,
)
from torchlib.graph.value import Node, Value, same_dims, same_size
from torchlib.targets.onnxruntime.workaround import Kind, workaround

_BLIND_TO_THE_SIGN = {
    *(
        "Softmax",
        "LogSoftmax",
        "MatMul",
        "Gemm",
        "Conv",
        "LayerNormalization",
        "Exp",
        "Abs",
        "Sigmoid",
        "Shape",
    ),
    *("ReduceSum", "ReduceMean", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
}
_HAND_THE_SIGN_ON = {*VIEWS, "Add", "Concat"}
_FEW_ELEMENTS = 4096


def _sign_goes_unseen(node: Node, depth: int = 3) -> bool:
    return all(
        user.op_type in _BLIND_TO_THE_SIGN
        or (depth and user.op_type in _HAND_THE_SIGN_ON and _sign_goes_unseen(user, depth - 1))
        for user in users(node.outputs[0])
    ) and bool(users(node.outputs[0]))


def _is_zero(x: Value) -> bool:
    return x.const is not None and x.const.size == 1 and not np.any(x.const)


@workaround(
    Kind.WRONG,
    *("Add", "Sub"),
    dtypes=dtypes.FLOATS,
    spares=lambda node: not any(map(_is_zero, node.inputs)) or _sign_goes_unseen(node),  # type: ignore[arg-type]
    takes_op_type=True,
    reproducer=lambda: (lambda x: 1 / (x.neg() + 0), torch.zeros(3)),
)
def _from_zero(op_type: str, a: Value, b: Value) -> Value | None:
    """The optimiser drops an addition of zero, which would turn -0.0 into 0.0.

    Add(x, 0)  ->  Sub(0, Neg(x))
    """
    if op_type == "Sub":
        return native("Sub", -b, -a) if _is_zero(b) else None
    return native("Sub", a, -b) if _is_zero(a) else native("Sub", b, -a)


@workaround(
    Kind.WRONG,
    "Where",
    only_strict=True,
    spares=_sign_goes_unseen,
    reproducer=lambda: (lambda x: 1 / torch.where(x < 1, -x, x), torch.arange(3.0)),
)
def _keeping_negative_zero(condition: Value, a: Value, b: Value) -> Value | None:
    """It turns a -0.0 of its first branch into 0.0. Gathering does not, and has no branch to mispredict."""
    if not a.dtype.is_floating_point:
        return None
    if _lacks_negative_zero(a):
        return _where_as_given(condition, a, b)
    if _lacks_negative_zero(b):
        return _where_as_given(~condition, b, a)
    operands = condition, a, b
    if not all(same_dims(x.dims, condition.dims) for x in (a, b)):
        if any(x.dims is None for x in operands) or all(map(_is_small, operands)):
            one = const(1, a.dtype)
            return _where_as_given(~condition, one, a) * _where_as_given(condition, one, b)
        if (
            rows := _by_rows(condition, unexpanded(a), unexpanded(b), broadcast_shape(*operands))
        ) is not None:
            return rows
    index, a, b = broadcast(cast(condition, torch.int32), a, b)
    return op.Squeeze(op.GatherElements(op.Concat(b[None], a[None], axis=0), index[None]), [0])


def _lacks_negative_zero(x: Value) -> bool:
    numbers = unexpanded(x).const
    return numbers is not None and not np.any((numbers == 0) & np.signbit(numbers))


def _is_small(x: Value) -> bool:
    return is_static(*x.shape) and x.numel <= _FEW_ELEMENTS


def _where_as_given(condition: Value, a: Value, b: Value) -> Value:
    """The optimiser would swap the branches to be rid of a Not."""
    return op.Where(condition & condition if condition.made_by("Not") else condition, a, b)


def _by_rows(condition: Value, a: Value, b: Value, shape: Sequence[Any]) -> Value | None:
    """Gather copies whole rows, if the condition is the same along the last axes."""
    aligned = lambda x: [*[1] * (len(shape) - x.rank), *x.shape]
    depth = max((at + 1 for at, size in enumerate(aligned(condition)) if not same_size(size, 1)), default=0)
    outer, inner, count = shape[:depth], shape[depth:], math.prod(shape[:depth])
    if not inner:
        return None

    def as_rows(x: Value) -> tuple[Value, Any]:
        """Its rows, and which of them belongs to each flag."""
        if same_dims(aligned(x)[:depth], [1] * depth):
            return reshape(op.Expand(x, inner), [1, *inner]), 0
        return reshape(op.Expand(x, shape), [count, *inner]), iota(count)

    (first, in_first), (second, in_second) = as_rows(a), as_rows(b)
    flags = reshape(op.Expand(condition, [*outer, *[1] * len(inner)]), [count])
    index = op.Where(flags, in_first, in_second + first.size(0))
    return reshape(op.Gather(op.Concat(first, second, axis=0), index), shape)
