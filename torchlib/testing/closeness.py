"""When two tensors count as equal. Every tolerance of the harness is here."""

from collections.abc import Sequence

import torch

# (rtol, atol): torch.testing's defaults, but for float64, whose default of 1e-7 would pass float32 work.
TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-12, 1e-12),
}
# How many times PyTorch's own rounding error another sound algorithm may show.
_NOISE_FACTOR = 4


def inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return (
        tensor.to(torch.complex128 if tensor.is_complex() else torch.float64) if inexact(tensor) else tensor
    )


def tolerance(precision: torch.dtype) -> tuple[float, float]:
    """Integers, bool and 8-bit floats must be exact."""
    return TOLERANCES.get(precision.to_real(), (0.0, 0.0))


def close(actual: torch.Tensor, expected: torch.Tensor, precision: torch.dtype) -> torch.Tensor:
    if not inexact(expected):
        return actual == expected
    agrees = torch.isclose(widened(actual), widened(expected), *tolerance(precision), equal_nan=True)
    if actual.is_complex() and expected.is_complex():  # isclose demands equality beside an infinite part
        agrees |= close(actual.real, expected.real, precision) & close(actual.imag, expected.imag, precision)
    return agrees


def within_rounding(
    actual: torch.Tensor,
    expected: torch.Tensor,
    exact: torch.Tensor,
    nearby: Sequence[torch.Tensor],
    precision: torch.dtype,
) -> torch.Tensor:
    """Where `actual` is about as near the `exact` result as PyTorch itself gets at this precision.

    PyTorch's error is taken element by element, from `expected` and from its results `nearby`, for inputs
    one rounding away: a single run can be exact by luck.
    """

    def error(result: torch.Tensor) -> torch.Tensor:
        return (widened(result) - exact).abs().nan_to_num(nan=0.0, posinf=0.0)

    exact, limits = widened(exact), torch.finfo(precision)
    noise = torch.stack([error(result) for result in (expected, *nearby)]).amax(0)
    # At a jump, such as round(0.5), nearby results differ by far more than rounding. That excuses nothing.
    ceiling = limits.eps**0.5 * exact.abs().clamp(min=1) + _NOISE_FACTOR * error(expected).max()
    rtol, atol = tolerance(precision)
    allowed = atol + rtol * exact.abs() + torch.minimum(_NOISE_FACTOR * noise, ceiling)
    return ((widened(actual) - exact).abs() <= allowed) & (exact.abs() <= limits.max)
