"""Activations and other elementwise ops."""

import torch
import torch.nn.functional as F


def _activations(count=1):
    return tuple(torch.randn(8, 64, 64, 64) for _ in range(count))


WORKLOADS = {
    "mish": lambda: (F.mish, _activations()),
    "softplus": lambda: (F.softplus, _activations()),
    "hardswish": lambda: (F.hardswish, _activations()),
    "gelu": lambda: (F.gelu, _activations()),
    "prelu": lambda: (F.prelu, (*_activations(), torch.rand(64))),
    "fourth_power": lambda: (lambda x: x**4, _activations()),
    "where": lambda: (lambda x, y: torch.where(x > y, x, y), _activations(2)),
    "atan2": lambda: (torch.atan2, _activations(2)),
}
