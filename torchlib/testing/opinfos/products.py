"""Products, and bags of embeddings."""

import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchlib.testing import opinfo

aten = torch.ops.aten
Make = Callable[..., torch.Tensor]
FLOATS = ["float16", "bfloat16", "float32", "float64"]


def _einsum(make: Make) -> Iterator[tuple[Any, ...]]:
    for equation, *shapes in [
        ("oi,bihw->bohw", (4, 3), (2, 3, 5, 6)),
        ("bqhd,bkhd->bhqk", (2, 4, 3, 5), (2, 6, 3, 5)),
        ("nj,nij->in", (5, 3), (5, 2, 3)),
        ("bd,bd->b", (4, 3), (4, 3)),
        ("...ij,...jk", (2, 1, 3, 4), (5, 4, 6)),
        ("i...i,ij->j", (3, 2, 3), (3, 4)),
        ("iij,jkk->ki", (3, 3, 2), (2, 4, 4)),
        ("ij,jk->ik", (3, 1), (4, 2)),
        ("bn,anm,bm->ba", (2, 5), (3, 5, 4), (2, 4)),
        ("aB,,c", (2, 3), (), (4,)),
        ("ijk->", (2, 3, 4)),
    ]:
        yield [make(*shape) for shape in shapes], equation


def _grouped(make: Make) -> list[tuple[Any, ...]]:
    ends = torch.tensor([8, 8, 24], dtype=torch.int32)
    return [
        (make(24, 8), make(3, 16, 8).mT, ends),
        (make(3, 16, 8), make(8, 24), ends),
        (make(16, 24), make(24, 8), ends),
        (make(3, 16, 8), make(3, 8, 24)),
    ]


def _bags(make: Make) -> list[tuple[Any, ...]]:
    indices, offsets = make(14, low=0, high=5, dtype=torch.int64), torch.tensor([0, 3, 3, 10])
    return [(make(5, 3), indices, offsets, False, mode) for mode in range(3)]


def _experts(make: Make) -> list[tuple[Any, ...]]:
    importlib.import_module("transformers.integrations.moe")  # which defines the op
    return _grouped(make)[:1]


OPINFOS = [
    opinfo("einsum.labels", lambda tensors, equation: torch.einsum(equation, tensors), _einsum),
    opinfo("ger", torch.ger, lambda make: [(make(3), make(4))]),
    opinfo("linalg.matmul", torch.linalg.matmul, lambda make: [(make(2, 3, 4), make(4))]),
    opinfo("chain_matmul", aten.chain_matmul, lambda make: [([make(2, 3), make(3, 4), make(4, 5)],)]),
    opinfo(
        "aten._trilinear",
        lambda *tensors: aten._trilinear(*tensors, [1, 3], [0], [1, 2], [2, 3]),
        lambda make: [(make(2, 3), make(4, 3, 5), make(2, 5))],
    ),
    opinfo(
        "aten._int_mm",
        aten._int_mm,
        lambda make: [(make(5, 64, low=-128, high=128), make(64, 3, low=-128, high=128))],
        ["int8"],
    ),
    opinfo(
        "aten._weight_int8pack_mm",
        aten._weight_int8pack_mm,
        lambda make: [(make(3, 32), make(4, 32, dtype=torch.int8), make(4))],
        FLOATS[:3],
    ),
    opinfo("aten._grouped_mm", aten._grouped_mm, _grouped, ["bfloat16"]),
    *(
        opinfo(f"aten.{name}", lambda *args, name=name: getattr(aten, name)(*args)[0], _bags, FLOATS)
        for name in ("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")
    ),
]
if importlib.util.find_spec("transformers"):
    OPINFOS.append(
        opinfo(
            "grouped_mm_fallback",
            lambda *args: torch.ops.transformers.grouped_mm_fallback(*args),
            _experts,
            FLOATS,
        )
    )
