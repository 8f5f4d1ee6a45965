"""Factorisations, of many small matrices and of one large one."""

import torch


def _covariances(*shape):
    a = torch.randn(shape)
    return a @ a.mT + torch.eye(shape[-1])


def _square_root(a):
    values, vectors = torch.linalg.eigh(a)
    return vectors * values.sqrt()[..., None, :] @ vectors.mT


WORKLOADS = {
    "det 4x4 batched": lambda n: (torch.linalg.det, (_covariances(n(16384, 64), 4, 4),)),
    "logdet 16x16 batched": lambda n: (torch.logdet, (_covariances(n(1024, 32), 16, 16) / 16,)),
    "inv 4x4 batched": lambda n: (torch.linalg.inv, (_covariances(n(8192, 64), 4, 4),)),
    "inv": lambda n: (torch.linalg.inv, (_covariances(n(256, 32), n(256, 32)),)),
    "cholesky 4x4 batched": lambda n: (torch.linalg.cholesky, (_covariances(n(16384, 64), 4, 4),)),
    "eigh": lambda n: (_square_root, (_covariances(n(256, 32), n(256, 32)),)),
    "pinv 4x3 batched": lambda n: (
        torch.linalg.pinv,
        (torch.randn(n(1024, 64), 4, 3) + 8 * torch.eye(4, 3),),
    ),
    "matrix_exp": lambda n: (torch.linalg.matrix_exp, (torch.randn(n(256, 32), n(256, 32)) / 16,)),
}
