"""Largest and smallest values, their positions, and `any` and `all`. NaN beats every number."""

from collections.abc import Sequence

import torch

from torchlib.authoring import TOrdered, Value, builder, cast, reshape, torch_op
from torchlib.ops.reductions.axes import Dim, at_least_1d, flatten, reduce


@torch_op(("aten::amax", "aten::max"), trace_only=True)
def aten_amax(self: TOrdered, dim: Sequence[int] = (), keepdim: bool = False) -> TOrdered:
    return reduce("ReduceMax", self, dim, keepdim)


@torch_op(("aten::amin", "aten::min"), trace_only=True)
def aten_amin(self: TOrdered, dim: Sequence[int] = (), keepdim: bool = False) -> TOrdered:
    return reduce("ReduceMin", self, dim, keepdim)


@torch_op("prims::amax", trace_only=True)
def prims_amax(inp: TOrdered, dims: Sequence[int] | None) -> TOrdered:
    return reduce("ReduceMax", inp, dims)


@torch_op("prims::amin", trace_only=True)
def prims_amin(inp: TOrdered, dims: Sequence[int] | None) -> TOrdered:
    return reduce("ReduceMin", inp, dims)


@torch_op("aten::aminmax", trace_only=True)
def aten_aminmax(self: TOrdered, dim: int | None = None, keepdim: bool = False) -> tuple[TOrdered, TOrdered]:
    return reduce("ReduceMin", self, dim, keepdim), reduce("ReduceMax", self, dim, keepdim)


def _position(op_type: str, x: Value, dim: int | None, keepdim: bool) -> Value:
    if dim is None:
        return reshape(_position(op_type, flatten(x), 0, False), [1] * x.rank if keepdim else [])
    rows, axis = at_least_1d(x, dim)
    return builder().emit(op_type, (rows,), {"axis": axis, "keepdims": keepdim and x.rank > 0})


@torch_op("aten::argmax", trace_only=True)
def aten_argmax(self: TOrdered, dim: int | None = None, keepdim: bool = False) -> Value:
    return _position("ArgMax", self, dim, keepdim)


@torch_op("aten::argmin", trace_only=True)
def aten_argmin(self: TOrdered, dim: int | None = None, keepdim: bool = False) -> Value:
    return _position("ArgMin", self, dim, keepdim)


@torch_op("aten::max.dim", trace_only=True)
def aten_max_dim(self: TOrdered, dim: int, keepdim: bool = False) -> tuple[TOrdered, Value]:
    return aten_amax(self, [dim], keepdim), aten_argmax(self, dim, keepdim)


@torch_op("aten::min.dim", trace_only=True)
def aten_min_dim(self: TOrdered, dim: int, keepdim: bool = False) -> tuple[TOrdered, Value]:
    return aten_amin(self, [dim], keepdim), aten_argmin(self, dim, keepdim)


def _truth(is_any: bool, x: Value, dim: Dim, keepdim: bool) -> Value:
    """Unlike other reductions, these take an empty `dim` for no axes, and uint8 stays uint8."""
    flags = cast(x, torch.bool)
    if dim != []:  # unlike a maximum, a count is defined for nothing, and runs everywhere
        count = reduce("ReduceSum", cast(flags if is_any else ~flags, torch.float32), dim, keepdim)
        flags = count > 0 if is_any else count < 1
    return cast(flags, torch.uint8) if x.dtype == torch.uint8 else flags


@torch_op(("aten::any", "aten::any.dims", "aten::_is_any_true"), trace_only=True)
def aten_any(self: Value, dim: Sequence[int] | None = None, keepdim: bool = False) -> Value:
    return _truth(True, self, dim, keepdim)


@torch_op(("aten::all", "aten::all.dims", "aten::_is_all_true"), trace_only=True)
def aten_all(self: Value, dim: Sequence[int] | None = None, keepdim: bool = False) -> Value:
    return _truth(False, self, dim, keepdim)


@torch_op("aten::any.dim", trace_only=True)
def aten_any_dim(self: Value, dim: int, keepdim: bool = False) -> Value:
    return aten_any(self, [dim], keepdim)


@torch_op("aten::all.dim", trace_only=True)
def aten_all_dim(self: Value, dim: int, keepdim: bool = False) -> Value:
    return aten_all(self, [dim], keepdim)
