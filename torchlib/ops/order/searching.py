"""Binary search, of all the queries at once."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from torchlib.authoring import (
    SELECT,
    Int64,
    TOrdered,
    Value,
    cast,
    doubling,
    full,
    known,
    op,
    require,
    reshape,
    torch_op,
)
from torchlib.ops.order.sorting import aten_sort
from torchlib.ops.reductions.axes import flatten

_FEW_CANDIDATES = 16


def _bisect(table: Value, queries: Value, precedes: Callable[[Value, Value], Value]) -> Value:
    """How many entries of a row precede each query, in int32. A 1-d table serves queries of any shape.

    It probes the entries that PyTorch does, and so agrees even on a table with NaN or out of order.
    """
    length = table.size(-1)
    require(length < 2**30, "a sorted sequence must have fewer than 2**30 entries")
    rows = queries if table.rank > 1 else reshape(queries, [math.prod(queries.shape)])

    def halve(_: Any, start: Value, end: Value) -> list[Value]:
        middle = (start + end) / 2
        probed = op.GatherElements(table, op.Min(middle, cast(length - 1, torch.int32)), axis=-1)
        beyond = cast(precedes(probed, rows), torch.int32)
        return [op.Max(start, beyond * (middle + 1)), op.Max(middle, beyond * end)]

    _, end = doubling(length + 1, halve, [full(rows.shape, bound, torch.int32) for bound in (0, length)])
    return reshape(end, queries.shape)


def insertion_points(table: Value, queries: Value, right: bool) -> Value:
    """A NaN query goes last."""
    return _bisect(table, queries, lambda entry, query: ~(entry > query if right else entry >= query))


@torch_op(("aten::searchsorted.Tensor", "aten::searchsorted.Scalar"), trace_only=True, promote=SELECT)
def aten_searchsorted(
    sorted_sequence: TOrdered,
    self: TOrdered,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Int64 | None = None,
) -> Value:
    table = sorted_sequence if sorter is None else op.GatherElements(sorted_sequence, sorter, axis=-1)
    points = insertion_points(table, self, right or side == "right")
    return points if out_int32 else cast(points, torch.int64)


@torch_op(("aten::bucketize.Tensor", "aten::bucketize.Scalar"), trace_only=True, promote=SELECT)
def aten_bucketize(
    self: TOrdered, boundaries: TOrdered, out_int32: bool = False, right: bool = False
) -> Value:
    return aten_searchsorted(boundaries, self, out_int32, right)


@torch_op(
    ("aten::isin.Tensor_Tensor", "aten::isin.Tensor_Scalar", "aten::isin.Scalar_Tensor"),
    trace_only=True,
    promote=SELECT,
)
def aten_isin(
    elements: TOrdered, test_elements: TOrdered, assume_unique: bool = False, invert: bool = False
) -> Value:
    candidates = flatten(test_elements)
    count = candidates.size(0)
    if known(count > 0) and known(count <= _FEW_CANDIDATES):
        found = functools.reduce(operator.or_, (elements == candidates[at] for at in range(count)))
    else:
        table, queries = aten_sort(candidates)[0], flatten(elements)
        points = _bisect(table, queries, operator.lt)
        nearest = op.GatherElements(op.Concat(table, full([1], 0, table.dtype), axis=0), points)
        found = reshape((nearest == queries) & (points < cast(count, torch.int32)), elements.shape)
    return ~found if invert else found
