"""Quantising ops. Scales are powers of two, so that no rounding is in doubt."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from torchlib.testing import opinfo
from torchlib.testing._torch import quantized

aten = torch.ops.aten
Make = Callable[..., torch.Tensor]
_FLOATS = ["float16", "bfloat16", "float32", "float64"]
_LEVELS = ["int8", "uint8", "int16", "int32"]
_RANGES = [(-128, 127, torch.int8), (0, 15, torch.uint8), (-1000, 1000, torch.int16), (-99, 99, torch.int32)]


def _grid(*shape: int, zero: torch.dtype = torch.int64) -> tuple[torch.Tensor, torch.Tensor]:
    return 2.0 ** torch.randint(-4, 1, shape), torch.randint(8, shape).to(zero)


def _quantized(name: str, samples: Callable[[Make], Iterable[Any]], dtypes: list[str]) -> Any:
    base, _, overload = name.partition(".")
    return opinfo(
        f"quantized_decomposed.{name}",
        getattr(getattr(quantized, base), overload or "default"),
        samples,
        dtypes,
    )


def _dequantizing(name: str, arguments: Callable[..., tuple[Any, ...]]) -> Any:
    def samples(make: Make) -> list[tuple[Any, ...]]:
        levels = make(3, 4, low=8, high=100)
        return [(levels, *arguments(levels.dtype))]

    return _quantized(name, samples, _LEVELS)


def _quantizing(name: str, arguments: Callable[..., tuple[Any, ...]]) -> Any:
    return _quantized(
        name, lambda make: [(make(3, 4), *arguments(*bounds)) for bounds in _RANGES], _FLOATS[:3]
    )


def _faking(call: Any, arguments: Callable[[], tuple[Any, ...]]) -> Any:
    samples = lambda make: [(make(3, 4), *arguments(), low, high) for low, high, _ in _RANGES]
    return opinfo(str(call).removesuffix(".default"), call, samples, _FLOATS)


_tensor = torch.tensor
OPINFOS = [
    _quantizing("quantize_per_tensor", lambda *bounds: (0.125, 3, *bounds)),
    _quantizing("quantize_per_tensor.tensor", lambda *bounds: (*_grid(), *bounds)),
    _quantizing(
        "quantize_per_tensor.tensor2", lambda low, high, dtype: (*_grid(), _tensor(low), _tensor(high), dtype)
    ),
    _quantizing("quantize_per_channel", lambda *bounds: (*_grid(3), 0, *bounds)),
    _quantizing("quantize_per_token", lambda *bounds: (*_grid(3, 1), *bounds)),
    _quantizing("quantize_per_channel_group", lambda *bounds: (*_grid(3, 2), *bounds, 2)),
    _dequantizing("dequantize_per_tensor", lambda dtype: (0.3, 3, 0, 127, dtype)),
    _dequantizing("dequantize_per_tensor.tensor", lambda dtype: (*_grid(), 0, 127, dtype)),
    _dequantizing("dequantize_per_tensor.tensor2", lambda dtype: (*_grid(), _tensor(0), _tensor(127), dtype)),
    _dequantizing("dequantize_per_channel", lambda dtype: (*_grid(4), 1, 0, 127, dtype)),
    _dequantizing("dequantize_per_token", lambda dtype: (*_grid(3, 1), 0, 127, dtype, torch.float32)),
    _dequantizing(
        "dequantize_per_channel_group", lambda dtype: (*_grid(3, 2), 0, 127, dtype, 2, torch.float32)
    ),
    *(
        _quantized(
            name,
            lambda make: [(make(3, 4), low, high, 1e-6, dtype) for low, high, dtype in _RANGES[:2]],
            ["float32"],
        )
        for name in ("choose_qparams.tensor", "choose_qparams_symmetric.tensor")
    ),
    *(
        _quantized(name, lambda make: [(make(2, 3, 4), torch.int8)], ["float32"])
        for name in ("choose_qparams_per_token_asymmetric", "_choose_qparams_per_token_asymmetric_impl")
    ),
    _faking(aten.fake_quantize_per_tensor_affine.default, lambda: (0.125, 3)),
    _faking(aten.fake_quantize_per_tensor_affine_cachemask.default, lambda: (0.125, 3)),
    _faking(aten.fake_quantize_per_tensor_affine.tensor_qparams, lambda: _grid(1, zero=torch.int32)),
    _faking(aten.fake_quantize_per_channel_affine.default, lambda: (*_grid(4, zero=torch.int32), 1)),
    _faking(
        aten.fake_quantize_per_channel_affine_cachemask.default, lambda: (*_grid(3, zero=torch.float32), 0)
    ),
    _faking(quantized.fake_quant_per_channel.default, lambda: (*_grid(3), 0)),
]
