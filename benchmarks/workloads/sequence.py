"""Products, attention, bags of embeddings and recurrent layers."""

import torch
import torch.nn.functional as F
from torch import nn

R = torch.randn


def _bags(mode: str) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    offsets = torch.randint(40_000, (2000,)).sort().values
    offsets[0] = 0
    return nn.EmbeddingBag(10_000, 64, mode=mode), (torch.randint(10_000, (40_000,)), offsets)


def _einsum(equation: str, *shapes: tuple[int, ...]) -> tuple[object, tuple[torch.Tensor, ...]]:
    return lambda *tensors: torch.einsum(equation, *tensors), tuple(R(shape) for shape in shapes)


WORKLOADS = {
    "EmbeddingBag, ragged mean": lambda: _bags("mean"),
    "EmbeddingBag, rows of a matrix": lambda: (
        nn.EmbeddingBag(10_000, 64, mode="sum"),
        (torch.randint(10_000, (2000, 20)),),
    ),
    "einsum, channel mixing": lambda: _einsum("oi,bihw->bohw", (32, 32), (8, 32, 64, 64)),
    "einsum, three operands": lambda: _einsum("ij,jk,bk->bi", (512, 512), (512, 512), (16, 512)),
    "attention, masked": lambda: (
        F.scaled_dot_product_attention,
        (R(4, 8, 256, 64), R(4, 8, 256, 64), R(4, 8, 256, 64), R(4, 1, 256, 256) > -1),
    ),
    "attention, grouped heads, one query": lambda: (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True),
        (R(4, 32, 1, 64), R(4, 8, 1024, 64), R(4, 8, 1024, 64)),
    ),
    "LSTM, bidirectional": lambda: (nn.LSTM(128, 128, 2, bidirectional=True), (R(64, 8, 128),)),
}
