"""Reductions, scans, ordering and losses."""

import math

import torch
import torch.nn.functional as F
from torch import randint, randn


def _rows(n, draw=randn):
    return (draw(n(512, 32), n(4096, 256)),)


def _distinct(*shape):
    return torch.randperm(math.prod(shape)).view(shape).float()


WORKLOADS = {
    "logsumexp": lambda n: (lambda x: x.logsumexp(-1), _rows(n)),
    "amax": lambda n: (lambda x: x.amax(-1), _rows(n)),
    "std": lambda n: (lambda x: x.std((2, 3)), (randn(n(8, 2), 64, n(56, 14), n(56, 14)),)),
    "cumsum": lambda n: (lambda x: x.cumsum(-1), _rows(n)),
    "cumsum, one row": lambda n: (lambda x: x.cumsum(0), (randn(n(1_000_000, 10_000)),)),
    "cummax": lambda n: (lambda x: x.cummax(-1), _rows(n)),
    "count a mask": lambda n: (lambda x: (x > 0).sum(-1), _rows(n)),
    "argmax of logits": lambda n: (lambda x: x.argmax(-1), (randn(n(64, 2), 32000),)),
    "sort": lambda n: (lambda x: x.sort(-1), (_distinct(n(256, 8), n(1024, 128)),)),
    "cdist": lambda n: (torch.cdist, (randn(n(1024, 64), 64), randn(n(1024, 64), 64))),
    "cross_entropy": lambda n: (F.cross_entropy, (randn(n(256, 4), 8000), randint(8000, (n(256, 4),)))),
    "binary cross-entropy": lambda n: (F.binary_cross_entropy_with_logits, _rows(n) + _rows(n, torch.rand)),
}
