"""Sizes that are known without running anything, and rearrangements that undo each other."""

from typing import Any

import numpy as np
import torch

from torchlib.graph.context import builder, op
from torchlib.graph.rewrites.registry import rewrite
from torchlib.graph.shapes import broadcast_dims, onnx_slice, reshaped_dims
from torchlib.graph.signatures import pack
from torchlib.graph.tensors import const, is_static
from torchlib.graph.value import INT64_MAX, Value, entries, same_dims, same_size


def _from_sizes(sizes: Any) -> Value:
    return const(sizes, torch.int64) if is_static(*sizes) else pack(sizes)


@rewrite("Shape")
def _shape(x: Value, start: int = 0, end: int | None = None) -> Value | None:
    return None if x.dims is None else _from_sizes(x.shape[start:end])


@rewrite("Size")
def _size(x: Value) -> Value | None:
    return None if x.dims is None else op.Identity(x.numel)


@rewrite("Gather")
def _gather(x: Value, index: Value, axis: int = 0) -> Value | None:
    if x.elements is None or index.const is None or index.rank > 1:
        return None
    if not np.all((-len(x.elements) <= index.const) & (index.const < len(x.elements))):
        return None
    picked = [x.elements[at] for at in index.const.reshape(-1)]
    return _from_sizes(picked) if index.rank else op.Identity(picked[0])


@rewrite("Slice")
def _slice(x: Value, starts: Value, ends: Value, axes: Any = None, steps: Any = None) -> Value | None:
    if x.dims is None or not same_dims(starts.dims, (1,)):
        return None
    (start,), (end,) = entries(starts) or (None,), entries(ends) or (None,)
    (axis,), (step,) = (
        ((0,) if axes is None else entries(axes) or (None,)),
        (1,) if steps is None else entries(steps) or (None,),
    )
    if not isinstance(axis, int):
        return None
    size = x.dims[axis]
    if same_size(start, 0) and same_size(step, 1) and (same_size(end, INT64_MAX) or same_size(end, size)):
        return x
    if all(isinstance(number, int) for number in (start, end, step, size)) and step:
        taken = onnx_slice(start, end, step, size)  # type: ignore[arg-type]
        if taken == range(size):  # type: ignore[arg-type]
            return x
        if x.elements is not None:
            return _from_sizes([x.elements[at] for at in taken])
    return None


@rewrite("Squeeze")
def _squeeze(x: Value, axes: Value | None = None) -> Value | None:
    if axes is not None and entries(axes) == ():
        return x
    if x.elements is not None and len(x.elements) == 1:
        return op.Identity(x.elements[0])
    earlier = x.made_by("Unsqueeze")
    return earlier.inputs[0] if earlier and earlier.inputs[1] is axes else None


@rewrite("Unsqueeze")
def _unsqueeze(x: Value, axes: Value) -> Value | None:
    if entries(axes) == ():
        return x
    inner = x.made_by("Unsqueeze")
    if inner and x.dims is not None and axes.const is not None and inner.inputs[1].const is not None:
        rank = x.rank + axes.const.size
        added = [axis % rank for axis in axes.const.tolist()]
        kept = [axis for axis in range(rank) if axis not in added]
        return op.Unsqueeze(inner.inputs[0], sorted(added + [kept[axis] for axis in inner.inputs[1].const]))
    earlier = x.made_by("Squeeze")
    return earlier.inputs[0] if earlier and earlier.inputs[-1] is axes else None


@rewrite("Reshape")
def _reshape(x: Value, shape: Value, allowzero: int = 0) -> Value | None:
    dims, sizes = reshaped_dims(x, shape, allowzero), entries(shape)
    if dims is None or sizes is None:
        return None
    if same_dims(dims, x.dims):
        return x
    if x.dims == () and same_dims(dims, (1,)):
        return op.Unsqueeze(x, [0])
    if not allowzero:
        return None
    while (
        (earlier := x.made_by("Reshape"))
        and entries(earlier.inputs[1]) is not None
        and earlier.inputs[0].dims is not None
    ):
        x = earlier.inputs[0]
    if same_dims(dims, x.dims):
        return x
    fixed = _constant_shape(x, dims)
    if fixed is None and (ones := _extra_ones(dims, x.dims)):
        return op.Unsqueeze(x, ones)
    if fixed is None and (ones := _extra_ones(x.dims, dims)):
        return op.Squeeze(x, ones)
    if fixed is None:
        return builder().add("Reshape", [x, shape], {"allowzero": 1})
    result = builder().add("Reshape", [x, const(fixed, torch.int64)], {})
    if result.scope is builder().scope and result.const is None:
        result.dims = builder().resolve(result, dims)
    return result


def _extra_ones(longer: Any, shorter: Any) -> list[int] | None:
    """The axes of size 1 in `longer`, if those are all that it has beyond `shorter`."""
    ones = [at for at, size in enumerate(longer) if same_size(size, 1)]
    return ones if same_dims([size for size in longer if not same_size(size, 1)], shorter) else None


def _constant_shape(x: Any, dims: Any) -> list[int] | None:
    """`dims` spelled with Reshape's 0 (copy this size) or -1 (the rest). Both would fail on empty input."""
    if any(same_size(size, 0) for size in dims):
        return None
    if sum(not isinstance(size, int) for size in dims) <= 1:
        return [size if isinstance(size, int) else -1 for size in dims]
    if all(
        isinstance(size, int) or (at < x.rank and same_size(size, x.dims[at])) for at, size in enumerate(dims)
    ):
        return [size if isinstance(size, int) else 0 for size in dims]
    return None


@rewrite("Expand")
def _expand(x: Value, shape: Value) -> Value | None:
    return x if same_dims(broadcast_dims(x.dims, entries(shape)), x.dims) else None


@rewrite("Transpose")
def _transpose(x: Value, perm: tuple[int, ...] | None = None) -> Value | None:
    if perm is None:
        return None
    if perm == tuple(range(len(perm))):
        return x
    earlier = x.made_by("Transpose")
    if earlier and "perm" in earlier.attributes:
        return op.Transpose(earlier.inputs[0], perm=[earlier.attributes["perm"][axis] for axis in perm])
    return None


@rewrite("Concat")
def _concat(*parts: Value, axis: int) -> Value | None:
    filled = [part for part in parts if not (part.dims and same_size(part.dims[axis], 0))] or parts[:1]
    if len(filled) == 1:
        return filled[0]
    return op.Concat(*filled, axis=axis) if len(filled) < len(parts) else None


def track_elements(result: Value) -> None:
    """Remember the entries of a list of sizes, so that later shape arithmetic folds."""
    if result.dtype != torch.int64 or result.dims is None or len(result.dims) != 1:
        return
    if (node := result.made_by("Unsqueeze")) is not None:
        result.elements = (node.inputs[0],)
    elif (node := result.made_by("Concat")) and all(x.elements or x.const is not None for x in node.inputs):
        result.elements = tuple(size for part in node.inputs for size in entries(part) or ())
