"""Factorisations, of many small matrices and of one large one."""

import torch


def _covariances(*shape):
    a = torch.randn(shape)
    return a @ a.mT + torch.eye(shape[-1])


def _square_root(a):
    values, vectors = torch.linalg.eigh(a)
    return vectors * values.sqrt()[..., None, :] @ vectors.mT


WORKLOADS = {
    "det 4x4 batched": lambda: (torch.linalg.det, (_covariances(16384, 4, 4),)),
    "logdet 16x16 batched": lambda: (torch.logdet, (_covariances(1024, 16, 16) / 16,)),
    "inv 4x4 batched": lambda: (torch.linalg.inv, (_covariances(8192, 4, 4),)),
    "inv 256": lambda: (torch.linalg.inv, (_covariances(256, 256),)),
    "cholesky 4x4 batched": lambda: (torch.linalg.cholesky, (_covariances(16384, 4, 4),)),
    "eigh 256": lambda: (_square_root, (_covariances(256, 256),)),
    "pinv 4x3 batched": lambda: (torch.linalg.pinv, (torch.randn(1024, 4, 3) + 8 * torch.eye(4, 3),)),
    "matrix_exp 256": lambda: (torch.linalg.matrix_exp, (torch.randn(256, 256) / 16,)),
}
