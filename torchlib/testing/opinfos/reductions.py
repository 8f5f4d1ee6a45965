"""The core and prims forms of reductions, distances, histograms and losses."""

from collections.abc import Callable
from typing import Any

import torch

from torchlib.testing import SampleInput, opinfo

aten, prims = torch.ops.aten, torch.ops.prims
Make = Callable[..., torch.Tensor]
_WIDE = ["float32", "float64"]
_FLOATS = [*_WIDE, "float16", "bfloat16"]
_INEXACT = [*_FLOATS, "complex64", "complex128"]


def _of(target: Any, samples: Callable[[Make], Any], *dtypes: list[str]) -> Any:
    return opinfo(str(target).removesuffix(".default"), target, samples, *dtypes)


def _over_dims(make: Make) -> list[Any]:
    return [(make(3, 4), [1]), (make(2, 3, 4), [0, 2]), (make(), [])]


def _class_targets(*spatial: int) -> Callable[[Make], Any]:
    return lambda make: [
        (make(4, 3, *spatial), make(4, *spatial, low=0, high=3, dtype=torch.int64), weight, reduction, 1)
        for weight in (None, make(3, low=0.5))
        for reduction in range(3)
    ]


def _chunked_loss(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    labels = torch.arange(x.shape[0]).clamp(max=weight.shape[0] - 1)
    options = ("sum", -100, 0.0, 2, "accurate", x.dtype, False, False, False, False)
    return torch.ops.torch_nn._linear_cross_entropy_batch_chunked(x, weight, labels, None, None, *options)[0]


OPINFOS = [
    opinfo("aten._unique", torch.ops.aten._unique.default, lambda make: [(make(3, 4), True, True)]),
    *(_of(target.default, _over_dims) for target in (prims.amax, prims.amin)),
    *(_of(target.default, _over_dims, _INEXACT) for target in (prims.sum, prims.prod)),
    _of(prims.var.default, lambda make: [(make(3, 4), [1], 0), (make(2, 3, 4), [0, 2], 1)], _INEXACT),
    *(
        _of(target.default, lambda make: [(make(3, 2),)], ["bool"])
        for target in (aten._is_any_true, aten._is_all_true)
    ),
    _of(aten.norm.Scalar, lambda make: [(make(3, 4), 3)], _INEXACT),
    _of(aten.norm.ScalarOpt_dim, lambda make: [(make(3, 4), p, [1], True) for p in (None, 1)], _INEXACT),
    _of(aten.norm.ScalarOpt_dtype, lambda make: [SampleInput(make(3, 4), 2, dtype=torch.float64)], _FLOATS),
    _of(
        aten.norm.ScalarOpt_dim_dtype,
        lambda make: [SampleInput(make(3, 4), 2, [0], False, dtype=torch.float64)],
        _FLOATS,
    ),
    _of(aten.special_logsumexp.default, lambda make: [(make(3, 4), [1])]),
    _of(aten._logcumsumexp.default, lambda make: [(make(3, 4), 1)], _FLOATS),
    _of(aten.searchsorted.Scalar, lambda make: [(make(1), 2)]),
    _of(aten.bucketize.Scalar, lambda make: [(2.5, make(1))]),
    _of(aten.isin.Tensor_Scalar, lambda make: [(make(9), 2)]),
    _of(aten.isin.Scalar_Tensor, lambda make: [(2, make(20))]),
    opinfo(
        "gradient.evenly", torch.gradient, lambda make: [(make(3, 4),), SampleInput(make(5), spacing=0.5)]
    ),
    _of(aten._euclidean_dist.default, lambda make: [(make(2, 3, 4), make(2, 5, 4))], _FLOATS),
    _of(aten._cdist_forward.default, lambda make: [(make(3, 4), make(5, 4), 1.5, None)], _WIDE),
    _of(aten._pdist_forward.default, lambda make: [(make(5, 3), 2.0)], _WIDE),
    *(_of(target.default, _class_targets(), _FLOATS) for target in (aten.nll_loss, aten.nll_loss_forward)),
    *(
        _of(target.default, _class_targets(2, 5), _FLOATS)
        for target in (aten.nll_loss2d, aten.nll_loss2d_forward)
    ),
    _of(
        aten.multilabel_margin_loss_forward.default,
        lambda make: [(make(2, 4), make(2, 4, low=-1, high=4, dtype=torch.int64), 0)],
        _WIDE,
    ),
    opinfo("linear_cross_entropy.chunked", _chunked_loss, lambda make: [(make(4, 3), make(5, 3))], _WIDE),
    _of(
        torch.ops.torch_nn._linear_cross_entropy_batch_chunked_no_reduction.default,
        lambda make: [
            (
                make(4, 3),
                make(5, 3),
                make(4, low=0, high=5, dtype=torch.int64),
                None,
                None,
                1,
                2,
                "accurate",
                make().dtype,
            )
        ],
        _WIDE,
    ),
]
