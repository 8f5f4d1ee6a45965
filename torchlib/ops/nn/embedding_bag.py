"""Bags of embeddings."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch

from torchlib.authoring import (
    Int64,
    TFloat,
    Value,
    cast,
    full,
    is_static,
    known,
    native,
    op,
    reshape,
    torch_op,
)

_SUM, _MEAN, _MAX = range(3)


def _without_nan(rows: Value) -> Value:
    return op.Where(rows == rows, rows, -math.inf)


@dataclasses.dataclass
class _Table:
    weight: Value
    is_max: bool

    @property
    def dtype(self) -> torch.dtype:
        return torch.promote_types(self.weight.dtype, torch.float32)

    def rows(self, indices: Value) -> Value:
        return cast(op.Gather(self.weight, indices), self.dtype)  # the table itself is never widened

    def reduce(self, indices: Value, factors: Value | None) -> Value:
        """One row for each row of `indices`."""
        rows = self.rows(indices)
        if factors is not None:
            return op.Squeeze(cast(factors, self.dtype)[:, None] @ rows, [1])
        if not self.is_max:
            return op.ReduceSum(rows, [1], keepdims=0)
        return native("ReduceMax", _without_nan(rows), [1], keepdims=0)

    def combine(self, total: Value, more: Value) -> Value:
        """As in PyTorch, a NaN is the maximum only if it comes first."""
        return op.Where(more > total, more, total) if self.is_max else total + more


@torch_op(("aten::embedding_bag", "aten::embedding_bag.padding_idx"), trace_only=True)
def aten_embedding_bag(
    weight: TFloat,
    indices: Int64,
    offsets: Int64,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: TFloat | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Any, ...]:
    """The other three results only serve the backward pass."""
    table, factors = _Table(weight, mode == _MAX), per_sample_weights
    sizes = None if include_last_offset else _common_size(indices, offsets)
    bounds = offsets if include_last_offset else op.Concat(offsets, [indices.size(0)], axis=0)
    if padding_idx is not None:
        kept = indices != (padding_idx + weight.size(0) if padding_idx < 0 else padding_idx)
        bounds = op.Gather(op.Pad(op.CumSum(cast(kept, torch.int64), 0), [1, 0]), bounds)
        indices = op.Compress(indices, kept, axis=0)
        factors = None if factors is None else op.Compress(factors, kept, axis=0)
        sizes = None
    if sizes is None:
        sizes = bounds[1:] - bounds[:-1]
        result = _ragged(table, indices, factors, bounds[:-1], sizes)
        sizes = sizes[:, None]
    else:
        indices = reshape(indices, [offsets.size(0), sizes])
        result = table.reduce(indices, None if factors is None else reshape(factors, indices.shape))
        result = table.combine(table.rows(indices[:, 0]), result) if table.is_max else result
    if mode == _MEAN:
        result = result / op.Max(cast(sizes, table.dtype), 1)
    return cast(result, weight.dtype), None, None, None


@torch_op(("aten::_embedding_bag", "aten::_embedding_bag_forward_only"), trace_only=True)
def aten_embedding_bag_core(
    weight: TFloat,
    indices: Int64,
    offsets: Int64,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: TFloat | None,
    include_last_offset: bool,
    padding_idx: int,
) -> tuple[Any, ...]:
    """Here a negative `padding_idx` means that there is none."""
    options = scale_grad_by_freq, mode, sparse, per_sample_weights, include_last_offset
    return aten_embedding_bag(weight, indices, offsets, *options, padding_idx if padding_idx >= 0 else None)


def _common_size(indices: Value, offsets: Value) -> Any:
    """The size of every bag, if the bags are known to be the rows of a matrix."""
    flattened, counted = indices.made_by("Reshape"), offsets.made_by("Range")
    if not flattened or flattened.inputs[0].rank != 2:
        return None
    count, size = flattened.inputs[0].shape
    if offsets.const is not None and is_static(count, size) and size:
        return size if np.array_equal(offsets.const, np.arange(count) * size) else None
    wanted = 0, indices.size(0), size
    return size if counted and all(known(a == b) for a, b in zip(counted.inputs, wanted)) else None


def _ragged(table: _Table, indices: Value, factors: Value | None, starts: Value, sizes: Value) -> Value:
    """Scatter each row into its bag. What lies outside every bag goes to a spare one at either end."""
    edges = op.Concat(starts, (starts + sizes)[-1:], axis=0)
    marks = full([indices.size(0) + 1], 0, torch.int64)
    marks = op.ScatterElements(marks, edges, full(edges.shape, 1, torch.int64), reduction="add")
    numbers = op.CumSum(marks, 0)[:-1]
    bags, is_used = (
        numbers[:, None],
        (numbers > 0) & (numbers <= sizes.size(0)),
    )  # else it may be out of range
    rows = table.rows(indices * cast(is_used, indices.dtype)) * (
        1 if factors is None else cast(factors, table.dtype)[:, None]
    )
    totals = full([sizes.size(0) + 2, table.weight.size(1)], -math.inf if table.is_max else 0, table.dtype)
    if not table.is_max:
        return op.ScatterND(totals, bags, rows, reduction="add")[1:-1]
    largest = op.ScatterND(totals, bags, _without_nan(rows), reduction="max")[1:-1]
    firsts = op.Gather(op.Pad(rows, [0, 0, 1, 0]), starts)
    return op.Where(sizes[:, None] > 0, table.combine(firsts, largest), 0)
