"""Counting values into bins."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from torchlib.authoring import (
    Int64,
    Scalar,
    Size,
    TFloat,
    Value,
    aten,
    cast,
    const,
    full,
    op,
    require,
    reshape,
    size_max,
    torch_op,
)
from torchlib.ops.order.searching import insertion_points
from torchlib.ops.reductions.axes import flatten, reduce, total


def tally(bins: Value, count: Any, weights: Value | None = None) -> Value:
    """The total weight, by default 1 each, that a 1-d tensor of indices sends to each of `count` bins."""
    weights = full(bins.shape, 1, torch.int64) if weights is None else weights
    return op.ScatterElements(full([count], 0, weights.dtype), bins, weights, reduction="add")


def _tally_inside(bins: Value, inside: Value, count: Any, weights: Value | None = None) -> Value:
    """What is not `inside` goes to an extra first bin, which is dropped."""
    return tally((bins + 1) * cast(inside, bins.dtype), count + 1, weights)[1:]


@torch_op("aten::bincount", trace_only=True)
def aten_bincount(self: Int64, weights: Value | None = None, minlength: Size = 0) -> Value:
    require(reduce("ReduceMin", self) >= 0, "bincount needs values that are not negative")
    if weights is not None and weights.dtype != torch.float32:
        weights = cast(weights, torch.float64)
    return tally(self, size_max(reduce("ReduceMax", self) + 1, minlength), weights)


def _span(x: Value, otherwise: Sequence[Any], is_fitted: Any, margin: float) -> tuple[Value, Value]:
    """The range of the data if it `is_fitted` and there is any, in float64. One of no width gets a margin."""
    fits = cast(is_fitted, torch.bool) & (x.numel > 0)
    low, high = (
        op.Where(fits, cast(reduce(op_type, x), torch.float64), cast(end, torch.float64))
        for op_type, end in zip(("ReduceMin", "ReduceMax"), otherwise)
    )
    require(op.Abs(low) + op.Abs(high) < math.inf, "a histogram needs a finite range")
    padding = cast(low == high, torch.float64) * margin
    return low - padding, high + padding


@torch_op("aten::histc", trace_only=True)
def aten_histc(self: TFloat, bins: Size = 100, min: Scalar = 0, max: Scalar = 0) -> TFloat:
    """Each step rounds to the input's dtype, as in PyTorch, since that decides the bin near an edge."""
    x, is_fitted = flatten(self), cast(min, torch.float64) == cast(max, torch.float64)
    low, high = (cast(end, x.dtype) for end in _span(x, (min, max), is_fitted, margin=1))
    places = cast((x - low) * cast(bins, x.dtype) / (high - low), torch.int32)
    places = op.Clip(places, 0, cast(bins - 1, torch.int32))
    return cast(_tally_inside(places, (x >= low) & (x <= high), bins), x.dtype)


def _even_edges(x: Value, bins: int, range: Sequence[float] | None) -> Value:
    low, high = _span(x, range or (0, 1), not range, margin=0.5)
    return aten.linspace.Tensor_Tensor(low, high, bins + 1, dtype=x.dtype)


def _histogram(
    columns: Sequence[Value], edges: Sequence[Value], weight: Value | None, density: bool
) -> Value:
    """Each bin holds its left edge, and the last its right edge too."""
    shape = [marks.size(0) - 1 for marks in edges]
    cells, inside = const(0, torch.int64), const(True)
    for x, marks, bins in zip(columns, edges, shape):
        cells = cells * bins + cast(insertion_points(marks[1:-1], x, right=True), torch.int64)
        inside = inside & (x >= marks[0]) & (x <= marks[-1])
    counts = _tally_inside(cells, inside, math.prod(shape), None if weight is None else flatten(weight))
    result = reshape(cast(counts, edges[0].dtype), shape)
    if density:
        result = result / total(result)
        for axis, marks in enumerate(edges):
            result = result / op.Unsqueeze(marks[1:] - marks[:-1], list(range(1, len(edges) - axis)))
    return result


@torch_op("aten::histogram.bins_tensor", trace_only=True)
def aten_histogram_edges(
    self: TFloat, bins: TFloat, weight: TFloat | None = None, density: bool = False
) -> tuple[TFloat, TFloat]:
    return _histogram([flatten(self)], [bins], weight, density), bins


@torch_op("aten::histogram.bin_ct", trace_only=True)
def aten_histogram(
    self: TFloat,
    bins: int = 100,
    range: Sequence[float] | None = None,
    weight: TFloat | None = None,
    density: bool = False,
) -> tuple[TFloat, TFloat]:
    return aten_histogram_edges(self, _even_edges(self, bins, range), weight, density)


def _columns(points: Value) -> list[Value]:
    return [flatten(points[..., at]) for at in range(points.size(-1))]


@torch_op("aten::_histogramdd_bin_edges", trace_only=True)
def aten_histogramdd_bin_edges(
    self: TFloat,
    bins: Sequence[int],
    range: Sequence[float] | None = None,
    weight: TFloat | None = None,
    density: bool = False,
) -> list[TFloat]:
    return [
        _even_edges(x, bins[at], range and range[2 * at : 2 * at + 2]) for at, x in enumerate(_columns(self))
    ]


@torch_op("aten::_histogramdd_from_bin_tensors", trace_only=True)
def aten_histogramdd_from_edges(
    self: TFloat, bins: Sequence[TFloat], weight: TFloat | None = None, density: bool = False
) -> TFloat:
    return _histogram(_columns(self), bins, weight, density)


@torch_op("aten::_histogramdd_from_bin_cts", trace_only=True)
def aten_histogramdd_from_counts(
    self: TFloat,
    bins: Sequence[int],
    range: Sequence[float] | None = None,
    weight: TFloat | None = None,
    density: bool = False,
) -> TFloat:
    return aten_histogramdd_from_edges(self, aten_histogramdd_bin_edges(self, bins, range), weight, density)
