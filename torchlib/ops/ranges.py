"""Evenly spaced values."""

import torch

from torchlib.authoring import Int64, Scalar, TAny, TAny2, Value, cast, dtypes, iota, op, torch_op

_LINSPACE = tuple(
    f"aten::linspace{overload}" for overload in ("", ".Tensor_Tensor", ".Tensor_Scalar", ".Scalar_Tensor")
)


def _from_both_ends(start: Value, end: Value, steps: Value) -> Value:
    """The second half counts back from `end`, which makes the last element exact."""
    index = iota(steps)
    step = (end - start) / cast(op.Max(steps - 1, 1), start.dtype.to_real())
    from_start = index < op.Max(steps / 2, 1)
    distance = op.Where(from_start, index, index - (steps - 1))
    return op.Where(from_start, start, end) + step * cast(distance, start.dtype.to_real())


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
    return op.Cast(_from_both_ends(first, last, steps), to=dtype)


@torch_op(("aten::arange", "aten::arange.start", "aten::arange.start_step"), trace_only=True)
def aten_arange(end: Scalar, start: Scalar = 0, step: Scalar = 1, dtype: torch.dtype | None = None) -> Value:
    bounds = [op.Identity(number) for number in (start, end, step)]
    if not any(number.dtype.is_floating_point for number in bounds):
        return cast(op.Range(*(cast(number, torch.int64) for number in bounds)), dtype or torch.int64)
    # Range would add up its steps, and their rounding errors.
    first, last, stride = (cast(number, torch.float64) for number in bounds)
    count = cast(op.Ceil((last - first) / stride), torch.int64)
    return cast(first + stride * cast(iota(count), torch.float64), dtype or torch.get_default_dtype())
