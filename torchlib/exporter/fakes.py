"""Output shapes for the ops whose fake kernel in PyTorch is wrong, missing or static."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from torchlib._torch import fake_kernels

aten = torch.ops.aten
_ORIGINALS = dict(fake_kernels)


def _unique_consecutive(
    mode: Any, target: Any, x: Any, return_inverse: bool = False, return_counts: bool = False, dim: Any = None
) -> Any:
    """PyTorch's gives the result too many axes for `dim=-1`."""
    dim = None if dim is None or not x.ndim else dim % x.ndim
    return _ORIGINALS[target](mode, target, x, return_inverse, return_counts, dim)


def _ctc_loss(mode: Any, _: Any, log_probs: Any, *args: Any, **kwargs: Any) -> Any:
    """The second result serves only the backward pass."""
    return log_probs.new_empty(log_probs.shape[1]), log_probs.new_empty(0)


def _histogram(mode: Any, _: Any, x: Any, bins: Any = 100, **kwargs: Any) -> Any:
    count = bins.shape[0] - 1 if isinstance(bins, torch.Tensor) else bins
    return x.new_empty(count), x.new_empty(count + 1)


_REPAIRS = {
    aten.unique_consecutive.default: _unique_consecutive,
    aten._ctc_loss.default: _ctc_loss,
    aten._ctc_loss.Tensor: _ctc_loss,
    aten.histogram.bin_ct: _histogram,
    aten.histogram.bins_tensor: _histogram,
}


@contextlib.contextmanager
def repaired_fakes() -> Iterator[None]:
    earlier = {target: fake_kernels[target] for target in _REPAIRS if target in fake_kernels}
    fake_kernels.update(_REPAIRS)
    try:
        yield
    finally:
        for target in _REPAIRS:
            del fake_kernels[target]
        fake_kernels.update(earlier)
