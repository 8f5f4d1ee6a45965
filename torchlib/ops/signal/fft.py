"""torch.fft, and the core forms into which it decomposes."""

from collections.abc import Callable, Sequence

import torch

from torchlib.authoring import (
    TO_FLOAT,
    Scalar,
    Size,
    Sizes,
    TAny,
    TComplex,
    TFloat,
    TInexact,
    Value,
    aten,
    cast,
    iota,
    known,
    op,
    require,
    size_min,
    torch_op,
)
from torchlib.ops.signal.dft import Transform, resize

FORWARD, INVERSE = -1, 1
UNSCALED, BY_ROOT, BY_LENGTH = range(3)
"""The values of the core ops' `normalization`."""

Kind = Callable[[Value, int, Size, int, int], Value]
"""A transform of one axis. It takes the input, the axis, the length, the sign and the normalization."""


def _scale(n: Size, normalization: int) -> float | Value:
    length = cast(n, torch.float64)
    return 1.0 if normalization == UNSCALED else 1 / (op.Sqrt(length) if normalization == BY_ROOT else length)


def _at_most(x: Value, axis: int, size: Size) -> Value:
    return x if known(x.size(axis) <= size) else resize(x, axis, size_min(x.size(axis), size))


def two_sided(x: Value, axis: int, n: Size, sign: int, normalization: int) -> Value:
    return Transform(n, n, sign, _scale(n, normalization))(_at_most(x, axis, n), axis)


def to_one_sided(x: Value, axis: int, n: Size, sign: int, normalization: int) -> Value:
    return Transform(n, n // 2 + 1, sign, _scale(n, normalization))(_at_most(x, axis, n), axis)


def from_one_sided(x: Value, axis: int, n: Size, sign: int, normalization: int) -> Value:
    """Each bin stands for its mirror image too, except for the one or two that are their own."""
    x = _at_most(x, axis, n // 2 + 1)
    weights = cast(iota(x.size(axis)) * 2 % n != 0, x.dtype.to_real()) + 1
    weighted = x * op.Unsqueeze(weights, list(range(1, x.rank - axis)))
    return Transform(n, n, sign, _scale(n, normalization), keeps_real=True)(weighted, axis)


def _transform(
    kind: Kind, x: Value, dims: Sequence[int], sizes: Sizes | None, sign: int, normalization: int
) -> Value:
    """`kind` along the last of `dims`, and two-sided transforms along the others."""
    steps = []
    for at, (dim, n) in enumerate(zip(dims, sizes or [None] * len(dims))):
        step = kind if at == len(dims) - 1 else two_sided
        if n is None or known(n == -1):
            n = 2 * (x.size(dim) - 1) if step is from_one_sided else x.size(dim)
        require(n > 0, "a Fourier transform needs at least one point")
        steps.append((step, dim % x.rank, n))
    for step, axis, n in steps if kind is from_one_sided else reversed(steps):
        x = step(x, axis, n, sign, normalization)
    return x if steps else cast(x, x.dtype.to_complex())


def _register(name: str, kind: Kind, sign: int) -> None:
    def normalization(norm: str | None) -> int:
        if norm == "ortho":
            return BY_ROOT
        return BY_LENGTH if (norm == "forward") == (sign == FORWARD) else UNSCALED

    @torch_op(f"aten::fft_{name}", promote=TO_FLOAT, trace_only=True)
    def aten_fft(self: TInexact, n: Size | None = None, dim: int = -1, norm: str | None = None) -> Value:
        return _transform(kind, self, [dim], [n], sign, normalization(norm))

    @torch_op((f"aten::fft_{name}2", f"aten::fft_{name}n"), promote=TO_FLOAT, trace_only=True)
    def aten_fftn(self: TInexact, s: Sizes | None, dim: Sequence[int] | None, norm: str | None) -> Value:
        dims = range(-(self.rank if s is None else len(s)), 0) if dim is None else dim
        return _transform(kind, self, dims, s, sign, normalization(norm))


_register("fft", two_sided, FORWARD)
_register("ifft", two_sided, INVERSE)
_register("rfft", to_one_sided, FORWARD)
_register("ihfft", to_one_sided, INVERSE)
_register("hfft", from_one_sided, FORWARD)
_register("irfft", from_one_sided, INVERSE)


@torch_op(("aten::_fft_c2c", "prims::fft_c2c"), trace_only=True)
def aten_fft_c2c(
    self: TComplex, dim: Sequence[int], forward: bool, normalization: int = UNSCALED
) -> TComplex:
    return _transform(two_sided, self, dim, None, FORWARD if forward else INVERSE, normalization)


@torch_op(("aten::_fft_r2c", "prims::fft_r2c"), promote=TO_FLOAT, trace_only=True)
def aten_fft_r2c(self: TFloat, dim: Sequence[int], onesided: bool, normalization: int = UNSCALED) -> Value:
    return _transform(to_one_sided if onesided else two_sided, self, dim, None, FORWARD, normalization)


@torch_op(("aten::_fft_c2r", "prims::fft_c2r"), trace_only=True)
def aten_fft_c2r(
    self: TComplex, dim: Sequence[int], last_dim_size: Size, normalization: int = UNSCALED
) -> Value:
    sizes = [*(self.size(axis) for axis in dim[:-1]), last_dim_size]
    return _transform(from_one_sided, self, dim, sizes, INVERSE, normalization)


def _shift(x: Value, dim: Sequence[int] | None, round_up: bool) -> Value:
    dims = list(range(x.rank) if dim is None else dim)
    return aten.roll(x, [(x.size(axis) + int(round_up)) // 2 for axis in dims], dims) if dims else x


@torch_op("aten::fft_fftshift", trace_only=True)
def aten_fftshift(self: TAny, dim: Sequence[int] | None = None) -> TAny:
    return _shift(self, dim, round_up=False)


@torch_op("aten::fft_ifftshift", trace_only=True)
def aten_ifftshift(self: TAny, dim: Sequence[int] | None = None) -> TAny:
    return _shift(self, dim, round_up=True)


def _frequencies(bins: Value, n: Size, d: Scalar, dtype: torch.dtype | None) -> Value:
    return cast(
        cast(bins, torch.float64) / (cast(n, torch.float64) * cast(d, torch.float64)),
        dtype or torch.get_default_dtype(),
    )


@torch_op("aten::fft_fftfreq", trace_only=True)
def aten_fftfreq(n: Size, d: Scalar = 1.0, dtype: torch.dtype | None = None) -> Value:
    return _frequencies(op.Where(iota(n) < (n + 1) // 2, iota(n), iota(n) - n), n, d, dtype)


@torch_op("aten::fft_rfftfreq", trace_only=True)
def aten_rfftfreq(n: Size, d: Scalar = 1.0, dtype: torch.dtype | None = None) -> Value:
    return _frequencies(iota(n // 2 + 1), n, d, dtype)
