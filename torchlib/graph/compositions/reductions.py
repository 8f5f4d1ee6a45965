"""Reductions and scans where ONNX Runtime's kernels round integers, drop NaN or are missing."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from torchlib.graph import dtypes
from torchlib.graph.complex import rule
from torchlib.graph.context import op
from torchlib.graph.control import branch
from torchlib.graph.legalise import composition, native
from torchlib.graph.numerics import holds_nan, is_small
from torchlib.graph.scanning import scan
from torchlib.graph.tensors import cast, full, is_static, known, reshape
from torchlib.graph.value import Value

_THROUGH_DOUBLES = (torch.int32, torch.int64)
"""The kernels add and multiply these as float64, and saturate where PyTorch wraps."""
_SHORTEST_BLOCK = 32


def _by_rows(reduce_rows: Callable[[Value], Value]) -> Callable[..., Value | None]:
    """A Reduce op from a function that reduces each row of a matrix."""

    def reduction(
        x: Value, axes: Value | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value | None:
        if x.dims is None or (axes is not None and axes.const is None):
            return None
        listed = [] if axes is None or axes.const is None else axes.const.reshape(-1).tolist()
        if not listed and noop_with_empty_axes:
            return x
        gone = sorted(axis % x.rank for axis in listed) or list(range(x.rank))
        kept = [axis for axis in range(x.rank) if axis not in gone]
        matrix = [math.prod(x.size(axis) for axis in group) for group in (kept, gone)]
        rows = reshape(op.Transpose(x, perm=kept + gone) if kept else x, matrix)
        shape = [x.size(axis) if axis in kept else 1 for axis in (range(x.rank) if keepdims else kept)]
        return cast(reshape(reduce_rows(rows), shape), x.dtype)

    return reduction


@composition("ReduceSum", distrust=_THROUGH_DOUBLES)
@_by_rows
def _sum(rows: Value) -> Value:
    """Integer MatMul is exact, and several times faster too."""
    return cast(rows, torch.int64) @ full([rows.size(1), 1], 1, torch.int64)


@rule("ReduceProd")
@composition("ReduceProd", distrust=_THROUGH_DOUBLES)
@_by_rows
def _product(rows: Value) -> Value:
    if not known(rows.size(1) > 0):
        rows = op.Concat(rows, full([rows.size(0), 1], 1, rows.dtype), axis=1)
    return _running_product(rows, 1)[:, -1]


@rule("CumProd")
@composition("CumProd")
def _running_product(x: Value, axis: Any, exclusive: int = 0, reverse: int = 0) -> Any:
    if exclusive or reverse:
        return None
    # Regrouped factors may overflow where the running product does not, as after a zero.
    trusts = None if x.dtype in dtypes.INTS else lambda y: ~op.IsNaN(op.ReduceSum(y - y, keepdims=0))
    return scan(operator.mul, 1, x, int(axis) % x.rank, trusts)


def _mend_nan(x: Value, plain: Callable[[], Value], mended: Callable[[], Value]) -> Value:
    """Looking for NaN in the whole tensor is far cheaper than tracking it along each row."""
    if is_small(x):
        return mended()
    return branch(holds_nan(x), mended, plain)


def _widened(x: Value) -> Value:
    return cast(x, torch.float32) if x.dtype.itemsize < 4 else x


def _extreme(op_type: str, x: Value, axes: Value | None = None, **options: int) -> Value | None:
    if x.dtype == torch.bool:  # that kernel is slow, and fails on empty input
        return cast(native(op_type, cast(x, torch.uint8), axes, **options), torch.bool)
    if x.dtype not in dtypes.FLOATS:
        return None
    wide = _widened(x)

    def plain() -> Value:
        return native(op_type, wide, axes, **options)

    def mended() -> Value:
        bound = op.ReduceL1(wide, axes, **options)  # which no element exceeds, and which keeps NaN
        return op.Min(plain(), bound) if op_type == "ReduceMax" else op.Max(plain(), -bound)

    return cast(_mend_nan(wide, plain, mended), x.dtype)


def _position(op_type: str, x: Value, axis: int = 0, **options: int) -> Value | None:
    if x.dtype not in dtypes.FLOATS:
        return None
    x = _widened(x)

    def mended() -> Value:
        is_nan = op.IsNaN(x)
        has_nan = op.ReduceMax(is_nan, [axis], keepdims=options.get("keepdims", 1))
        return op.Where(
            has_nan, op.ArgMax(is_nan, axis=axis, **options), native(op_type, x, axis=axis, **options)
        )

    return _mend_nan(x, lambda: _position_by_blocks(op_type, x, axis, **options), mended)


def _position_by_blocks(op_type: str, x: Value, axis: int, keepdims: int = 1, **options: int) -> Value:
    """ReduceMax is vectorised and ArgMax is not, so find the best block and search only that."""
    *outer, length = x.shape
    widths = range(math.isqrt(length), _SHORTEST_BLOCK - 1, -1) if is_static(length) else ()
    width = next((width for width in widths if length % width == 0), None)
    if width is None or axis % x.rank != len(outer):
        return native(op_type, x, axis=axis, keepdims=keepdims, **options)
    blocks = reshape(x, [*outer, length // width, width])
    peaks = native(op_type.replace("Arg", "Reduce"), blocks, [x.rank])
    best = native(op_type, peaks, axis=axis % x.rank, **options)
    block = op.GatherElements(blocks, op.Expand(best, [*outer, 1, width]), axis=-2)
    position = best * width + native(op_type, block, axis=x.rank, **options)
    return reshape(position, [*outer, 1] if keepdims else outer)


for _end in ("Max", "Min"):
    composition(f"Reduce{_end}", distrust=dtypes.FLOATS | dtypes.BOOL)(
        functools.partial(_extreme, f"Reduce{_end}")
    )
    composition(f"Arg{_end}", distrust=dtypes.FLOATS)(functools.partial(_position, f"Arg{_end}"))
