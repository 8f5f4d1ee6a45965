"""Activations and other elementwise ops."""

import torch
import torch.nn.functional as F


def _maps(n, count=1, draw=torch.randn):
    return tuple(draw(n(8, 2), 64, n(64, 8), n(64, 8)) for _ in range(count))


def _complex_quotient(a, b):
    return torch.view_as_real(torch.view_as_complex(a) / torch.view_as_complex(b))


WORKLOADS = {
    "mish": lambda n: (F.mish, _maps(n)),
    "softplus": lambda n: (F.softplus, _maps(n)),
    "hardswish": lambda n: (F.hardswish, _maps(n)),
    "gelu": lambda n: (F.gelu, _maps(n)),
    "sigmoid": lambda n: (torch.sigmoid, _maps(n)),
    "logsigmoid": lambda n: (F.logsigmoid, _maps(n)),
    "prelu": lambda n: (F.prelu, (*_maps(n), torch.rand(64))),
    "fourth power": lambda n: (lambda x: x**4, _maps(n)),
    "where": lambda n: (lambda x, y: torch.where(x > y, x, y), _maps(n, 2)),
    "atan2": lambda n: (torch.atan2, _maps(n, 2)),
    "log1p": lambda n: (torch.log1p, _maps(n, draw=torch.rand)),
    "log2": lambda n: (torch.log2, _maps(n, draw=torch.rand)),
    "float remainder": lambda n: (lambda x: x % 0.3, _maps(n)),
    "float floor division": lambda n: (lambda x: x // 0.3, _maps(n)),
    "complex division": lambda n: (
        _complex_quotient,
        tuple(torch.randn(n(512, 8), 512, 2) for _ in range(2)),
    ),
}
