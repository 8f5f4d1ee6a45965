"""Decompositions of our own, for ops whose own would read values or fix a dynamic size."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torchlib._torch import check, decomposition_table, traceable_matrix_norm
from torchlib.authoring.overload import arguments_of
from torchlib.graph import dtypes

aten = torch.ops.aten
_POOLS = [getattr(aten, f"{kind}_pool{count}d").default for kind in ("avg", "max") for count in (1, 2, 3)]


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
    return covariance[0, 0] if rows.shape[0] == 1 else covariance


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


def _kron(a: Tensor, b: Tensor) -> Tensor:
    rank = max(a.ndim, b.ndim)
    pairs = [*zip(*([1] * (rank - x.ndim) + [*x.shape] for x in (a, b)))]
    outer = a.reshape([n for size, _ in pairs for n in (size, 1)])
    inner = b.reshape([n for _, size in pairs for n in (1, size)])
    return (outer * inner).reshape([m * n for m, n in pairs])


def _pool(target: Any, x: Tensor, kernel: Sequence[Any], stride: Sequence[Any] = (), *args: Any) -> Tensor:
    """A window that spans whole axes, as in `F.avg_pool2d(x, x.shape[2:])`, is a reduction at any size."""
    kind, _, count = target.__name__.partition("_pool")
    kernel = [*kernel] * (int(count[0]) // len(kernel))
    strides = [*stride] * (len(kernel) // len(stride)) if stride else kernel
    axes = zip(range(-len(kernel), 0), kernel, strides)
    pooled = {axis: taps for axis, taps, step in axes if (taps == 1) is not True or (step == 1) is not True}
    is_plain = all(
        given == argument.default for given, argument in zip(args, arguments_of(target.name())[3:])
    )
    if pooled and is_plain and all((taps == x.shape[axis]) is True for axis, taps in pooled.items()):
        return (torch.mean if kind == "avg" else torch.amax)(x, list(pooled), keepdim=True)
    fixed = x, [*map(int, kernel)], [*map(int, strides)], *args
    return aten.max_pool1d_with_indices(*fixed)[0] if target is aten.max_pool1d.default else target(*fixed)


def _chained_product(tensors: Sequence[Tensor]) -> Tensor:
    return functools.reduce(torch.matmul, tensors[1:], tensors[0].clone())


def _take_along_dim(x: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None or not x.ndim:
        return x.take(indices.flatten() if dim is None else indices)
    check(x.ndim == indices.ndim, lambda: "take_along_dim needs as many dimensions in both tensors")
    x, indices = x.movedim(dim, -1), indices.movedim(dim, -1)
    batch = torch.broadcast_shapes(x.shape[:-1], indices.shape[:-1])
    x, indices = x.expand(*batch, -1).movedim(-1, dim), indices.expand(*batch, -1).movedim(-1, dim)
    return x.gather(dim, indices % x.shape[dim])


def _fill_diagonal_(x: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    check(x.ndim > 1, lambda: "fill_diagonal_ needs at least two dimensions")
    for size in x.shape if x.ndim > 2 else ():
        check(size == x.shape[0], lambda: "beyond two dimensions, fill_diagonal_ needs equal sizes")
    rows, *others = torch.meshgrid([torch.arange(n, device=x.device) for n in x.shape], indexing="ij")
    rows = rows % (x.shape[1] + 1) if wrap else rows
    return x.masked_fill_(functools.reduce(operator.and_, (rows == at for at in others)), fill_value)


def _pad_sequence(
    sequences: Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    longest, first = functools.reduce(torch.sym_max, (x.shape[0] for x in sequences)), sequences[0]
    padded = []
    for x in sequences:
        parts = [x.to(first.dtype), first.new_full([longest - x.shape[0], *first.shape[1:]], padding_value)]
        padded.append(torch.cat(parts if padding_side == "right" else parts[::-1]))
    return torch.stack(padded, 0 if batch_first else 1)


COMPOSITES: dict[Any, Callable[..., Any]] = {
    **{target: functools.partial(_pool, target) for target in _POOLS},
    aten.linalg_multi_dot.default: _chained_product,
    aten.chain_matmul.default: _chained_product,
    aten.take_along_dim.default: _take_along_dim,
    aten.fill_diagonal_.default: _fill_diagonal_,
    aten.linalg_matrix_norm.default: traceable_matrix_norm,
    aten.multi_margin_loss.default: _multi_margin_loss,
    aten.multilabel_margin_loss_forward.default: _multilabel_margin_loss,
    aten.pad_sequence.default: _pad_sequence,
    aten._efficientzerotensor.default: aten.zeros.default,
    aten._has_same_storage_numel.default: lambda _, __: True,
    aten._new_zeros_with_same_feature_meta.default: lambda x, other, self_num_batch_dims=0: other.new_zeros(
        [*x.shape[:self_num_batch_dims], *other.shape]
    ),
    aten._shape_as_tensor.default: lambda x: torch.tensor([*x.shape], dtype=torch.int64),
    aten.kron.default: _kron,
    aten.cdist.default: lambda x1, x2, p=2.0, compute_mode=None: aten._cdist_forward(x1, x2, p, compute_mode),
    aten.cov.default: _cov,
    aten.corrcoef.default: _corrcoef,
}
