"""Writing to positions along one axis, and reducing into them."""

import math
from typing import Any

import torch

from torchlib.authoring import (
    COMMON,
    Int64,
    Scalar,
    TAny,
    TFloat,
    Value,
    aten,
    cast,
    const,
    full,
    known,
    op,
    reshape,
    torch_op,
    wrap_dim,
)
from torchlib.ops.indexing.targets import Targets
from torchlib.ops.shape.views import at_least_1d, flat

_REDUCTIONS: dict[Any, str] = {
    None: "none",
    **dict.fromkeys(("add", "sum", "mean"), "add"),
    **dict.fromkeys(("multiply", "prod"), "mul"),
    "amax": "max",
    "amin": "min",
}


def _neutral(reduction: str, dtype: torch.dtype) -> Value:
    if reduction in ("add", "mul"):
        return const(int(reduction == "mul"), dtype)
    bounds: tuple[Any, Any] = (-math.inf, math.inf)
    if not dtype.is_floating_point:
        bounds = (False, True) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return const(bounds[reduction == "min"], dtype)


def _reduce(x: Value, targets: Targets, updates: Value, reduce: str | None, include_self: bool) -> Value:
    reduction = _REDUCTIONS[reduce]
    if not include_self:
        neutral, filled = _neutral(reduction, x.dtype), x.made_by("Expand")
        if not (filled and filled.inputs[0] is neutral):
            x = targets.write(x, neutral)
    result = targets.write(x, updates, reduction)
    if reduce != "mean":
        return result
    slots = [1 if axis in targets.shared else size for axis, size in enumerate(x.shape)]
    counts = targets.write(full(slots, int(include_self), torch.int64), const(1), "add")
    divisor = cast(op.Max(counts, 1), x.dtype)
    return (
        result / divisor
        if x.dtype.is_floating_point or x.dtype.is_complex
        else aten.floor_divide(result, divisor)
    )


@torch_op("aten::scatter_reduce.two", trace_only=True, promote=COMMON, keeps_half=True)
def aten_scatter_reduce(
    self: TAny, dim: int, index: Int64, src: TAny, reduce: str | None, include_self: bool = True
) -> TAny:
    """Of `src`, only the part that `index` covers is used."""
    if any(known(size == 0) for size in index.shape):  # it may then have any rank
        return self
    x, index = at_least_1d(self), at_least_1d(index)
    for axis, size in enumerate(index.shape[: src.rank]):
        src = op.Slice(src, [0], [size], [axis])
    targets = Targets.elements(x, wrap_dim(dim, x.rank), index)
    return reshape(_reduce(x, targets, src, reduce, include_self), self.shape)


@torch_op(("aten::scatter.src", "aten::scatter.reduce"), trace_only=True)
def aten_scatter(self: TAny, dim: int, index: Int64, src: TAny, reduce: str | None = None) -> TAny:
    return aten_scatter_reduce(self, dim, index, src, reduce)


@torch_op(("aten::scatter.value", "aten::scatter.value_reduce"), trace_only=True)
def aten_scatter_value(self: TAny, dim: int, index: Int64, value: Scalar, reduce: str | None = None) -> TAny:
    return aten_scatter_reduce(self, dim, index, cast(value, self.dtype), reduce)


@torch_op("aten::scatter_add", trace_only=True)
def aten_scatter_add(self: TAny, dim: int, index: Int64, src: TAny) -> TAny:
    return aten_scatter_reduce(self, dim, index, src, "sum")


@torch_op("aten::index_reduce", trace_only=True, promote=COMMON, keeps_half=True)
def aten_index_reduce(
    self: TAny, dim: int, index: Int64, source: TAny, reduce: str | None, include_self: bool = True
) -> TAny:
    x = at_least_1d(self)
    targets = Targets.slices(x, wrap_dim(dim, x.rank), index)
    return reshape(_reduce(x, targets, source, reduce, include_self), self.shape)


@torch_op("aten::index_add", trace_only=True, promote=COMMON, keeps_half=True)
def aten_index_add(self: TAny, dim: int, index: Int64, source: TAny, alpha: Scalar = 1) -> TAny:
    scale = cast(alpha, self.dtype)
    scaled = source if known(alpha == 1) else source & scale if self.dtype == torch.bool else source * scale
    return aten_index_reduce(self, dim, index, scaled, "sum")


@torch_op("aten::index_copy", trace_only=True)
def aten_index_copy(self: TAny, dim: int, index: Int64, source: TAny) -> TAny:
    return aten_index_reduce(self, dim, index, source, None)


@torch_op("aten::index_fill.int_Scalar", trace_only=True)
def aten_index_fill(self: TAny, dim: int, index: Int64, value: Scalar) -> TAny:
    return aten_index_reduce(self, dim, index, cast(value, self.dtype), None)


@torch_op("aten::index_fill.int_Tensor", trace_only=True)
def aten_index_fill_tensor(self: TAny, dim: int, index: Int64, value: Value) -> TAny:
    return aten_index_fill(self, dim, index, value)


@torch_op("aten::put", trace_only=True)
def aten_put(self: TAny, index: Int64, source: TAny, accumulate: bool = False) -> TAny:
    written = aten_index_reduce(flat(self), 0, index, flat(source), "sum" if accumulate else None)
    return reshape(written, self.shape)


@torch_op("aten::embedding_renorm", trace_only=True, promote=COMMON)
def aten_embedding_renorm(self: TFloat, indices: Int64, max_norm: float, norm_type: float) -> TFloat:
    rows = op.Gather(self, flat(indices))
    norms = aten.linalg_vector_norm(rows, norm_type, [1], True)
    return aten_index_copy(self, 0, indices, rows * op.Where(norms > max_norm, max_norm / (norms + 1e-7), 1))
