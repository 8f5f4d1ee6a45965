"""Newer ops and options in the terms of older opsets. A rule returns None where there is no way."""

from typing import Any

import torch

from torchlib.graph import dtypes
from torchlib.graph.context import builder, op
from torchlib.graph.legalise import downgrade
from torchlib.graph.shapes import reshaped_dims
from torchlib.graph.tensors import cast, const, full, iota
from torchlib.graph.value import Value, entries, same_size


@downgrade("Reshape")
def _reshape(x: Value, shape: Value, allowzero: int) -> Value:
    """Before opset 14 a 0 copies the input's size, so a real 0 has to be spelled as -1."""
    sizes, dims = entries(shape), reshaped_dims(x, shape, allowzero)
    if sizes is not None and x.dims is not None:
        if any(same_size(size, 0) for size in sizes):
            return full(sizes, 0, x.dtype)
        if all(
            isinstance(n, int) or (at < x.rank and same_size(n, x.dims[at])) for at, n in enumerate(sizes)
        ):
            return builder().add("Reshape", [x, shape], {})
    is_zero = shape == 0
    is_first = op.CumSum(cast(is_zero, torch.int64), 0) == 1
    result = op.Expand(
        op.Reshape(x, op.Where(is_zero, op.Where(is_first, const(-1), 1), shape)), op.Abs(shape)
    )
    result.dims = builder().resolve(result, dims) if dims and result.const is None else result.dims
    return result


@downgrade("Trilu")
def _triangle(x: Value, k: Value | None = None, upper: int = 1) -> Value:
    offset, diagonal = iota(x.size(-1)) - iota(x.size(-2))[:, None], 0 if k is None else k
    return op.Where(offset >= diagonal if upper else offset <= diagonal, x, 0)


@downgrade("Split")
def _split(x: Value, num_outputs: int, axis: int = 0) -> tuple[Value, ...]:
    step = (x.size(axis) + num_outputs - 1) // num_outputs
    return op.Split(x, [step] * (num_outputs - 1) + [x.size(axis) - step * (num_outputs - 1)], axis=axis)


def _for_all_axes(given: Value, axes: Any, others: Value) -> Value:
    """`others`, with the entries of `given` in the places that `axes` names."""
    places, count = [axis % others.size(0) for axis in axes], others.size(0)
    order = [count + places.index(at) if at in places else at for at in range(count)]
    return op.Gather(op.Concat(others, given, axis=0), order)


@downgrade("Pad")
def _pad(
    x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None, mode: str = "constant"
) -> Any:
    if axes is not None and axes.const is None:
        return None
    named = [axis % x.rank for axis in (range(x.rank) if axes is None else entries(axes) or ())]
    if mode != "wrap":
        return op.Pad(
            x,
            _for_all_axes(pads, named + [x.rank + a for a in named], const([0] * 2 * x.rank)),
            fill,
            mode=mode,
        )
    for at, axis in enumerate(named):
        before, after = pads[at], pads[len(named) + at]
        if before.const is None or after.const is None or before or after:
            x = op.Gather(x, op.Range(-before, after + x.size(axis), 1) % x.size(axis), axis=axis)
    return x


@downgrade("Resize")
def resize_all_axes(
    x: Value, roi: Any = None, scales: Any = None, sizes: Any = None, axes: Any = None, **options: Any
) -> Any:
    if axes is None or roi is not None:
        return None
    if sizes is not None:
        return op.Resize(x, None, None, _for_all_axes(sizes, axes, op.Shape(x)), **options)
    return op.Resize(x, None, _for_all_axes(scales, axes, const([1] * x.rank, torch.float32)), **options)


@downgrade("BitwiseNot")
def _bitwise_not(x: Value) -> Value:
    return const(-1, x.dtype) - x


def _bits(x: Value) -> tuple[Value, Value]:
    """Two's complement along a new last axis, and each bit's weight."""
    weights = const([2**k for k in range(63)][: 8 * x.dtype.itemsize - 1])
    wide = cast(x, torch.int64)[..., None]
    low = (wide - wide % weights) / weights % 2 == 1
    top = -(2 ** weights.size(0))
    sign = wide < 0 if x.dtype in dtypes.SIGNED else wide >= -top
    return op.Concat(low, sign, axis=-1), op.Concat(weights, [top], axis=0)


def _bitwise(op_type: str) -> None:
    @downgrade(f"Bitwise{op_type}")
    def by_bits(a: Value, b: Value) -> Value | None:
        if a.dtype == torch.uint64:
            return None
        (left, weights), (right, _) = _bits(a), _bits(b)
        chosen = cast(builder().emit(op_type, (left, right), {}), torch.int64)
        return cast(op.CumSum(chosen * weights, -1)[..., -1], a.dtype)


for _op_type in ("And", "Or", "Xor"):
    _bitwise(_op_type)
