"""Distances and similarities between vectors."""

import math

from torchlib.authoring import (
    COMMON,
    TFloat,
    TNumber,
    Value,
    aten,
    branch,
    broadcast_shape,
    full,
    iota,
    known,
    loop,
    move_axis,
    op,
    reshape,
    size_max,
    size_min,
    torch_op,
)
from torchlib.ops.reductions.axes import flatten, total
from torchlib.ops.reductions.norms import norm, squared

_DIFFERENCES_AT_ONCE = 2**17
"""Few enough to stay in the cache."""
_MOST_ROWS_WITHOUT_MATMUL = 25
"""Where PyTorch changes its method, and with it its accuracy."""


def _by_differences(x1: Value, x2: Value, p: float) -> Value:
    """A few rows of `x1` at a time, so that memory stays proportional to the result."""
    columns = x2.mT[..., None, :, :]

    def distances(rows: Value) -> Value:
        differences = rows[..., None] - columns
        if p == math.inf:  # PyTorch's maximum starts from 0 here, and skips NaN
            return op.Max(norm(op.Where(op.IsNaN(differences), 0, differences), p, -2), 0)
        if p == 0:  # whereas its count keeps NaN
            return total(op.Min(op.Ceil(op.Abs(differences)), 1), -2)
        return norm(differences, p, -2)

    *batch, _, _ = broadcast_shape(x1[..., :1, :], x2[..., :1, :])
    count, others = x1.size(-2), x2.size(-2)
    per_row = math.prod(batch) * others * x2.size(-1)
    if known(count * per_row <= _DIFFERENCES_AT_ONCE):
        return distances(x1)
    height = size_max(size_min(_DIFFERENCES_AT_ONCE // size_max(per_row, 1), count), 1)
    steps = (count + height - 1) // height

    def step(at: Value) -> list[Value]:
        rows = op.Gather(x1, op.Min(iota(height) + at * height, count - 1), axis=-2)
        return [move_axis(distances(rows), -2, 0)]

    (stacked,) = loop(steps, step, [])
    return move_axis(reshape(stacked, [steps * height, *batch, others])[:count], 0, -2)


@torch_op("aten::_euclidean_dist", trace_only=True, promote=COMMON)
def aten_euclidean_dist(x1: TFloat, x2: TFloat) -> TFloat:
    """|a|^2 - 2ab + |b|^2 as one matrix product."""
    square1, square2 = (total(squared(x), -1, keepdim=True) for x in (x1, x2))
    left = op.Concat(x1 * -2, square1, full(square1.shape, 1, x1.dtype), axis=-1)
    right = op.Concat(x2, full(square2.shape, 1, x2.dtype), square2, axis=-1)
    return op.Sqrt(op.Max(aten.matmul(left, right.mT), 0))


@torch_op(("aten::cdist", "aten::_cdist_forward"), trace_only=True, promote=COMMON)
def aten_cdist(x1: TFloat, x2: TFloat, p: float = 2.0, compute_mode: int = 0) -> TFloat:
    is_large = size_max(x1.size(-2), x2.size(-2)) > _MOST_ROWS_WITHOUT_MATMUL
    uses_matmul = p == 2 and (is_large, True, False)[compute_mode]
    return branch(uses_matmul, lambda: aten_euclidean_dist(x1, x2), lambda: _by_differences(x1, x2, p))


@torch_op(("aten::pdist", "aten::_pdist_forward"), trace_only=True, promote=COMMON)
def aten_pdist(self: TFloat, p: float = 2.0) -> TFloat:
    count = self.size(0)
    is_above_diagonal = iota(count)[:, None] < iota(count)
    pairs = op.Compress(flatten(_by_differences(self, self, p)), flatten(is_above_diagonal), axis=0)
    return reshape(pairs, [count * (count - 1) // 2])


@torch_op("aten::pairwise_distance", trace_only=True, promote=COMMON)
def aten_pairwise_distance(
    x1: TNumber, x2: TNumber, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> TNumber:
    """Integers are subtracted as such, and become floats when `eps` is added."""
    return norm(aten.add.Scalar(x1 - x2, eps), p, -1, keepdim)


@torch_op("aten::cosine_similarity", trace_only=True, promote=COMMON)
def aten_cosine_similarity(x1: TFloat, x2: TFloat, dim: int = 1, eps: float = 1e-8) -> TFloat:
    shape = broadcast_shape(x1, x2) or [1]
    axis = dim % len(shape) - len(shape)

    def unit(x: Value) -> Value:
        """Broadcast along `axis` alone, since the other axes leave each vector's length as it is."""
        x = op.Expand(x, [size if at == axis else 1 for at, size in enumerate(shape, -len(shape))])
        return x / op.Max(norm(x, 2, axis, keepdim=True), eps)

    a, b = unit(x1), unit(x2)
    for rows, columns in ((a, b), (b, a)):
        if axis == -1 and a.rank > 2 and known(rows.size(-2) == 1) and known(columns.size(-3) == 1):
            return aten.matmul(op.Squeeze(rows, [-2]), op.Squeeze(columns, [-3]).mT)  # all pairs
    return total(a * b, axis)
