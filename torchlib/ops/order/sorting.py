"""Sorting. TopK is stable, and ONNX Runtime's ranks NaN above every number, as PyTorch does."""

from typing import Any

import torch

from torchlib.authoring import INT64_MAX, Size, TOrdered, Value, full, known, op, reshape, torch_op
from torchlib.ops.reductions.axes import at_least_1d


def first_in_order(x: Value, count: Any, axis: int, **options: bool) -> tuple[Value, Value]:
    """TopK, whose results keep `count` as their size even if it is dynamic."""
    if known(count == 0):  # which ONNX's shape inference rejects
        nothing = op.Slice(x, [0], [0], [axis])
        return nothing, full(nothing.shape, 0, torch.int64)
    results = op.TopK(x, [count], axis=axis, **options)
    for y in results:
        y.dims = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return results


@torch_op(("aten::sort", "aten::sort.stable"), trace_only=True)
def aten_sort(
    self: TOrdered, dim: int = -1, descending: bool = False, stable: bool | None = True
) -> tuple[TOrdered, Value]:
    x, axis = at_least_1d(self, dim)
    values, indices = first_in_order(x, x.size(axis), axis, largest=descending)
    return reshape(values, self.shape), reshape(indices, self.shape)


@torch_op(("aten::argsort", "aten::argsort.stable"), trace_only=True)
def aten_argsort(self: TOrdered, dim: int = -1, descending: bool = False, stable: bool = True) -> Value:
    return aten_sort(self, dim, descending)[1]


@torch_op("aten::topk", trace_only=True)
def aten_topk(
    self: TOrdered, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[TOrdered, Value]:
    if not self.rank:
        return aten_sort(self)
    return first_in_order(self, k, dim % self.rank, largest=largest, sorted=sorted)


def run_starts(x: Value, axis: int) -> Value:
    """Where a value differs from the one before it, as the first does and NaN always does."""

    def part(start: int, stop: int) -> Value:
        return op.Slice(x, [start], [stop], [axis])

    first = full(part(0, 1).shape, True, torch.bool)
    return reshape(op.Concat(first, part(1, INT64_MAX) != part(0, -1), axis=axis), x.shape)
