"""Evenly spaced values."""

import torch

from torchlib.authoring import (
    Int64,
    Scalar,
    Size,
    TAny,
    TAny2,
    Value,
    as_size,
    aten,
    cast,
    const,
    dtypes,
    iota,
    op,
    stored_iota,
    torch_op,
)

_OVERLOADS = ("", ".Tensor_Tensor", ".Tensor_Scalar", ".Scalar_Tensor")
_LINSPACE = tuple(f"aten::linspace{overload}" for overload in _OVERLOADS)


def _walk(start: Value, end: Value, steps: Value) -> tuple[Value, Value, Value]:
    """Each element as origin + step * distance. The second half counts back, which makes `end` exact."""
    index = iota(steps)
    step = (end - start) / cast(op.Max(steps - 1, 1), start.dtype.to_real())
    from_start = index < op.Max(steps / 2, 1)
    distance = op.Where(from_start, index, index - (steps - 1))
    return op.Where(from_start, start, end), step, cast(distance, start.dtype.to_real())


def _from_both_ends(start: Value, end: Value, steps: Value) -> Value:
    origin, step, distance = _walk(start, end, steps)
    return origin + step * distance


def _rounded_once(start: Value, end: Value, steps: Value) -> Value:
    """In float64, as PyTorch's fused multiply-add gives it: both halves of the step multiply exactly."""
    origin, step, distance = _walk(start, end, steps)
    spread = step * (2**27 + 1)
    high = spread - (spread - step)
    return origin + high * distance + (step - high) * distance


def _default_float(start: Value, end: Value) -> Value:
    dtype = torch.get_default_dtype()
    return cast(start, dtype.to_complex() if start.dtype.is_complex or end.dtype.is_complex else dtype)


@torch_op(_LINSPACE)
def aten_linspace(start: TAny, end: TAny2, steps: Int64) -> Value:
    first = _default_float(start, end)
    return _from_both_ends(first, op.CastLike(end, first), steps)


@torch_op(_LINSPACE, when={"dtype": tuple(dtypes.FLOATS | dtypes.COMPLEX)})
def aten_linspace_inexact(start: TAny, end: TAny2, steps: Int64, dtype: torch.dtype) -> Value:
    return _from_both_ends(op.Cast(start, to=dtype), op.Cast(end, to=dtype), steps)


@torch_op(_LINSPACE, when={"dtype": tuple(dtypes.INTS | dtypes.BOOL)})
def aten_linspace_integer(start: TAny, end: TAny2, steps: Int64, dtype: torch.dtype) -> Value:
    """The ends are truncated first, and the positions between them afterwards."""
    first = op.Cast(op.Cast(start, to=dtype), to=torch.float64)
    last = op.Cast(op.Cast(end, to=dtype), to=torch.float64)
    return op.Cast(_rounded_once(first, last, steps), to=dtype)


@torch_op([f"aten::logspace{overload}" for overload in _OVERLOADS], trace_only=True)
def aten_logspace(
    start: TAny, end: TAny2, steps: int, base: float = 10.0, dtype: torch.dtype | None = None
) -> Value:
    """The ends are rounded to `dtype`, and the rest is done in double precision."""
    dtype = dtype or _default_float(start, end).dtype
    wide = torch.complex128 if dtype.is_complex else torch.float64
    first, last = (cast(x if steps == 1 else cast(x, dtype), wide) for x in (start, end))
    exponents = (_from_both_ends if dtype.is_complex else _rounded_once)(first, last, const(steps))
    return cast(aten.pow.Scalar(base, exponents) if dtype.is_complex else base**exponents, dtype)


def _is_whole(number: Value) -> bool:
    """Such as the 0.0 of `arange(0.0, n)`, which needs no float64."""
    if not number.dtype.is_floating_point:
        return True
    return number.const is not None and float(number.const).is_integer() and abs(float(number.const)) < 2**53


@torch_op(("aten::arange", "aten::arange.start", "aten::arange.start_step"), trace_only=True)
def aten_arange(end: Scalar, start: Scalar = 0, step: Scalar = 1, dtype: torch.dtype | None = None) -> Value:
    bounds = [op.Identity(number) for number in (start, end, step)]
    own = torch.get_default_dtype() if any(x.dtype.is_floating_point for x in bounds) else torch.int64
    truncates = dtype == torch.int64 and torch.__version__ < "2.14"  # later releases count the floats
    if truncates or all(map(_is_whole, bounds)):
        return cast(op.Range(*(cast(number, torch.int64) for number in bounds)), dtype or own)
    first, last, stride = (cast(number, torch.float64) for number in bounds)
    return _count_out(op.Ceil((last - first) / stride), first, stride, dtype or own)


@torch_op("aten::range.step", trace_only=True)
def aten_range(start: Scalar, end: Scalar, step: Scalar = 1, dtype: torch.dtype | None = None) -> Value:
    """Unlike `arange`, it includes `end`."""
    wide = torch.int64 if dtype in dtypes.INTS else torch.float64
    first, last, stride = (cast(number, wide) for number in (start, end, step))
    return _count_out((last - first) / stride + 1, first, stride, dtype or torch.get_default_dtype())


@torch_op("prims::iota", trace_only=True)
def prims_iota(length: Size, start: Size, step: Size, dtype: torch.dtype) -> Value:
    return _count_out(length, start, step, dtype)


def _count_out(count: Scalar, start: Scalar, step: Scalar, dtype: torch.dtype) -> Value:
    """Range would add up its steps, and their rounding errors. For integers, the step is truncated first."""
    wide = torch.int64 if dtype in dtypes.INTS else torch.float64
    length = as_size(cast(count, torch.int64))
    index = stored_iota(length) if wide == torch.float64 else iota(length)
    return cast(cast(start, wide) + cast(step, wide) * cast(index, wide), dtype)
