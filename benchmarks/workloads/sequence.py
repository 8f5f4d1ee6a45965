"""Products, attention, bags of embeddings and recurrent layers."""

import torch
import torch.nn.functional as F
from torch import nn

R = torch.randn


def _bags(count: int) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    bags = nn.EmbeddingBag(10_000, 64)
    offsets = torch.randint(20 * count, (count,)).sort().values
    offsets[0] = 0
    return bags, (torch.randint(10_000, (20 * count,)), offsets)


def _einsum(equation: str, *shapes: tuple[int, ...]) -> tuple[object, tuple[torch.Tensor, ...]]:
    return lambda *tensors: torch.einsum(equation, *tensors), tuple(R(shape) for shape in shapes)


WORKLOADS = {
    "EmbeddingBag, ragged mean": lambda n: _bags(n(2000, 16)),
    "EmbeddingBag, rows of a matrix": lambda n: (
        nn.EmbeddingBag(10_000, 64, mode="sum"),
        (torch.randint(10_000, (n(2000, 16), 20)),),
    ),
    "matrix times vector": lambda n: (torch.mv, (R(n(2048, 32), 512), R(512))),
    "avg_pool1d": lambda n: (nn.AvgPool1d(25, 1, 12), (R(n(8, 2), 64, n(512, 48)),)),
    "einsum, channel mixing": lambda n: _einsum(
        "oi,bihw->bohw", (32, 32), (n(8, 2), 32, n(64, 16), n(64, 16))
    ),
    "einsum, three operands": lambda n: _einsum(
        "ij,jk,bk->bi", *[(n(512, 64), n(512, 64))] * 2, (n(16, 4), n(512, 64))
    ),
    "attention, masked": lambda n: (
        F.scaled_dot_product_attention,
        (*(R(n(4, 2), 8, n(256, 16), 64) for _ in range(3)), R(n(4, 2), 1, n(256, 16), n(256, 16)) > -1),
    ),
    "attention, grouped heads, one query": lambda n: (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True),
        (R(n(4, 2), 32, 1, 64), *(R(n(4, 2), 8, n(1024, 32), 64) for _ in range(2))),
    ),
    "LSTM, bidirectional": lambda n: (nn.LSTM(128, 128, 2, bidirectional=True), (R(32, n(16, 2), 128),)),
}
