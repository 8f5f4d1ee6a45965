"""The discrete Fourier transform along one axis, as matrix products.

ONNX Runtime's DFT spends the time of 700 multiply-adds on each element, and far more, with errors of 1e-4
and worse, unless the length is a power of two. So a short transform is one product, a longer one is split
into its factors (Cooley and Tukey), and a length that will not split becomes a convolution (Bluestein).
The matrices are constants, unless they are large or dynamic and so gathered from the roots of unity.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import torch

from torchlib.authoring import (
    Complex,
    Size,
    Value,
    as_size,
    branch,
    cast,
    iota,
    is_static,
    known,
    largest_divisor,
    move_axis,
    op,
    reshape,
    size_max,
    size_min,
    stored_iota,
)

_LONGEST_DIRECT = 96
"""Up to this length one complex product beats two and the passes between them."""
_LONGEST_DIRECT_REAL = 160
_LARGEST_STATIC_PRIME = 512
_LARGEST_RADIX = 64
_LARGEST_MERGED = 2**16
"""Of the complex entries in the second stage's matrices."""
_LARGEST_STORED = 2**18
"""Of the complex entries in a constant matrix."""
_FEWEST_COLUMNS = 8
"""A batch of products with fewer columns is slower than transposing."""


def _phasors(index: Value, period: Size, dtype: torch.dtype, sign: int, scale: float | Value = 1.0) -> Value:
    """scale * exp(sign * 2 pi i * index / period), with exact zeros on the axes."""
    angle = cast(index, torch.float64) * (sign * 2 * math.pi) / cast(period, torch.float64)
    parts = (op.Where(op.Abs(part) > 1e-14, part, 0) for part in (op.Cos(angle), op.Sin(angle)))
    return Complex(*(cast(part * scale, dtype.to_real()) for part in parts))


def _ceil_divide(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


def _for_stacked_parts(matrix: Value) -> Value:
    """The matrix that does the same to real parts stacked on imaginary ones."""
    return op.Concat(matrix, Complex(-matrix.imag, matrix.real), axis=-1)


def resize(x: Value, axis: int, size: Size) -> Value:
    """Cut off the end of an axis, or fill it up with zeros."""
    extra = as_size(size - x.size(axis))
    if known(extra <= 0):
        return op.Slice(x, [0], [size], [axis])
    pads = [0] * (2 * x.rank)
    pads[x.rank + axis % x.rank] = extra
    return op.Pad(x, pads)


@dataclasses.dataclass(frozen=True)
class Transform:
    """y[k] = scale * sum(x[j] * exp(sign * 2 pi i * j k / n)), for k below `count`.

    The input may be real, and shorter than n. Unwanted outputs and absent inputs cost nothing,
    so the one-sided transforms need no code of their own.
    """

    n: Size
    count: Size
    sign: int
    scale: float | Value = 1.0
    keeps_real: bool = False
    """Return only the real part."""

    def __call__(self, x: Value, axis: int) -> Value:
        is_real = self.keeps_real or not x.dtype.is_complex
        limit = _LONGEST_DIRECT_REAL if is_real and is_static(self.n) else _LONGEST_DIRECT
        result = branch(
            self.n <= limit, lambda: self._kept(self._direct(x, axis)), lambda: self._long(x, axis)
        )
        result.dims = (*x.shape[:axis], self.count, *x.shape[axis + 1 :])
        return result

    def _kept(self, y: Value) -> Value:
        return y.real if self.keeps_real else y

    def powers(self, rows: Size, columns: Size, dtype: torch.dtype, scale: float | Value) -> Value:
        """The root of unity to the power of row times column."""
        roots = _phasors(stored_iota(self.n), self.n, dtype, self.sign, scale)
        if roots.real.const is not None and is_static(rows, columns) and rows * columns <= _LARGEST_STORED:
            return op.Gather(roots, np.outer(np.arange(rows), np.arange(columns)) % self.n)
        exponents = reshape(iota(rows)[:, None] * iota(columns), [rows * columns]) % self.n
        return reshape(op.GatherElements(roots, exponents), [rows, columns])

    def _direct(self, x: Value, axis: int) -> Value:
        before, length, after = x.shape[:axis], x.size(axis), x.shape[axis + 1 :]
        if not after:
            return x @ self.powers(length, self.count, x.dtype, self.scale)
        if known(math.prod(after) < _FEWEST_COLUMNS):
            return move_axis(self._direct(move_axis(x, axis, -1), x.rank - 1), -1, axis)
        columns = reshape(x, [*before, length, math.prod(after)])
        product = self.powers(self.count, length, x.dtype, self.scale) @ columns
        return reshape(product, [*before, self.count, *after])

    def _long(self, x: Value, axis: int) -> Value:
        others, length = [*x.shape[:axis], *x.shape[axis + 1 :]], x.size(axis)
        batch = math.prod(others)
        factors, is_usable = (_static_factors if is_static(self.n) else _dynamic_factors)(self.n)
        if (
            len(factors) == 2
            and known(self.n * factors[0] <= _LARGEST_MERGED)
            and not known(batch < _FEWEST_COLUMNS)
        ):
            y = self._merged(reshape(move_axis(x, axis, 0), [length, batch]), *reversed(factors))
            return move_axis(reshape(self._kept(y), [self.count, *others]), 0, axis)
        rows = reshape(move_axis(x, axis, -1), [batch, length])
        y = branch(
            is_usable,
            lambda: self._kept(self._factored(rows, factors)),
            lambda: self._kept(self._by_convolution(rows)),
        )
        if y.dtype.is_complex and not x.dtype.is_complex:
            # Rounding must not give the real bins an imaginary part: it could flip their angle.
            y = Complex(y.real, op.Where(iota(self.count) * 2 % self.n == 0, 0, y.imag))
        return move_axis(reshape(y, [*others, self.count]), -1, axis)

    def _merged(self, x: Value, radix: Size, width: Size) -> Value:
        """Many signals, as the columns of `x`, with no pass over them but the products of the two stages.

        The parts of the data are stacked, and each output of the first stage has a second matrix of its own,
        which includes the rotation.
        """
        length, batch = x.shape
        height, kept = _ceil_divide(length, width), _ceil_divide(self.count, radix)
        folded = reshape(resize(x, 0, height * width), [height, width * batch])
        first = Transform(radix, radix, self.sign).powers(radix, height, x.dtype, 1.0)
        if x.dtype.is_complex:
            first, folded = _for_stacked_parts(first), op.Concat(folded.real, folded.imag, axis=0)
        first = reshape(op.Concat(first.real, first.imag, axis=1), [2 * radix, first.size(1)])
        second = reshape(self.powers(kept * radix, width, x.dtype, self.scale), [kept, radix, width])
        y = _for_stacked_parts(move_axis(second, 1, 0)) @ reshape(first @ folded, [radix, 2 * width, batch])
        return reshape(move_axis(y, 0, 1), [kept * radix, batch])[: self.count]

    def _factored(self, x: Value, factors: Sequence[Size]) -> Value:
        """Fold each row of `x` into a matrix, transform its columns, rotate, and transform its rows."""
        (batch, length), (radix, *others) = x.shape, factors
        if not others:
            return self._direct(x, 1)
        width = math.prod(others)
        height, kept = _ceil_divide(length, width), _ceil_divide(self.count, radix)
        folded = reshape(resize(x, 1, height * width), [batch, height, width])
        columns = Transform(radix, radix, self.sign)._direct(folded, 1)
        rotated = reshape(columns * self.powers(radix, width, x.dtype, self.scale), [batch * radix, width])
        rows = Transform(width, kept, self.sign)._factored(rotated, others)
        return reshape(reshape(rows, [batch, radix, kept]).mT, [batch, kept * radix])[:, : self.count]

    def _by_convolution(self, x: Value) -> Value:
        """j k = (j^2 + k^2 - (k - j)^2) / 2, so between two chirps the transform convolves with a third."""
        length = x.size(1)
        side = _cube_side(length + self.count)
        period, factors = side * side * side, [side] * 3

        def chirp(index: Value, scale: float | Value = 1.0) -> Value:
            return _phasors(index * index % (2 * self.n), 2 * self.n, x.dtype, self.sign, scale)

        steps = stored_iota(period)
        lags = op.Where(steps < self.count, steps, period - steps)
        chirped = resize(x * chirp(stored_iota(length)), 1, period)
        both = op.Concat(chirped, chirp(lags).conj()[None], axis=0)
        spectra = Transform(period, period, -1)._factored(both, factors)
        product = reshape(spectra[:-1] * spectra[-1:], [x.size(0), period])
        convolved = Transform(period, self.count, 1)._factored(product, factors)
        return convolved * chirp(stored_iota(self.count), self.scale / cast(period, torch.float64))


def _static_factors(n: int) -> tuple[list[int], bool]:
    """Factors that are about equal, and whether the last is small enough for one product."""
    factors = []
    while n > _LONGEST_DIRECT:
        radix = largest_divisor(n, min(math.isqrt(n), _LARGEST_RADIX))
        if radix == 1:
            break
        factors.append(radix)
        n //= radix
    return [*factors, n], n <= _LARGEST_STATIC_PRIME


def _dynamic_factors(n: Value) -> tuple[list[Value], Value]:
    """The two factors nearest to each other, and whether their matrices are cheap to make on every run."""
    radix = largest_divisor(n, cast(op.Sqrt(cast(n, torch.float64)), torch.int64))
    return [radix, n / radix], n / radix <= size_min(size_max(16 * radix, 128), 2048)


def _cube_side(volume: Size) -> Size:
    """The side of a cube that holds at least this much."""
    if is_static(volume):
        return math.ceil(volume ** (1 / 3))
    return cast(op.Ceil(cast(volume, torch.float64) ** (1 / 3)), torch.int64)
