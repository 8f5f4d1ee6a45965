"""Reductions."""

from collections.abc import Sequence

from torchlib.authoring import ACCUMULATE, COMMON, TInexact, TNumber, op, torch_op


@torch_op("aten::mean.dim", trace_only=True, promote=COMMON, keeps_half=True)
def aten_mean(self: TInexact, dim: Sequence[int] | None = None, keepdim: bool = False) -> TInexact:
    return op.ReduceMean(self, dim or None, keepdims=keepdim) if self.rank else self


@torch_op("aten::cumsum", trace_only=True, promote=ACCUMULATE)
def aten_cumsum(self: TNumber, dim: int) -> TNumber:
    return op.CumSum(self, dim) if self.rank else self
