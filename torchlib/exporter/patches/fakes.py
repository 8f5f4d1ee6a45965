"""Output shapes for the ops whose fake kernel in PyTorch is wrong, missing or static."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from torchlib._torch import fake_kernels, overriding_composites
from torchlib.exporter.patches.composites import COMPOSITES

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


def _geqrf(mode: Any, _: Any, a: Any) -> Any:
    return a.new_empty(a.shape), a.new_empty(*a.shape[:-2], torch.sym_min(*a.shape[-2:]))


def _lstsq(mode: Any, _: Any, a: Any, b: Any, rcond: Any = None, driver: str | None = None) -> Any:
    """The residuals have the shape that they have at full rank."""
    driver, (m, n) = (driver or "gelsy").lower(), a.shape[-2:]
    is_vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1])
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-1] if is_vector else b.shape[:-2])
    count, real = 1 if is_vector else b.shape[-1], a.dtype.to_real()
    return (
        a.new_empty([*batch, n] if is_vector else [*batch, n, count]),
        a.new_empty([*batch, count] if driver != "gelsy" and m > n else [0], dtype=real),
        a.new_empty([0] if driver == "gels" else a.shape[:-2], dtype=torch.int64),
        a.new_empty(
            [*a.shape[:-2], torch.sym_min(m, n)] if driver in ("gelsd", "gelss") else [0], dtype=real
        ),
    )


def _drawn_like(mode: Any, _: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    return x.new_empty(torch.broadcast_shapes(x.shape, *(y.shape for y in args if y is not None)))


def _with_mask(mode: Any, _: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)


_REPAIRS = {
    aten.fake_quantize_per_tensor_affine_cachemask.default: _with_mask,
    aten.fake_quantize_per_channel_affine_cachemask.default: _with_mask,
    aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default: _with_mask,
    aten.binomial.default: _drawn_like,
    aten._sample_dirichlet.default: _drawn_like,
    aten.geqrf.default: _geqrf,
    aten.linalg_lstsq.default: _lstsq,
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
        with overriding_composites(COMPOSITES):
            yield
    finally:
        for target in _REPAIRS:
            del fake_kernels[target]
        fake_kernels.update(earlier)
