"""The layers and ops of ordinary models, for most of which there is one obvious lowering."""

import torch
import torch.nn.functional as F
from torch import nn, randint, randn


def _causal_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def _heads(*shape):
    return tuple(randn(shape) for _ in range(3))


def _swap_halves(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def _excite(x, weight):
    return x * (x.mean((2, 3)) @ weight).sigmoid()[..., None, None]


WORKLOADS = {
    "attention": lambda: (F.scaled_dot_product_attention, _heads(2, 8, 256, 64)),
    "attention, causal and short": lambda: (_causal_attention, _heads(1, 4, 16, 32)),
    "layer_norm": lambda: (nn.LayerNorm(768), (randn(8, 128, 768),)),
    "batch_norm": lambda: (nn.BatchNorm2d(64), (randn(4, 64, 56, 56),)),
    "softmax": lambda: (lambda x: x.softmax(-1), (randn(8, 256, 256),)),
    "embedding": lambda: (nn.Embedding(8000, 256), (randint(8000, (16, 256)),)),
    "gather": lambda: (lambda x, i: x.gather(1, i), (randn(512, 1024), randint(1024, (512, 256)))),
    "index_select": lambda: (lambda x, i: x.index_select(1, i), (randn(512, 1024), randint(1024, (256,)))),
    "masked_fill": lambda: (
        lambda x, mask: x.masked_fill(mask, -1e9),
        (randn(2, 8, 256, 256), torch.ones(256, 256).triu(1) > 0),
    ),
    "where, broadcast": lambda: (torch.where, (randn(16, 256, 1) > 0, randn(16, 256, 256), randn(256))),
    "chunk and cat": lambda: (_swap_halves, (randn(8, 8, 256, 64),)),
    "reflection pad": lambda: (nn.ReflectionPad2d(1), (randn(4, 64, 56, 56),)),
    "tril": lambda: (torch.tril, (randn(16, 256, 256),)),
    "topk": lambda: (lambda x: x.topk(50), (randn(16, 32000),)),
    "mean of tokens": lambda: (lambda x: x.mean(1), (randn(16, 128, 768),)),
    "var": lambda: (lambda x: x.var(-1), (randn(8, 128, 768),)),
    "nearest resize": lambda: (nn.Upsample(scale_factor=2), (randn(1, 64, 64, 64),)),
    "avg_pool2d": lambda: (nn.AvgPool2d(2), (randn(4, 64, 56, 56),)),
    "squeeze and excite": lambda: (_excite, (randn(4, 64, 56, 56), randn(64, 64))),
    "GRU": lambda: (nn.GRU(128, 128, batch_first=True), (randn(8, 32, 128),)),
}
