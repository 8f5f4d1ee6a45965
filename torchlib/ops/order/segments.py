"""Reducing consecutive segments of an axis."""

import math

import torch

from torchlib.authoring import COMMON, Int64, Scalar, TFloat, Value, aten, cast, full, iota, op, torch_op
from torchlib.ops.order.searching import insertion_points

_SCATTERS = {
    "sum": ("sum", 0),
    "mean": ("sum", 0),
    "prod": ("prod", 1),
    "max": ("amax", -math.inf),
    "min": ("amin", math.inf),
}
"""For each reduction, that of `scatter_reduce` and its identity."""


@torch_op("aten::segment_reduce", trace_only=True, promote=COMMON)
def aten_segment_reduce(
    data: TFloat,
    reduce: str,
    lengths: Int64 | None = None,
    offsets: Int64 | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Scalar | None = None,
) -> TFloat:
    axis %= data.rank
    outer, inner = data.shape[:axis], data.shape[axis + 1 :]
    if offsets is None:
        offsets = op.Concat(full([*outer, 1], 0, torch.int64), op.CumSum(lengths, axis), axis=axis)

    def aligned(x: Value) -> Value:
        return op.Unsqueeze(x, list(range(axis + 1, data.rank)))

    # The first and the last slot collect what lies outside every segment.
    places = op.Expand(iota(data.size(axis)), [*outer, data.size(axis)])
    slots = op.Expand(aligned(cast(insertion_points(offsets, places, right=True), torch.int64)), data.shape)
    scatter, identity = _SCATTERS[reduce.removeprefix("a")]
    start = full(
        [*outer, offsets.size(axis) + 1, *inner], identity if initial is None else initial, data.dtype
    )
    result = op.Slice(aten.scatter_reduce.two(start, axis, slots, data, scatter), [1], [-1], [axis])
    if reduce != "mean":
        return result
    counts = cast(aligned(offsets[..., 1:] - offsets[..., :-1]), data.dtype)
    return result / (counts if initial is None else op.Max(counts, 1))
