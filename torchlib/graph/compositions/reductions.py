"""Exact sums and products of integers, and running products."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from torchlib.graph import dtypes
from torchlib.graph.complex import rule
from torchlib.graph.context import op
from torchlib.graph.legalise import composition
from torchlib.graph.scanning import scan
from torchlib.graph.tensors import cast, full, known, reshape
from torchlib.graph.value import Value


def _by_rows(reduce_rows: Callable[[Value], Value]) -> Callable[..., Value | None]:
    """A Reduce op from a function that reduces each row of a matrix."""

    def reduction(
        x: Value, axes: Value | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value | None:
        if x.dims is None or (axes is not None and axes.const is None):
            return None
        listed = [] if axes is None or axes.const is None else axes.const.reshape(-1).tolist()
        if not listed and noop_with_empty_axes:
            return x
        gone = sorted(axis % x.rank for axis in listed) or list(range(x.rank))
        kept = [axis for axis in range(x.rank) if axis not in gone]
        matrix = [math.prod(x.size(axis) for axis in group) for group in (kept, gone)]
        rows = reshape(op.Transpose(x, perm=kept + gone) if kept else x, matrix)
        shape = [x.size(axis) if axis in kept else 1 for axis in (range(x.rank) if keepdims else kept)]
        return cast(reshape(reduce_rows(rows), shape), x.dtype)

    reduction.__name__ = reduce_rows.__name__
    return reduction


@composition("ReduceSum")
@_by_rows
def integer_sum(rows: Value) -> Value:
    """The last of the running totals, which are exact and wrap. A leading 0 serves for an empty row."""
    return op.CumSum(op.Pad(cast(rows, torch.int64), [0, 1, 0, 0]), 1)[:, -1]


@rule("ReduceProd")
@composition("ReduceProd")
@_by_rows
def product(rows: Value) -> Value:
    if not known(rows.size(1) > 0):
        rows = op.Concat(rows, full([rows.size(0), 1], 1, rows.dtype), axis=1)
    return _running_product(rows, 1)[:, -1]


@rule("CumProd")
@composition("CumProd")
def _running_product(x: Value, axis: Any, exclusive: int = 0, reverse: int = 0) -> Any:
    if exclusive or reverse:
        return None
    # Regrouped factors may overflow where the running product does not, as after a zero.
    trusts = None if x.dtype in dtypes.INTS else lambda y: ~op.IsNaN(op.ReduceSum(y - y, keepdims=0))
    return scan(operator.mul, 1, x, int(axis) % x.rank, trusts)


@composition("NonZero")
def _nonzero(x: Value) -> Value:
    return op.NonZero(cast(x, torch.bool))
