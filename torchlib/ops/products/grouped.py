"""Grouped matrix products, with which a mixture of experts gives each token to its own weights."""

from torchlib.authoring import (
    COMMON,
    Int64,
    TFloat,
    Value,
    full,
    is_static,
    loop,
    op,
    reshape,
    torch_op,
)


@torch_op("aten::_grouped_mm", trace_only=True, promote=COMMON, keeps_half=True)
def aten_grouped_mm(self: TFloat, mat2: TFloat, offs: Int64 | None = None) -> TFloat:
    """`offs` holds where each group ends, along the axis of a matrix that meets the other's stack."""
    if offs is None:
        return self @ mat2
    if mat2.rank == 3:
        return group_rows(self, mat2, offs)
    if self.rank == 3:
        return group_rows(mat2.mT, self.mT, offs).mT
    bounds = _bounds(offs)

    def product(group: Value) -> list[Value]:
        inner = slice(bounds[group], bounds[group + 1])
        return [self[:, inner] @ mat2[inner]]

    return loop(offs.size(0), product, [])[0]


def _bounds(offs: Value) -> Value:
    return op.Pad(offs, [1, 0])


@torch_op("transformers::grouped_mm_fallback", trace_only=True, promote=COMMON, keeps_half=True)
def group_rows(input: TFloat, weight: TFloat, offs: Int64) -> TFloat:
    """Rows after the last group give zeros."""
    count, depth, width = weight.shape
    bounds = _bounds(offs)
    sizes = op.Concat(offs, [input.size(0)], axis=0) - bounds
    rest = full([sizes[-1], width], 0, input.dtype)
    if is_static(count) and count:
        # A product for each expert lets the runtime pack its weights once. A loop would copy them every run.
        experts = op.Split(reshape(weight, [count * depth, width]), [depth] * count, axis=0)
        groups = op.Split(input, sizes, axis=0)
        return op.Concat(*(rows @ expert for rows, expert in zip(groups, experts)), rest, axis=0)

    def extend(group: Value, done: Value) -> list[Value]:
        return [op.Concat(done, input[bounds[group] : bounds[group + 1]] @ weight[group], axis=0)]

    (done,) = loop(count, extend, [rest[:0]], resizes=True)
    return op.Concat(done, rest, axis=0)
