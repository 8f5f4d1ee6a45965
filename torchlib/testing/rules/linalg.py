"""Factorisations are judged by what they reconstruct, and resized matrices get their structure back."""

from dataclasses import replace

import torch
from torch import Tensor

from torchlib.testing import Sample, judge, repair, skip


def _gram(columns: Tensor) -> Tensor:
    return columns.mH @ columns


def _product(u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    rank = s.shape[-1]
    return u[..., :rank] * s.unsqueeze(-2) @ vh[..., :rank, :]


def svd(sample: Sample, u: Tensor, s: Tensor, vh: Tensor) -> list[Tensor]:
    return [s, _product(u, s, vh), _gram(u), _gram(vh.mH)]


def svd_with_v(sample: Sample, u: Tensor, s: Tensor, v: Tensor) -> list[Tensor]:
    return svd(sample, u, s, v.mH)


def eigh(sample: Sample, values: Tensor, vectors: Tensor) -> list[Tensor]:
    return [values, _product(vectors, values, vectors.mH), _gram(vectors)]


def spectrum(sample: Sample, values: Tensor) -> list[Tensor]:
    """Eigenvalues come in any order. Sorted projections are continuous in them, unlike a sorted list."""
    return [(values * direction).real.sort().values for direction in (1, 1j, 0.6 + 0.8j)]


def eig(sample: Sample, values: Tensor, vectors: Tensor) -> list[Tensor]:
    residual = sample.input.to(vectors.dtype) @ vectors - vectors * values.unsqueeze(-2)
    return [*spectrum(sample, values), residual, torch.linalg.vector_norm(vectors, dim=-2)]


def qr(sample: Sample, q: Tensor, r: Tensor) -> list[Tensor]:
    if sample.argument(1, "mode") == "r":
        return [_gram(r), r.tril(-1)]
    return [q @ r, _gram(q), r.tril(-1)]


def reflectors(sample: Sample, packed: Tensor, tau: Tensor) -> list[Tensor]:
    rank = tau.shape[-1]
    q = torch.linalg.householder_product(packed[..., :rank], tau)
    return [q @ packed[..., :rank, :].triu(), _gram(q)]


def plu(sample: Sample, p: Tensor, lower: Tensor, upper: Tensor) -> list[Tensor]:
    if not p.numel():  # without pivoting the factors are unique
        return [lower, upper]
    triangles = [lower.triu(), upper.tril(-1)]
    return [p @ lower @ upper, _gram(p), p * (1 - p), *triangles]


def packed_lu(sample: Sample, packed: Tensor, pivots: Tensor, *info: Tensor) -> list[Tensor]:
    p, lower, upper = torch.lu_unpack(packed, pivots)
    return [p @ lower @ upper, *info]


def packed_ldl(sample: Sample, packed: Tensor, pivots: Tensor, *info: Tensor) -> list[Tensor]:
    """The inverse that the factors stand for."""
    if ((pivots == 0) | (pivots.abs() > packed.shape[-1])).any():
        raise IndexError("a pivot is out of range")
    identity = torch.eye(packed.shape[-1], dtype=packed.dtype).expand_as(packed)
    hermitian = sample.kwargs.get("hermitian", False)
    return [torch.linalg.ldl_solve(packed, pivots, identity, hermitian=hermitian), *info]


def _dominant(matrix: Tensor) -> Tensor:
    """Well conditioned, and so are both its triangles."""
    if not matrix.numel():
        return matrix
    return matrix + torch.eye(*matrix.shape[-2:], dtype=matrix.dtype) * (1 + matrix.abs().sum(-1).max())


def invertible(sample: Sample) -> Sample:
    # Reversing the rows keeps the condition number and makes pivoting necessary.
    return replace(sample, input=_dominant(sample.input).flip(-2))


def hermitian(sample: Sample) -> Sample:
    return replace(sample, input=sample.input + sample.input.mH)


def positive_definite(sample: Sample) -> Sample:
    return replace(sample, input=_dominant(sample.input + sample.input.mH))


def triangular(sample: Sample) -> Sample:
    return replace(sample, input=_dominant(sample.input) / (1 + sample.input.shape[-1]))


def triangular_second(sample: Sample) -> Sample:
    matrix, *rest = sample.args
    return replace(sample, args=(triangular(replace(sample, input=matrix)).input, *rest))


def cholesky_factor(sample: Sample) -> Sample:
    *rest, matrix = sample.tensors
    matrix = _dominant(matrix + matrix.mH)
    upper = sample.argument(len(sample.tensors), "upper", False)
    return sample.with_tensors([*rest, torch.linalg.cholesky(matrix, upper=upper)])


def lu_factors(sample: Sample) -> Sample:
    matrix, _, *rest = sample.tensors
    return sample.with_tensors([*torch.linalg.lu_factor(_dominant(matrix).flip(-2)), *rest])


def lu_factors_last(sample: Sample) -> Sample:
    right, matrix, _ = sample.tensors
    return sample.with_tensors([right, *torch.linalg.lu_factor(_dominant(matrix).flip(-2))])


def ldl_factors(sample: Sample) -> Sample:
    matrix, _, right = sample.tensors
    is_hermitian = sample.kwargs.get("hermitian", False)
    matrix = _dominant(matrix + (matrix.mH if is_hermitian else matrix.mT))
    return sample.with_tensors([*torch.linalg.ldl_factor(matrix, hermitian=is_hermitian), right])


def safe_for_lapack(sample: Sample) -> Sample | None:
    """PyTorch crashes on an empty least-squares problem with these drivers."""
    is_empty = not all(tensor.numel() for tensor in sample.tensors)
    return None if is_empty and sample.kwargs.get("driver") in ("gelss", "gelsd") else sample


def without_factors(sample: Sample, *outputs: Tensor) -> list[Tensor]:
    """The LU that follows a determinant is of the matrix or of its transpose, according to its strides."""
    return list(outputs[:-2])


def tolerances_within_the_batch(sample: Sample) -> Sample | None:
    """Eager does not broadcast the tolerances of an empty matrix, as it does those of any other."""
    fit = all(x.shape in ((), sample.input.shape[:-2]) for x in sample.tensors[1:])
    return sample if sample.input.numel() or fit else None


RULES = [
    repair("linalg.matrix_rank", tolerances_within_the_batch),
    skip(
        "matrix_exp",
        dtypes=[torch.float16],
        matcher=lambda sample: torch.matrix_exp(sample.input).isnan().any(),
        reason="PyTorch's squarings overflow to NaN, where the exponential is finite or rounds to infinity",
    ),
    judge(["aten._linalg_det", "aten._linalg_slogdet"], without_factors),
    judge(["linalg.svd", "aten._linalg_svd", "prims.svd"], svd),
    judge(["svd", "svd_lowrank", "pca_lowrank"], svd_with_v),
    judge(["linalg.eigh", "aten._linalg_eigh"], eigh),
    judge("linalg.eig", eig),
    judge(["linalg.eigvals", "aten._linalg_eigvals"], spectrum),
    judge(["qr", "linalg.qr"], qr),
    judge("geqrf", reflectors),
    judge("linalg.lu", plu),
    judge(["lu", "linalg.lu_factor", "linalg.lu_factor_ex"], packed_lu),
    judge(["linalg.ldl_factor", "linalg.ldl_factor_ex"], packed_ldl),
    repair(["linalg.inv", "linalg.inv_ex", "linalg.solve", "linalg.solve_ex"], invertible),
    repair(["linalg.matrix_power", "linalg.cond", "linalg.lstsq*", "linalg.slogdet", "logdet"], invertible),
    repair(["linalg.eigh", "linalg.eigvalsh", "linalg.*.hermitian"], hermitian),
    repair(["cholesky", "linalg.cholesky*", "linalg.ldl_factor*"], positive_definite),
    repair("linalg.solve_triangular", triangular),
    repair("triangular_solve", triangular_second),
    repair(["cholesky_solve", "cholesky_inverse"], cholesky_factor),
    repair(["lu_unpack", "linalg.lu_solve"], lu_factors),
    repair("lu_solve", lu_factors_last),
    repair("linalg.lstsq*", safe_for_lapack),
    repair("linalg.ldl_solve", ldl_factors),
]
