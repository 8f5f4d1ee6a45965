"""Windows, frequencies, and the core forms of the Fourier transforms."""

import functools
from typing import Any

import torch

from torchlib.testing import opinfo

aten, prims = torch.ops.aten, torch.ops.prims
_FLOATS, _COMPLEX = ["float32", "float64"], ["complex64", "complex128"]


def _factory(function: Any, *calls: tuple[Any, ...]) -> Any:
    """The tensor only supplies the dtype."""
    return opinfo(
        function.__name__.removeprefix("fft_"),
        lambda like, *args: function(*args, dtype=like.dtype),
        lambda make: [(make(), *args) for args in calls],
        ["float16", "bfloat16", *_FLOATS],
    )


def _as_long_as(name: str, x: torch.Tensor) -> torch.Tensor:
    return getattr(torch.fft if "fft" in name else torch, name)(
        *([-1, 2.5] if name == "linspace" else []), x.shape[0], dtype=x.dtype
    )


_WINDOWS = ("hann", "hamming", "blackman", "bartlett", "kaiser")
_LENGTHS = [(9,), (0,), (1, True), (2, False), (8, True), (7, False)]

OPINFOS = [
    *(_factory(f, *_LENGTHS) for f in (torch.hann_window, torch.blackman_window, torch.bartlett_window)),
    _factory(torch.hamming_window, *_LENGTHS, (6, True, 0.6), (6, False, 0.6, 0.3)),
    _factory(torch.kaiser_window, *_LENGTHS, (6, False, 2.5)),
    *(_factory(f, (1,), (5,), (6, 0.1)) for f in (torch.fft.fftfreq, torch.fft.rfftfreq)),
    *(
        opinfo(
            f"{name}.any_length",
            functools.partial(_as_long_as, name),
            lambda make: [(make(6),), (make(1),)],
            _FLOATS,
        )
        for name in (*(f"{window}_window" for window in _WINDOWS), "fftfreq", "rfftfreq", "linspace")
    ),
    opinfo(
        "istft.any_length",
        lambda z, extra: torch.istft(z, 8, 2, length=2 * z.shape[-1] + extra),
        lambda make: [(make(2, 5, 6), -3), (make(5, 4), 7)],
        _COMPLEX,
    ),
    opinfo(
        "aten._fft_r2c",
        aten._fft_r2c,
        lambda make: [(make(3, 4, 5), [2, 0], 1, True), (make(3, 6), [0, 1], 2, False)],
        _FLOATS,
    ),
    opinfo(
        "aten._fft_c2c",
        aten._fft_c2c,
        lambda make: [(make(3, 4, 5), [2, 0], 1, True), (make(3, 6), [1], 2, False), (make(3), [], 0, True)],
        _COMPLEX,
    ),
    opinfo(
        "aten._fft_c2r",
        lambda z, dim, norm, odd: aten._fft_c2r(z, dim, norm, 2 * z.shape[dim[-1]] - 2 + odd),
        lambda make: [(make(3, 4, 5), [0, 2], 1, 0), (make(3, 6), [0], 2, 1)],
        _COMPLEX,
    ),
    opinfo(
        "prims.fft_r2c",
        lambda x: prims.fft_r2c(x, dim=[0, 1], onesided=True),
        lambda m: [(m(3, 4),)],
        _FLOATS,
    ),
    opinfo(
        "prims.fft_c2c", lambda z: prims.fft_c2c(z, dim=[0], forward=False), lambda m: [(m(3, 4),)], _COMPLEX
    ),
    opinfo(
        "prims.fft_c2r",
        lambda z: prims.fft_c2r(z, dim=[1], last_dim_size=2 * z.shape[1] - 1),
        lambda make: [(make(3, 4),)],
        _COMPLEX,
    ),
]
