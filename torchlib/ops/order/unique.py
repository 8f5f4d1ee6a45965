"""Distinct values. ONNX Runtime's Unique mishandles NaN, and is several times slower than sorting."""

from typing import Any, NamedTuple

import torch

from torchlib.authoring import (
    TOrdered,
    Value,
    branch,
    cast,
    const,
    dtypes,
    iota,
    known,
    lanes,
    move_axis,
    op,
    reshape,
    torch_op,
)
from torchlib.ops.order.histograms import tally
from torchlib.ops.order.sorting import aten_sort, run_starts
from torchlib.ops.reductions.axes import flatten, reduce

_SPARSEST_TALLY = 4
"""Integers are counted instead of sorted if they span at most this many values for each element."""


class Groups(NamedTuple):
    values: Value
    inverse: Value
    counts: Value


def _group_numbers(flags: Value) -> Value:
    return op.CumSum(cast(flags, torch.int64), 0) - 1


def _runs(x: Value, starts: Value, axis: int = 0) -> Groups:
    firsts = op.Compress(iota(starts.size(0)), starts, axis=0)
    ends = op.Concat(firsts, [starts.size(0)], axis=0)[1:]
    return Groups(op.Compress(x, starts, axis=axis), _group_numbers(starts), ends - firsts)


def _by_sorting(x: Value) -> Groups:
    ordered, order = aten_sort(x)
    groups = _runs(ordered, run_starts(ordered, 0))
    return groups._replace(inverse=op.ScatterElements(order, order, groups.inverse))


def _by_counting(x: Value, lowest: Value) -> Groups:
    offsets = x - lowest
    span = reduce("ReduceMax", offsets) + 1
    counts = tally(offsets, span)
    present = counts > 0
    values, kept = (op.Compress(y, present, axis=0) for y in (iota(span) + lowest, counts))
    return Groups(values, op.GatherElements(_group_numbers(present), offsets), kept)


def _distinct(x: Value) -> Groups:
    """Of a 1-d tensor, in ascending order."""
    if x.dtype in dtypes.FLOATS:
        return _by_sorting(x)
    wide = cast(x, torch.int64)
    lowest = reduce("ReduceMin", wide)
    span = cast(reduce("ReduceMax", wide), torch.float64) - cast(lowest, torch.float64)
    # Far from zero the span is rounded, by a few thousand at most. That of nothing is negative.
    is_dense = (span >= 0) & (span <= cast(x.size(0) * _SPARSEST_TALLY, torch.float64))
    values, *rest = branch(is_dense, lambda: _by_counting(wide, lowest), lambda: _by_sorting(wide))
    return Groups(cast(values, x.dtype), *rest)


def _as_requested(groups: Groups, shape: Any, return_inverse: bool, return_counts: bool) -> Groups:
    nothing = const([], torch.int64)
    inverse = reshape(groups.inverse, shape) if return_inverse else nothing
    return Groups(groups.values, inverse, groups.counts if return_counts else nothing)


def _slices(x: Value, axis: int) -> Value:
    """A matrix with one row for each index along `axis`."""
    return reshape(move_axis(x, axis, 0), [x.size(axis), lanes(x, axis)])


@torch_op("aten::_unique2", trace_only=True)
def aten_unique(
    self: TOrdered, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[TOrdered, Value, Value]:
    return _as_requested(_distinct(flatten(self)), self.shape, return_inverse, return_counts)


@torch_op("aten::_unique", trace_only=True)
def aten_unique_uncounted(
    self: TOrdered, sorted: bool = True, return_inverse: bool = False
) -> tuple[TOrdered, Value]:
    return aten_unique(self, sorted, return_inverse)[:2]


@torch_op("aten::unique_dim", trace_only=True)
def aten_unique_dim(
    self: TOrdered, dim: int, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[TOrdered, Value, Value]:
    """With a `dim`, PyTorch's CPU kernels return the inverse and the counts unasked."""
    axis = dim % self.rank
    if known(self.size(axis) == 0):  # on which OpenVINO's Unique crashes
        return self, const([], torch.int64), const([], torch.int64)
    rows = _slices(self, axis)
    keys = reshape(_distinct(flatten(rows)).inverse, rows.shape) if self.dtype in dtypes.FLOATS else rows
    _, firsts, inverse, counts = op.Unique(cast(keys, torch.int64), axis=0)
    return op.Gather(self, firsts, axis=axis), inverse, counts


@torch_op(("aten::unique_consecutive", "aten::unique_dim_consecutive"), trace_only=True)
def aten_unique_consecutive(
    self: TOrdered, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[TOrdered, Value, Value]:
    if dim is None or not self.rank:
        x = flatten(self)
        return _as_requested(_runs(x, run_starts(x, 0)), self.shape, return_inverse, return_counts)
    axis = dim % self.rank
    return _runs(self, reduce("ReduceMax", run_starts(_slices(self, axis), 0), 1), axis)
