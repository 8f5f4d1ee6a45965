"""Reductions, scans, ordering and losses."""

import torch
import torch.nn.functional as F
from torch import randint, randn

WORKLOADS = {
    "logsumexp": lambda: (lambda x: x.logsumexp(-1), (randn(512, 4096),)),
    "std": lambda: (lambda x: x.std((2, 3)), (randn(8, 64, 56, 56),)),
    "cumsum": lambda: (lambda x: x.cumsum(-1), (randn(512, 4096),)),
    "count a mask": lambda: (lambda x: (x > 0).sum(-1), (randn(512, 4096),)),
    "argmax of logits": lambda: (lambda x: x.argmax(-1), (randn(64, 32000),)),
    "sort": lambda: (lambda x: x.sort(-1), (torch.randperm(256 * 1024).view(256, 1024).float(),)),
    "cdist": lambda: (torch.cdist, (randn(1024, 64), randn(1024, 64))),
    "cross_entropy": lambda: (F.cross_entropy, (randn(256, 8000), randint(8000, (256,)))),
}
