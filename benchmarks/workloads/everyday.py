"""The layers and ops of ordinary models, for most of which there is one obvious lowering."""

import torch
import torch.nn.functional as F
from torch import nn, randint, randn


def _causal_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def _heads(n):
    return tuple(randn(2, 8, n(256, 16), 64) for _ in range(3))


def _tokens(n):
    return (randn(n(8, 2), n(128, 8), 768),)


def _maps(n):
    return (randn(n(4, 2), 64, n(56, 14), n(56, 14)),)


def _swap_halves(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def _excite(x, weight):
    return x * (x.mean((2, 3)) @ weight).sigmoid()[..., None, None]


WORKLOADS = {
    "attention": lambda n: (F.scaled_dot_product_attention, _heads(n)),
    "attention, causal": lambda n: (_causal_attention, _heads(n)),
    "layer_norm": lambda n: (nn.LayerNorm(768), _tokens(n)),
    "layer_norm of a sum": lambda n: (lambda x, y: F.layer_norm(x + y, [768]), _tokens(n) + _tokens(n)),
    "batch_norm": lambda n: (nn.BatchNorm2d(64), _maps(n)),
    "softmax": lambda n: (lambda x: x.softmax(-1), (randn(8, n(256, 32), n(256, 32)),)),
    "embedding": lambda n: (nn.Embedding(8000, 256), (randint(8000, (n(16, 2), n(256, 16))),)),
    "gather": lambda n: (
        lambda x, i: x.gather(1, i),
        (randn(n(512, 8), 1024), randint(1024, (n(512, 8), 256))),
    ),
    "index_select": lambda n: (
        lambda x, i: x.index_select(1, i),
        (randn(n(512, 16), 1024), randint(1024, (n(256, 32),))),
    ),
    "masked_fill": lambda n: (
        lambda x, mask: x.masked_fill(mask, -1e9),
        (randn(2, 8, n(256, 32), n(256, 32)), torch.ones(n(256, 32), n(256, 32)).triu(1) > 0),
    ),
    "where, broadcast": lambda n: (
        torch.where,
        (randn(n(16, 2), n(256, 16), 1) > 0, randn(n(16, 2), n(256, 16), 256), randn(256)),
    ),
    "chunk and cat": lambda n: (_swap_halves, (randn(n(8, 2), 8, n(256, 16), 64),)),
    "reflection pad": lambda n: (nn.ReflectionPad2d(1), _maps(n)),
    "tril": lambda n: (torch.tril, (randn(16, n(256, 32), n(256, 32)),)),
    "topk": lambda n: (lambda x: x.topk(50), (randn(n(16, 2), n(32000, 4000)),)),
    "mean of tokens": lambda n: (lambda x: x.mean(1), _tokens(n)),
    "var": lambda n: (lambda x: x.var(-1), _tokens(n)),
    "nearest resize": lambda n: (nn.Upsample(scale_factor=2), _maps(n)),
    "avg_pool2d": lambda n: (nn.AvgPool2d(2), _maps(n)),
    "max_pool2d": lambda n: (nn.MaxPool2d(3, 2, 1), _maps(n)),
    "squeeze and excite": lambda n: (_excite, (*_maps(n), randn(64, 64))),
    "GRU": lambda n: (nn.GRU(128, 128, batch_first=True), (randn(n(16, 2), 32, 128),)),
}
