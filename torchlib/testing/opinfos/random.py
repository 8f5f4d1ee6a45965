"""The random ops that `op_db` leaves out."""

from collections.abc import Callable
from typing import Any

import torch

from torchlib.testing import opinfo

aten, prims = torch.ops.aten, torch.ops.prims
_FLOATS = ["float16", "bfloat16", "float32", "float64"]
_CPU = torch.device("cpu")


def _like(name: str, function: Callable[..., Any], *dtypes: list[str]) -> Any:
    return opinfo(name, function, lambda make: [(make(3, 4),), (make(),)], *dtypes)


def _with_generator(x: torch.Tensor) -> list[torch.Tensor]:
    """Passing `generator=None` selects overloads of their own."""
    calls: list[tuple[Any, ...]] = [
        *((f, x.shape) for f in (torch.rand, torch.randn)),
        *((f, x) for f in (torch.rand_like, torch.randn_like)),
        *((torch.randint, *bounds, x.shape) for bounds in ([5], [-2, 5])),
        *((torch.randint_like, x, *bounds) for bounds in ([5], [-2, 5])),
        (torch.randperm, x.numel()),
    ]
    return [f(*args, generator=None) for f, *args in calls]


OPINFOS = [
    _like("rand", lambda x: torch.rand(x.shape, dtype=x.dtype)),
    _like("randperm", lambda x: torch.randperm(x.numel(), dtype=x.dtype)),
    _like("randint.wide", lambda x: torch.randint(-(2**63), 2**62, x.shape), ["int64"]),
    _like("randint.by_size", lambda x: torch.randint(x.numel() + 1, [5]), ["int64"]),
    _like("random.generator", _with_generator, ["float32"]),
    _like("random.in_place", lambda x: (x.clone().random_(), x.clone().random_(2))),
    _like("normal.number_and_tensor", lambda x: torch.normal(2.0, x.abs())),
    _like("randint_like.tensor", lambda x: torch.randint_like(x, torch.tensor(7))),
    _like("normal.of_numbers", lambda x: torch.normal(2.0, 3.0, x.shape, dtype=x.dtype)),
    _like(
        "bernoulli.in_place", lambda x: (x.clone().bernoulli_(0.2), x.clone().bernoulli_(x.float().sigmoid()))
    ),
    _like("aten.native_dropout.train", lambda x: aten.native_dropout(x, 0.3, True), _FLOATS),
    _like(
        "aten.rrelu_with_noise_functional",
        lambda x: aten.rrelu_with_noise_functional(x, torch.zeros_like(x), 0.1, 0.6, True),
        _FLOATS,
    ),
    _like(
        "prims.uniform",
        lambda x: prims.uniform(x.shape, low=-1.0, high=3.0, dtype=x.dtype, device=_CPU, stride=x.stride()),
        _FLOATS,
    ),
    _like(
        "prims.normal",
        lambda x: prims.normal(x.shape, mean=1.0, std=3.0, dtype=x.dtype, device=_CPU, requires_grad=False),
        _FLOATS,
    ),
    *(
        opinfo(f.__name__, f, lambda m: [(m(3, 4, low=0.1, high=top),) for top in (1, 9, 200)], _FLOATS)
        for f in (torch.poisson, torch._standard_gamma, torch._sample_dirichlet)
    ),
    opinfo(
        "binomial",
        torch.binomial,
        lambda m: [(m(3, 4, low=0, high=top).round(), m(3, 4, low=0, high=1)) for top in (9, 900)],
        _FLOATS,
    ),
]
