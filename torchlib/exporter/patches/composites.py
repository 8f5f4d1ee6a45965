"""Stand-ins for composite ops that a trace gets wrong, or that stop or narrow it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchlib._torch import check, decomposition_table
from torchlib.graph import dtypes

aten = torch.ops.aten


def _cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: int | None = None) -> Tensor:
    """Without choosing a method by the number of rows."""
    return aten._cdist_forward(x1, x2, p, compute_mode)


def _cov(
    x: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """Without checking the weights' signs."""
    if x.dtype in dtypes.HALVES and (aweights is None or aweights.dtype == x.dtype):
        wide = None if aweights is None else aweights.float()
        return _cov(x.float(), correction=correction, fweights=fweights, aweights=wide).to(x.dtype)
    rows = torch.atleast_2d(x)
    weights = rows.new_ones(rows.shape[1], dtype=torch.int64) if fweights is None else fweights
    weights = weights if aweights is None else weights * aweights
    total = weights.sum()
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    centred = rows - (rows * weights).sum(1, keepdim=True) / total
    covariance = centred @ (centred * weights).mH / (total - lost).clamp(min=0)
    if rows.shape[0] == 1:
        return covariance[0, 0]
    check(rows.shape[0] != 1)  # where the result has another rank
    return covariance


def _corrcoef(x: Tensor) -> Tensor:
    covariance = _cov(x)
    if not covariance.ndim:
        return covariance / covariance
    deviation = covariance.diagonal().real.sqrt()
    ratio = covariance / deviation[:, None] / deviation
    if ratio.is_complex():
        return torch.complex(ratio.real.clamp(-1, 1), ratio.imag.clamp(-1, 1))
    return ratio.clamp(-1, 1)


def _multi_margin_loss(x: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Here and below, without the batch axis that PyTorch's traced form adds to a single loss."""
    loss = decomposition_table[aten.multi_margin_loss.default](x, target, *args, **kwargs)
    return loss if target.ndim else loss.sum()


def _multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    loss, is_target = decomposition_table[aten.multilabel_margin_loss_forward.default](x, target, reduction)
    return loss if x.ndim > 1 else loss.sum(), is_target


def _tensor_split(x: Tensor, sections: int, dim: int = 0) -> list[Tensor]:
    """Without asking which pieces are the longer ones."""
    sizes = [(x.shape[dim] + sections - 1 - at) // sections for at in range(sections)]
    return list(x.split_with_sizes(sizes, dim))


def _kron(a: Tensor, b: Tensor) -> Tensor:
    rank = max(a.ndim, b.ndim)
    pairs = [*zip(*([1] * (rank - x.ndim) + [*x.shape] for x in (a, b)))]
    outer = a.reshape([n for size, _ in pairs for n in (size, 1)])
    inner = b.reshape([n for _, size in pairs for n in (1, size)])
    return (outer * inner).reshape([m * n for m, n in pairs])


COMPOSITES: dict[Any, Callable[..., Any]] = {
    aten.multi_margin_loss.default: _multi_margin_loss,
    aten.multilabel_margin_loss_forward.default: _multilabel_margin_loss,
    aten.tensor_split.sections: _tensor_split,
    aten.kron.default: _kron,
    aten.cdist.default: _cdist,
    aten.cov.default: _cov,
    aten.corrcoef.default: _corrcoef,
}
