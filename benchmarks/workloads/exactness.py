"""Ops that take longer than in stock, whose lowering loses NaN, tails, digits or concurrent updates."""

import torch
from torch import nn, randint, randn

WORKLOADS = {
    "sigmoid": lambda: (torch.sigmoid, (randn(4, 64, 56, 56),)),
    "amax": lambda: (lambda x: x.amax(-1), (randn(512, 2048),)),
    "max_pool2d": lambda: (nn.MaxPool2d(3, 2, 1), (randn(4, 64, 56, 56),)),
    "float remainder": lambda: (lambda x: x % 0.25, (randn(4, 64, 56, 56),)),
    "index_add, repeated rows": lambda: (
        lambda x, index, rows: x.index_add(0, index, rows),
        (randn(2000, 64), randint(2000, (20_000,)), randn(20_000, 64)),
    ),
}
