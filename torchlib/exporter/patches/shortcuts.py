"""Quick output shapes for common layers. With dynamic sizes, PyTorch would decompose them to find out."""

import functools
from typing import Any
from unittest import mock

import torch

from torchlib._torch import check, decomposition_table, symbolic_fake_kernels

aten = torch.ops.aten
_ACTIVATIONS = ("relu", "leaky_relu", "silu", "gelu", "hardswish", "hardsigmoid", "hardtanh")
_BATCH_NORM = aten._native_batch_norm_legit_no_training.default


def _like_the_input(target: Any, mode: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    with mode:
        if not (x.is_floating_point() and x.is_cpu):
            return decomposition_table[target](x, *args, **kwargs)
        y = x * 1  # PyTorch has a short cut of its own for this
        if target is not _BATCH_NORM:
            return y
        for statistic in filter(torch.is_tensor, args):
            check(statistic.numel() == x.size(1), lambda: "a batch norm needs one number for each channel")
        return y, x.new_empty(0), x.new_empty(0)


def quick_fakes() -> Any:
    targets = [_BATCH_NORM, *(getattr(aten, name).default for name in _ACTIVATIONS)]
    kernels = {target: functools.partial(_like_the_input, target) for target in targets}
    return mock.patch.dict(symbolic_fake_kernels(), kernels)
