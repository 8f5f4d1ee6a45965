"""Pooling, resizing, patches, normalisation and convolution forms that `op_db` leaves out."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional as F

from torchlib.testing import SampleInput, opinfo

aten = torch.ops.aten
Make = Callable[..., torch.Tensor]
_FLOATS = ["float16", "bfloat16", "float32", "float64"]
_PIXELS = [*_FLOATS, "uint8"]


def _pixels(make: Make, count: int) -> torch.Tensor:
    return make(2, 3, *(5, 9, 14)[-count:], low=0, high=256 if make().dtype == torch.uint8 else 1)


def _with_scales(count: int, aligns: bool, make: Make) -> Iterator[tuple[Any, ...]]:
    for sizes, scale in [((3, 13, 6), None), ((8, 15, 23), 1.7), ((2, 4, 7), 0.5)]:
        for align_corners in ([False], [True]) if aligns else ([],):
            yield _pixels(make, count), sizes[-count:], *align_corners, *[scale] * count


def _antialiased(mode: str, make: Make) -> Iterator[SampleInput]:
    for target in ({"size": (4, 5)}, {"size": (20, 3)}, {"scale_factor": 0.4}, {"scale_factor": (1.05, 2.0)}):
        for align_corners in {False, mode != "lanczos"}:
            yield SampleInput(
                _pixels(make, 2), mode=mode, antialias=True, align_corners=align_corners, **target
            )


def _upsampling(name: str, count: int) -> Any:
    samples = functools.partial(_with_scales, count, "nearest" not in name and "lanczos" not in name)
    call = getattr(aten, name).default
    if "lanczos" in name:
        return opinfo(
            f"aten.{name}", lambda x, size, *scales: call(x, size, False, *scales), samples, _PIXELS
        )
    return opinfo(f"aten.{name}", call, samples, _PIXELS if count == 2 or "nearest" in name else _FLOATS)


def _channels(make: Make, count: int) -> list[torch.Tensor]:
    return [make(3, low=0.5, high=2) for _ in range(count)]


OPINFOS = [
    *(
        _upsampling(f"{stem}{count}d", count)
        for stem in ("upsample_nearest", "_upsample_nearest_exact")
        for count in (1, 2, 3)
    ),
    _upsampling("upsample_linear1d", 1),
    _upsampling("upsample_trilinear3d", 3),
    *(_upsampling(f"upsample_{mode}2d", 2) for mode in ("bilinear", "bicubic")),
    *(_upsampling(f"_upsample_{mode}2d_aa", 2) for mode in ("bicubic", "lanczos")),
    *(
        opinfo(
            f"nn.functional.interpolate.{mode}_aa",
            F.interpolate,
            functools.partial(_antialiased, mode),
            _PIXELS,
        )
        for mode in ("bilinear", "bicubic", "lanczos")
    ),
    opinfo(
        "aten._adaptive_avg_pool2d",
        aten._adaptive_avg_pool2d,
        lambda make: [(make(2, 7, 6), [3, 4])],
        _FLOATS,
    ),
    opinfo(
        "aten._adaptive_avg_pool3d",
        aten._adaptive_avg_pool3d,
        lambda make: [(make(2, 3, 7, 6), [2, 9, 3])],
        _FLOATS,
    ),
    opinfo(
        "nn.functional.fold",
        F.fold,
        lambda make: [
            (make(2, 12, 12), (4, 5), 2),
            (make(12, 24), (7, 5), (3, 2), (2, 1), (2, 1), (2, 1)),
            (make(0, 4, 4), (4, 4), 2, 1, 0, 2),
        ],
        [*_FLOATS, "complex64", "complex128", "bool"],
    ),
    opinfo(
        "nn.functional.lp_pool2d",
        F.lp_pool2d,
        lambda make: [(make(2, 3, 7, 6, low=0.1), p, 2, None, True) for p in (1, 2.5)],
        _FLOATS,
    ),
    opinfo("aten.native_channel_shuffle", aten.native_channel_shuffle, lambda make: [(make(2, 6, 3, 2), 3)]),
    opinfo(
        "nn.functional.affine_grid",
        F.affine_grid,
        lambda make: [
            (make(2, len(size), len(size) + 1), [2, 3, *size], align_corners)
            for size in ((4, 5), (1, 3), (2, 3, 4))
            for align_corners in (False, True)
        ],
        _FLOATS,
    ),
    opinfo(
        "aten._native_batch_norm_legit_no_training",
        aten._native_batch_norm_legit_no_training,
        lambda make: [
            (make(2, 3, 4), *_channels(make, 4), 0.1, 1e-3),
            (make(2, 3), None, None, *_channels(make, 2), 0.1, 1e-3),
        ],
        _FLOATS,
    ),
    opinfo(
        "aten._weight_norm",
        aten._weight_norm,
        lambda make: [
            (make(3, 4, 2), make(3, 1, 1), 0),
            (make(3, 4, 2), make(1, 1, 2), 2),
            (make(3, 4), make(), -1),
        ],
        _FLOATS,
    ),
    opinfo(
        "conv_tbc",
        torch.conv_tbc,
        lambda make: [(make(7, 2, 3), make(3, 3, 4), make(4), pad) for pad in (0, 2)],
        _FLOATS,
    ),
    opinfo(
        "aten.convolution",
        aten.convolution.default,
        lambda make: [
            (make(2, 4, 5), make(4, 2, 3), bias, [2], [1], [1], transposed, [0], 2)
            for transposed in (False, True)
            for bias in (None, make(4))
        ],
    ),
    opinfo(
        "instance_norm.plain",
        lambda x, *given: torch.nn.functional.instance_norm(x, *given, use_input_stats=not given),
        lambda make: [(make(2, 3, 5),), (make(2, 3, 5), make(3), make(3, low=1), make(3), make(3))],
    ),
    opinfo(
        "aten._convolution",
        aten._convolution.default,
        lambda make: [
            (
                make(2, 4, 7),
                make(4, 2, 3),
                make(4),
                [2],
                [1],
                [1],
                transposed,
                [0],
                2,
                False,
                False,
                True,
                True,
            )
            for transposed in (False, True)
        ],
        _FLOATS,
    ),
]
