"""Window functions, computed in float64. Those of torch.signal.windows arrive as elementwise ops."""

import math
from collections.abc import Callable

import torch

from torchlib.authoring import Size, Value, aten, cast, op, stored_iota, torch_op


def _names(window: str, *overloads: str) -> tuple[str, ...]:
    return tuple(f"aten::{window}_window{overload}" for overload in ("", ".periodic", *overloads))


def _window(
    shape: Callable[[Value], Value], length: Size, periodic: bool, dtype: torch.dtype | None
) -> Value:
    """`shape` takes positions from -1 to 1. A periodic window stops one short of the end."""
    positions = (
        cast(2 * stored_iota(length), torch.float64) / cast(length - int(not periodic), torch.float64) - 1
    )
    return cast(op.Where(length == 1, 1, shape(positions)), dtype or torch.get_default_dtype())


@torch_op(_names("hamming", ".periodic_alpha", ".periodic_alpha_beta"), trace_only=True)
def aten_hamming_window(
    window_length: Size,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    dtype: torch.dtype | None = None,
) -> Value:
    return _window(lambda t: alpha + beta * op.Cos(math.pi * t), window_length, periodic, dtype)


@torch_op(_names("hann"), trace_only=True)
def aten_hann_window(window_length: Size, periodic: bool = True, dtype: torch.dtype | None = None) -> Value:
    return aten_hamming_window(window_length, periodic, 0.5, 0.5, dtype)


@torch_op(_names("blackman"), trace_only=True)
def aten_blackman_window(
    window_length: Size, periodic: bool = True, dtype: torch.dtype | None = None
) -> Value:
    shape = lambda t: 0.42 + 0.5 * op.Cos(math.pi * t) + 0.08 * op.Cos(2 * math.pi * t)
    return _window(shape, window_length, periodic, dtype)


@torch_op(_names("bartlett"), trace_only=True)
def aten_bartlett_window(
    window_length: Size, periodic: bool = True, dtype: torch.dtype | None = None
) -> Value:
    return _window(lambda t: 1 - op.Abs(t), window_length, periodic, dtype)


@torch_op(_names("kaiser", ".beta"), trace_only=True)
def aten_kaiser_window(
    window_length: Size, periodic: bool = True, beta: float = 12.0, dtype: torch.dtype | None = None
) -> Value:
    shape = lambda t: aten.i0(beta * op.Sqrt(1 - t * t)) / aten.i0(cast(beta, t.dtype))
    return _window(shape, window_length, periodic, dtype)
