"""Quantisation, as the QuantizeLinear and DequantizeLinear that runtimes turn into integer kernels."""

import dataclasses
import math

import torch

from torchlib.authoring import (
    Bool,
    Sizes,
    TFloat,
    Value,
    at_least,
    builder,
    cast,
    const,
    dtypes,
    known,
    op,
    reshape,
    size_min,
    torch_op,
)


def _containers() -> list[torch.dtype]:
    """The dtypes that QuantizeLinear has."""
    return [torch.uint8, torch.int8, *([torch.uint16, torch.int16] if builder().opset >= 21 else [])]


@dataclasses.dataclass
class _Grid:
    """The numbers `(level - zero_point) * scale`, for a whole tensor or for each index along `axis`."""

    scale: Value
    zero_point: Value | None
    axis: int | None = None

    def __post_init__(self) -> None:
        shape = [] if self.axis is None else [-1]
        self.scale = reshape(self.scale, shape)
        self.zero_point = None if self.zero_point is None else reshape(self.zero_point, shape)

    def _beside(self, x: Value, numbers: Value | None) -> Value:
        if numbers is None or self.axis is None:
            return cast(0 if numbers is None else numbers, x.dtype)
        return cast(numbers, x.dtype)[(..., *[None] * (x.rank - 1 - self.axis % x.rank))]

    def _fits(self, dtype: torch.dtype) -> bool:
        """Whether ONNX's ops can hold the levels and the zero point in `dtype`."""
        zero = self.zero_point
        if dtype not in _containers() or (zero is not None and zero.dtype not in dtypes.INTS):
            return False
        limits = torch.iinfo(dtype)
        return (
            zero is None
            or zero.const is None
            or bool(((limits.min <= zero.const) & (zero.const <= limits.max)).all())
        )

    def _operands(self, dtype: torch.dtype) -> tuple[Value, Value | None]:
        return cast(self.scale, torch.float32), None if self.zero_point is None else cast(
            self.zero_point, dtype
        )

    def levels(self, x: Value, shifts_first: bool = False) -> Value:
        """Unbounded, as floats. `shifts_first` adds the zero point before rounding, which changes ties."""
        steps, zero = x * self._beside(x, 1 / self.scale), self._beside(x, self.zero_point)
        return op.Round(steps + zero) if shifts_first else op.Round(steps) + zero

    def numbers(self, levels: Value) -> Value:
        return (levels - self._beside(levels, self.zero_point)) * self._beside(levels, self.scale)

    def quantize(self, x: Value, low: Value, high: Value, dtype: torch.dtype) -> Value:
        x = _at_least_float32(x)
        if x.dtype == torch.float64 or not self._fits(dtype):
            return cast(_clamped(self.levels(x), low, high), dtype)
        levels = op.QuantizeLinear(x, *self._operands(dtype), axis=self.axis)
        is_full_range = known(low == torch.iinfo(dtype).min) and known(high == torch.iinfo(dtype).max)
        return levels if is_full_range else _clamped(levels, low, high)

    def dequantize(self, levels: Value, dtype: torch.dtype | None) -> Value:
        is_bias = levels.dtype == torch.int32 and (self.zero_point is None or _is_zero(self.zero_point))
        if dtype != torch.float64 and (is_bias or self._fits(levels.dtype)):
            numbers = op.DequantizeLinear(levels, *self._operands(levels.dtype), axis=self.axis)
        else:
            numbers = self.numbers(cast(levels, torch.float64 if dtype == torch.float64 else torch.float32))
        return cast(numbers, dtype or torch.float32)

    def fake_quantize(self, x: Value, low: int, high: int) -> tuple[Value, Value]:
        """`x` rounded to the grid, and where it was within range."""
        grid, wide = dataclasses.replace(self, scale=cast(self.scale, torch.float32)), _at_least_float32(x)
        is_shifted = self.zero_point is not None and self.zero_point.dtype.is_floating_point
        levels = grid.levels(wide, is_shifted)
        holding = (d for d in _containers() if torch.iinfo(d).min <= low and high <= torch.iinfo(d).max)
        container = next((dtype for dtype in holding if grid._fits(dtype)), None)
        if container and wide.dtype == torch.float32:
            rounded = grid.dequantize(grid.quantize(wide, const(low), const(high), container), x.dtype)
        else:
            bounded = op.Where(levels > low, op.Min(levels, high), low)  # NaN takes the lowest level
            rounded = cast(grid.numbers(bounded), x.dtype)
        return rounded, (levels >= low) & (levels <= high)


def _at_least_float32(x: Value) -> Value:
    return at_least(x, torch.float32)


def _clamped(x: Value, low: Value, high: Value) -> Value:
    return op.Clip(x, *(reshape(cast(end, x.dtype), []) for end in (low, high)))


def _is_zero(x: Value) -> bool:
    return x.const is not None and not x.const.any()


def _per_tensor(name: str) -> list[str]:
    return [f"quantized_decomposed::{name}_per_tensor{form}" for form in ("", ".tensor", ".tensor2")]


@torch_op(_per_tensor("quantize"), trace_only=True)
def quantize_per_tensor(
    input: TFloat, scale: Value, zero_point: Value, quant_min: Value, quant_max: Value, dtype: torch.dtype
) -> Value:
    return _Grid(cast(scale, torch.float64), zero_point).quantize(input, quant_min, quant_max, dtype)


@torch_op(_per_tensor("dequantize"), trace_only=True)
def dequantize_per_tensor(
    input: Value,
    scale: Value,
    zero_point: Value,
    quant_min: Value,
    quant_max: Value,
    dtype: torch.dtype,
    out_dtype: torch.dtype | None,
) -> Value:
    return _Grid(scale, zero_point).dequantize(input, out_dtype)


@torch_op("quantized_decomposed::quantize_per_channel", trace_only=True)
def quantize_per_channel(
    input: TFloat,
    scales: Value,
    zero_points: Value,
    axis: int,
    quant_min: Value,
    quant_max: Value,
    dtype: torch.dtype,
) -> Value:
    return _Grid(scales, zero_points, axis).quantize(input, quant_min, quant_max, dtype)


@torch_op("quantized_decomposed::dequantize_per_channel", trace_only=True)
def dequantize_per_channel(
    input: Value,
    scales: Value,
    zero_points: Value | None,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: torch.dtype,
    out_dtype: torch.dtype | None,
) -> Value:
    return _Grid(scales, zero_points, axis).dequantize(input, out_dtype)


def _rows(x: Value, group_size: int | None) -> Value:
    """One row for each scale: a token, or a group within one."""
    tokens, length = math.prod(x.shape[:-1]), x.size(-1)
    if group_size is None or known(length <= group_size):
        return reshape(x, [tokens, length])
    return reshape(x, [tokens * ((length + (group_size - 1)) // group_size), size_min(length, group_size)])


@torch_op(
    ("quantized_decomposed::quantize_per_token", "quantized_decomposed::quantize_per_channel_group"),
    trace_only=True,
)
def quantize_per_group(
    input: TFloat,
    scales: Value,
    zero_points: Value,
    quant_min: Value,
    quant_max: Value,
    dtype: torch.dtype,
    group_size: int | None = None,
) -> Value:
    """These add the zero point before they round, which QuantizeLinear cannot."""
    rows = cast(_rows(input, group_size), torch.promote_types(input.dtype, scales.dtype))
    levels = _Grid(scales, zero_points, 0).levels(rows, shifts_first=True)
    return reshape(cast(_clamped(levels, quant_min, quant_max), dtype), input.shape)


@torch_op(
    ("quantized_decomposed::dequantize_per_token", "quantized_decomposed::dequantize_per_channel_group"),
    trace_only=True,
)
def dequantize_per_group(
    input: Value,
    scales: Value,
    zero_points: Value | None,
    *,
    quant_min: int,
    quant_max: int,
    dtype: torch.dtype,
    group_size: int | None = None,
    output_dtype: torch.dtype,
) -> Value:
    return reshape(
        _Grid(scales, zero_points, 0).dequantize(_rows(input, group_size), output_dtype), input.shape
    )


def _range_with_zero(x: Value, axes: list[int] | None) -> tuple[Value, Value]:
    return op.Min(op.ReduceMin(x, axes), 0), op.Max(op.ReduceMax(x, axes), 0)


def _parameters(scale: Value, zero_point: Value, shape: Sizes) -> tuple[Value, Value]:
    return reshape(cast(scale, torch.float64), shape), reshape(cast(zero_point, torch.int64), shape)


@torch_op("quantized_decomposed::choose_qparams.tensor", trace_only=True)
def choose_qparams(
    input: TFloat, quant_min: int, quant_max: int, eps: float, dtype: torch.dtype
) -> tuple[Value, Value]:
    least, most = _range_with_zero(input, None)
    scale = op.Max(_at_least_float32((most - least) / (quant_max - quant_min)), eps)
    zero_point = op.Clip(quant_min - op.Round(cast(least, scale.dtype) / scale), quant_min, quant_max)
    return _parameters(scale, zero_point, [1])


@torch_op("quantized_decomposed::choose_qparams_symmetric.tensor", trace_only=True)
def choose_qparams_symmetric(
    input: TFloat, quant_min: int, quant_max: int, eps: float, dtype: torch.dtype
) -> tuple[Value, Value]:
    scale = _at_least_float32(op.ReduceMax(op.Abs(input)) / ((quant_max - quant_min) / 2))
    return _parameters(op.Max(scale, eps), const(128 if dtype == torch.uint8 else 0), [1])


@torch_op(
    (
        "quantized_decomposed::choose_qparams_per_token_asymmetric",
        "quantized_decomposed::_choose_qparams_per_token_asymmetric_impl",
    ),
    trace_only=True,
)
def choose_qparams_per_token_asymmetric(input: TFloat, dtype: torch.dtype) -> tuple[Value, Value]:
    """Always for int8. The zero point is taken from the end of the range that loses less."""
    least, most = _range_with_zero(input, [-1])
    scale = op.Max((most - least) / 255, torch.finfo(torch.float32).eps)
    below, above = least / scale, most / scale
    zero_point = op.Where((below - 128) + (above + 127) > 0, -128 - below, 127 - above)
    return _parameters(scale, op.Round(op.Clip(zero_point, -128, 127)), scale.shape)


@torch_op(
    ("aten::fake_quantize_per_tensor_affine", "aten::fake_quantize_per_tensor_affine.tensor_qparams"),
    trace_only=True,
)
def aten_fake_quantize_per_tensor(
    self: TFloat, scale: Value, zero_point: Value, quant_min: int, quant_max: int
) -> TFloat:
    return _Grid(scale, zero_point).fake_quantize(self, quant_min, quant_max)[0]


@torch_op("aten::fake_quantize_per_tensor_affine_cachemask", trace_only=True)
def aten_fake_quantize_per_tensor_with_mask(
    self: TFloat, scale: Value, zero_point: Value, quant_min: int, quant_max: int
) -> tuple[TFloat, Bool]:
    return _Grid(scale, zero_point).fake_quantize(self, quant_min, quant_max)


@torch_op(
    ("aten::fake_quantize_per_channel_affine", "quantized_decomposed::fake_quant_per_channel"),
    trace_only=True,
)
def aten_fake_quantize_per_channel(
    self: TFloat, scale: Value, zero_point: Value, axis: int, quant_min: int, quant_max: int
) -> TFloat:
    return _Grid(scale, zero_point, axis).fake_quantize(self, quant_min, quant_max)[0]


@torch_op("aten::fake_quantize_per_channel_affine_cachemask", trace_only=True)
def aten_fake_quantize_per_channel_with_mask(
    self: TFloat, scale: Value, zero_point: Value, axis: int, quant_min: int, quant_max: int
) -> tuple[TFloat, Bool]:
    return _Grid(scale, zero_point, axis).fake_quantize(self, quant_min, quant_max)
