"""Kernels that add float32 terms one by one, where PyTorch adds in a tree.

A mean of ten million terms can be 1% off. So a sum that may be long is taken in two stages.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from torchlib.graph import dtypes
from torchlib.graph.compositions import normalization
from torchlib.graph.context import op
from torchlib.graph.provenance import convolved_axes, is_cast_from_bool
from torchlib.graph.tensors import (
    at_least,
    cast,
    const,
    is_static,
    known,
    largest_divisor,
    native,
    reshape,
    strict,
)
from torchlib.graph.value import Value, entries
from torchlib.targets.onnxruntime.workaround import Kind, workaround

F = torch.nn.functional

_NARROW = dtypes.HALVES | {torch.float32}
_LONGEST_RUN = 2**16
"""Up to this length, adding one by one keeps about six digits."""
_LONGEST_RUNNING = 4096
"""The same for a running sum, each step of which is a result."""
_LANES = 8
"""How many totals InstanceNormalization keeps side by side."""
_BLOCK = 2048


def _long_rows() -> torch.Tensor:
    return torch.rand(1, 2, 2**22) / 100 + 0.3


def _in_blocks(x: Value, first: int, last: int) -> Value:
    """Axes `first` to `last` as two, [blocks, width], filled up with zeros. A short run is one block."""
    before, after = x.shape[:first], x.shape[last + 1 :]
    run = math.prod(x.shape[first : last + 1])
    if is_static(run) and (width := largest_divisor(run, _BLOCK)) * 16 >= min(run, _BLOCK):
        return reshape(x, [*before, run // width, width, *after])
    rows = reshape(x, [*before, run, *after])
    length = op.Shape(rows, start=first, end=first + 1)
    width = op.Clip(length, 1, _BLOCK)
    padded = op.Pad(rows, length * const([0, -1]) % width, None, [first])
    blocks = op.Shape(padded, start=first, end=first + 1) / width
    return reshape(padded, [*before, op.Squeeze(blocks, [0]), op.Squeeze(width, [0]), *after])


def _is_picture(x: Value, axes: Sequence[int]) -> bool:
    """Whether the dynamic ones of `axes` are sides of a feature map, none of which is long alone."""
    sizes = [x.size(axis) for axis in axes]
    fixed = math.prod(filter(is_static, sizes))
    return 1 < sum(not is_static(size) for size in sizes) <= convolved_axes(x) and fixed <= _BLOCK


def _last_axis_first(op_type: str, x: Value, axes: Sequence[int], keepdims: int) -> Value:
    """The stages differ in `keepdims`, or OpenVINO would merge them again."""
    result = native(op_type, native(op_type, x, axes[-1:]), axes, keepdims=0)
    return op.Unsqueeze(result, axes) if keepdims else result


def _staged_sum(x: Value, axes: Sequence[int], keepdims: int) -> Value:
    """First within blocks of the last adjacent axes. Any earlier axes are a sum of their own."""
    first = next(axis for at, axis in enumerate(axes) if axes[-1] - axis == len(axes) - 1 - at)
    if known(math.prod(x.shape[first : axes[-1] + 1]) <= _BLOCK):
        total = native("ReduceSum", x, list(range(first, axes[-1] + 1)), keepdims=0)
    else:
        total = _last_axis_first("ReduceSum", _in_blocks(x, first, axes[-1]), [first, first + 1], 0)
    if earlier := [axis for axis in axes if axis < first]:
        total = strict("ReduceSum", total, earlier, keepdims=0)
    return op.Unsqueeze(total, axes) if keepdims else total


@workaround(
    Kind.WRONG,
    *("ReduceSum", "ReduceMean"),
    only_strict=True,
    takes_op_type=True,
    dtypes=dtypes.FLOATS,
    reproducer=lambda: (lambda x: x.mean(0), torch.full([2**22, 2], 0.3)),
)
def _in_two_stages(op_type: str, x: Value, axes: Value, keepdims: int = 1) -> Value | None:
    """It loses digits beyond 65,536 terms, and takes the mean of nothing for 0."""
    listed = sorted(axis % x.rank for axis in entries(axes) or ())
    count = math.prod(map(x.size, listed))
    is_short = x.dtype not in _NARROW or known(count <= _LONGEST_RUN)
    if is_short and (op_type == "ReduceSum" or known(count > 0)):
        return None
    wide = at_least(x, torch.float32)  # half precision cannot hold a large sum or count
    if is_short:
        total = native("ReduceSum", wide, axes, keepdims=keepdims)
    elif _is_picture(x, listed):
        return cast(_last_axis_first(op_type, wide, listed, keepdims), x.dtype)
    elif is_cast_from_bool(x) and x.dtype == torch.float32:
        total = cast(op.ReduceSum(cast(x, torch.int64), axes, keepdims=keepdims), x.dtype)
    else:
        total = _staged_sum(wide, listed, keepdims)
    return cast(total / cast(count, wide.dtype) if op_type == "ReduceMean" else total, x.dtype)


@workaround(
    Kind.WRONG,
    "CumSum",
    only_strict=True,
    dtypes=_NARROW,
    reproducer=lambda: (lambda x: x.cumsum(2), _long_rows()),
)
def _running_within_blocks(x: Value, axis: Value) -> Value | None:
    """It loses digits beyond 4,096 terms. Each block starts from the total of those before it."""
    at = int(axis)
    if known(x.size(at) <= _LONGEST_RUNNING):
        return None
    if is_cast_from_bool(x):
        return cast(op.CumSum(cast(x, torch.int32), at), x.dtype)
    blocks = _in_blocks(at_least(x, torch.float32), at, at)
    starts = native("CumSum", native("ReduceSum", blocks, [at + 1]), at, exclusive=1)
    sums = native("CumSum", blocks, at + 1) + starts
    joined = reshape(sums, [*x.shape[:at], blocks.size(at) * blocks.size(at + 1), *x.shape[at + 1 :]])
    return cast(op.Slice(joined, [0], [x.size(at)], [at]), x.dtype)


def _is_ordinary_row(count: Any, longest: int = _LONGEST_RUN) -> bool:
    return known(count > 0) and known(count <= longest)


@workaround(
    Kind.WRONG,
    "LayerNormalization",
    dtypes=dtypes.FLOATS,
    reproducer=lambda: (lambda x: F.layer_norm(x.relu(), x.shape[1:]), torch.randn(1, 2**23)),
)
def _layer_norm_by_moments(x: Value, *affine: Value, axis: int = -1, **options: Any) -> Any:
    """It loses digits on long rows, fails on empty ones, and computes float64 in float32."""
    if x.dims is None or (x.dtype in _NARROW and _is_ordinary_row(math.prod(x.shape[axis:]))):
        return None
    return normalization.layer_normalization(x, *affine, axis=axis, **options)


@workaround(
    Kind.WRONG,
    "RMSNormalization",
    dtypes=dtypes.FLOATS,
    releases=("1.23", "1.32"),
    opset=23,
    reproducer=lambda: (lambda x: F.rms_norm(x, x.shape[1:]), _long_rows()),
)
def _rms_norm_by_moments(x: Value, scale: Value, axis: int = -1, **options: Any) -> Value | None:
    """It loses digits on long rows, fails on empty ones, and computes float64 in float32."""
    if x.dims is None or (x.dtype in _NARROW and _is_ordinary_row(math.prod(x.shape[axis:]))):
        return None
    return normalization.rms_normalization(x, scale, axis=axis, **options)


@workaround(
    Kind.WRONG,
    "InstanceNormalization",
    dtypes=dtypes.FLOATS,
    reproducer=lambda: (F.instance_norm, _long_rows()),
)
def _instance_norm_by_moments(x: Value, scale: Value, bias: Value, epsilon: float = 1e-5) -> Value | None:
    """It loses digits on long rows, and fails on empty ones.

    Nearly all of the loss is in the mean. So a feature map of dynamic size is centred and then keeps the
    kernel, unless its rows are long in the example already.
    """
    count = math.prod(x.shape[2:])
    if _is_ordinary_row(count, _LONGEST_RUN * _LANES):
        return None
    in_example = math.prod(size or 1 for size in (x.hints or ())[2:])
    if convolved_axes(x) and in_example <= _LONGEST_RUN * _LANES:
        centred = x - native("ReduceMean", x, list(range(2, x.rank)))
        return native("InstanceNormalization", centred, scale, bias, epsilon=epsilon)
    return normalization.instance_normalization(x, scale, bias, epsilon)
