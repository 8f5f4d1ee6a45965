"""Sums, means, products and counts."""

from collections.abc import Sequence

import torch

from torchlib.authoring import (
    ACCUMULATE,
    COMMON,
    TAny,
    TInexact,
    TNumber,
    Value,
    aten,
    cast,
    dtypes,
    op,
    torch_op,
)
from torchlib.ops.reductions.axes import average, reduce, total


@torch_op(("aten::sum", "aten::sum.dim_IntList"), trace_only=True, promote=ACCUMULATE, keeps_half=True)
def aten_sum(self: TAny, dim: Sequence[int] | None = None, keepdim: bool = False) -> TAny:
    return reduce("ReduceMax", self, dim, keepdim) if self.dtype == torch.bool else total(self, dim, keepdim)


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
