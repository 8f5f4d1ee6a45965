"""Sums, means, products and counts."""

import math
from collections.abc import Sequence

import torch

from torchlib.authoring import (
    ACCUMULATE,
    COMMON,
    INT64_MAX,
    Sizes,
    TAny,
    TInexact,
    TNumber,
    TOrdered,
    Value,
    aten,
    cast,
    dtypes,
    full,
    known,
    op,
    require,
    reshape,
    scan,
    torch_op,
)
from torchlib.ops.reductions.axes import average, axes_of, reduce, total


@torch_op(("aten::sum", "aten::sum.dim_IntList"), trace_only=True, promote=ACCUMULATE, keeps_half=True)
def aten_sum(self: TAny, dim: Sequence[int] | None = None, keepdim: bool = False) -> TAny:
    return reduce("ReduceMax", self, dim, keepdim) if self.dtype == torch.bool else total(self, dim, keepdim)


@torch_op("aten::sum_to_size", trace_only=True)
def aten_sum_to_size(self: Value, size: Sizes) -> Value:
    extra = self.rank - len(size)
    shrunk = [axis for axis, n in enumerate(size, extra) if known(n == 1) and not known(self.size(axis) == 1)]
    axes = [*range(extra), *shrunk]
    summed = aten.sum.dim_IntList(self, axes, True) if axes or not size else self
    if summed.dtype != self.dtype and shrunk and not extra:
        require(math.prod(map(self.size, axes)) != 1, "sum_to_size has another dtype when it sums nothing")
    return reshape(summed, size)


@torch_op(("aten::mean", "aten::mean.dim"), trace_only=True, promote=COMMON, keeps_half=True)
def aten_mean(self: TInexact, dim: Sequence[int] | None = None, keepdim: bool = False) -> TInexact:
    return average(self, dim, keepdim)


@torch_op(("aten::prod", "aten::prod.dim_int"), trace_only=True, promote=ACCUMULATE)
def aten_prod(self: TAny, dim: int | None = None, keepdim: bool = False) -> TAny:
    return reduce("ReduceMin" if self.dtype == torch.bool else "ReduceProd", self, dim, keepdim)


@torch_op("aten::nansum", trace_only=True)
def aten_nansum(
    self: Value, dim: Sequence[int] | None = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Value:
    if self.dtype in dtypes.FLOATS | dtypes.COMPLEX:
        self = op.Where(op.IsNaN(self), 0, self)
    return aten.sum.dim_IntList(self, dim, keepdim, dtype=dtype)


@torch_op("prims::sum", trace_only=True, promote=COMMON)
def prims_sum(inp: TAny, dims: Sequence[int] | None) -> TAny:
    return aten_sum(inp, dims)


@torch_op("prims::prod", trace_only=True, promote=COMMON)
def prims_prod(inp: TNumber, dims: Sequence[int] | None) -> TNumber:
    return reduce("ReduceProd", inp, dims)


@torch_op("aten::count_nonzero.dim_IntList", trace_only=True)
def aten_count_nonzero_dims(self: Value, dim: Sequence[int]) -> Value:
    return total(cast(cast(self, torch.bool), torch.int64), dim)


@torch_op("aten::count_nonzero", trace_only=True)
def aten_count_nonzero(self: Value, dim: int | None = None) -> Value:
    return aten_count_nonzero_dims(self, [] if dim is None else [dim])


@torch_op("aten::hash_tensor", trace_only=True, when={"mode": 0})
def aten_hash_tensor(self: TOrdered, dim: Sequence[int] = (), keepdim: bool = False) -> Value:
    """The exclusive or of the elements' bits, once widened to 64."""
    wide = cast(self, torch.float64 if self.dtype in dtypes.FLOATS else torch.int64)
    bits, axes = aten.view.dtype(wide, torch.int64), axes_of(self, dim)
    for axis in axes:
        zeros = full([*bits.shape[:axis], 1, *bits.shape[axis + 1 :]], 0, torch.int64)  # in case it is empty
        bits = op.Slice(
            scan(op.BitwiseXor, 0, op.Concat(zeros, bits, axis=axis), axis), [-1], [INT64_MAX], [axis]
        )
    return cast(bits if keepdim else op.Squeeze(bits, axes), torch.uint64)
