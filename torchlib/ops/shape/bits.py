"""`Tensor.view(dtype)`. Before opset 26 has BitCast, a float's bits are worked out arithmetically."""

import dataclasses
import functools
import math
import operator

import torch

from torchlib.authoring import (
    UnsupportedError,
    Value,
    builder,
    cast,
    const,
    dtypes,
    from_pair,
    op,
    to_pair,
    torch_op,
)
from torchlib.ops.shape.views import aten_flatten, aten_unflatten

_SIGNED = {dtype.itemsize: dtype for dtype in dtypes.SIGNED}
_UNSIGNED = {dtype.itemsize: dtype for dtype in dtypes.UNSIGNED}
_FIRST_WITH_BIT_CAST = 26


@dataclasses.dataclass(frozen=True)
class _Format:
    """An IEEE 754 format."""

    dtype: torch.dtype

    @property
    def unit(self) -> int:
        """The lowest bit of the exponent."""
        return round(1 / torch.finfo(self.dtype).eps)

    @property
    def bias(self) -> int:
        return math.frexp(torch.finfo(self.dtype).max)[1] - 1

    @property
    def infinity(self) -> int:
        return (2 * self.bias + 1) * self.unit

    @property
    def sign(self) -> int:
        return -(1 << 8 * self.dtype.itemsize - 1)

    def encode(self, x: Value) -> Value:
        """Every NaN becomes the positive quiet one, since arithmetic cannot tell them apart."""
        x = cast(x, torch.float64)
        size = op.Min(op.Abs(x), torch.finfo(self.dtype).max)
        normal = op.Max(size, torch.finfo(self.dtype).smallest_normal)
        nearest = op.Min(op.Round(op.Log(normal) / math.log(2)), self.bias)
        exponent = nearest - cast(normal < 2**nearest, torch.float64)
        significand = cast(size / 2**exponent * self.unit, torch.int64)
        bits = (cast(exponent, torch.int64) + (self.bias - 1)) * self.unit + significand
        bits = bits + cast(op.IsInf(x), torch.int64) + cast((x < 0) | (1 / x < 0), torch.int64) * self.sign
        return cast(op.Where(op.IsNaN(x), self.infinity + self.unit // 2, bits), _SIGNED[self.dtype.itemsize])

    def decode(self, bits: Value) -> Value:
        bits = cast(bits, torch.int64)
        size = bits - cast(bits < 0, torch.int64) * self.sign
        field = op.Max(size / self.unit, 1)
        significand = cast(size - (field - 1) * self.unit, torch.float64) / self.unit
        magnitude = significand * 2 ** cast(field - self.bias, torch.float64)  # the last field overflows
        magnitude = op.Where(size > self.infinity, math.nan, magnitude)
        return cast(magnitude * op.Where(bits < 0, const(-1.0), 1.0), self.dtype)


def _reinterpret(x: Value, dtype: torch.dtype) -> Value:
    """Between dtypes of one width, of which at most one is a float."""
    floats = [d for d in (x.dtype, dtype) if d.is_floating_point]
    if not floats:
        return cast(x, dtype)
    if floats[0] in dtypes.FLOAT8:
        raise UnsupportedError(f"the bits of {dtypes.name(floats[0])} cannot be read or written")
    if builder().opset >= _FIRST_WITH_BIT_CAST:
        return op.BitCast(x, to=dtype)
    return _Format(dtype).decode(x) if dtype.is_floating_point else _Format(x.dtype).encode(x)


def _regroup(bits: Value, width: int) -> Value:
    """The last axis as integers of another width in bytes, little-endian."""
    given = bits.dtype.itemsize
    if given > width:
        shifts = const(range(0, 8 * given, 8 * width), torch.uint64)
        parts = op.BitShift(cast(bits, torch.uint64)[..., None], shifts, direction="RIGHT")
        return cast(aten_flatten(parts, -2), _SIGNED[width])
    if given < width:
        parts = aten_unflatten(cast(cast(bits, _UNSIGNED[given]), torch.int64), -1, [-1, width // given])
        placed = (parts[..., at] * (1 << 8 * given * at) for at in range(width // given))
        return cast(functools.reduce(operator.add, placed), _SIGNED[width])
    return bits


@torch_op(("aten::view.dtype", "prims::view_of_dtype"), trace_only=True)
def aten_view_dtype(self: Value, dtype: torch.dtype) -> Value:
    if self.dtype == dtype:
        return self
    if self.dtype.is_complex or dtype.is_complex:
        parts = (
            aten_flatten(to_pair(self), -2) if self.dtype.is_complex else self if self.rank else self[None]
        )
        parts = aten_view_dtype(parts, dtype.to_real())
        result = from_pair(aten_unflatten(parts, -1, [-1, 2])) if dtype.is_complex else parts
        return result if self.rank else result[0]
    return _reinterpret(_regroup(_reinterpret(self, _SIGNED[self.dtype.itemsize]), dtype.itemsize), dtype)
