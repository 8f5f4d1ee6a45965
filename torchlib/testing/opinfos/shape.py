"""Shape, indexing and creation ops in the forms that `op_db` does not reach."""

from collections.abc import Callable
from typing import Any

import torch

from torchlib.testing import SampleInput, opinfo

aten, prims, T = torch.ops.aten, torch.ops.prims, torch.tensor
CPU = {"device": torch.device("cpu"), "requires_grad": False}


def _on_a_block(name: str, function: Callable[[torch.Tensor], Any]) -> Any:
    return opinfo(name, function, lambda make: [(make(3, 4, 6),)])


def _same_width(x: torch.Tensor) -> torch.dtype:
    return {1: torch.int8, 2: torch.int16, 4: torch.int32}.get(x.itemsize, torch.int64)


def _masked(make: Any) -> list[tuple[Any, ...]]:
    rows, plane = make(3, dtype=torch.bool), make(4, 5, dtype=torch.bool)
    return [(make(3, 4, 5), [rows]), (make(3, 4, 5), [None, plane]), (make(3, 4, 5), [T([0]), plane])]


_OF_A_BLOCK: dict[str, Callable[[torch.Tensor], Any]] = {
    "view.dtype": lambda x: (x.view(_same_width(x)), x.view(torch.uint8), prims.view_of_dtype(x, x.dtype)),
    "view.aliases": lambda x: (aten._unsafe_view(x, [-1, 2]), aten._reshape_copy(x, [-1]), prims.view_of(x)),
    "transpose.aliases": lambda x: (x.swapaxes(0, 2), x.swapdims(1, -1), x.adjoint()),
    "movedim.aliases": lambda x: (x.moveaxis(0, -1), x.moveaxis((0, 1), (2, 0))),
    "cat.aliases": lambda x: (torch.concat([x, x], 1), torch.concatenate([x, x]), prims.cat([x, x], 2)),
    "fill.tensor": lambda x: aten.fill.Tensor(x, x[0, 0, 0]),
    "arange.inclusive": lambda x: (aten.range.step(0, 2, 0.5), aten.range.step(7, 0, -2, dtype=torch.int32)),
    "vstack.alias": lambda x: torch.row_stack([x, x]),
    "diagonal.fill": lambda x: (x[0].mT.clone().fill_diagonal_(1, True), x[0].clone().fill_diagonal_(0)),
    "split.unsafe_sizes": lambda x: x.unsafe_split_with_sizes([1, x.size(1) - 1], 1),
    "narrow.by_tensor": lambda x: aten.narrow.Tensor(x, 1, T(1), 2),
    "meshgrid.default": lambda x: aten.meshgrid([x[0, 0], x[0, :, 0]]),
    "nonzero.by_axis": lambda x: (aten.where(x), aten.nonzero_numpy(x)),
    "reflection_pad": lambda x: (
        aten.reflection_pad1d(x, [-1, 2]),
        aten.reflection_pad2d(x, [1, 2, 1, -1]),
        aten.reflection_pad3d(x[None], [1] * 6),
    ),
    "replication_pad": lambda x: (
        aten.replication_pad1d(x, [-1, 7]),
        aten.replication_pad2d(x, [1, 2, 1, -1]),
        aten.replication_pad3d(x[None], [1] * 6),
    ),
    "_pad_circular": lambda x: aten._pad_circular(x, [2, -1]),
    "prims.reshape": lambda x: (prims.reshape(x, [x.numel()]), prims.split_dim(x, 2, 2)),
    "prims.collapse": lambda x: (prims.collapse(x, 0, 1), prims.collapse_view(x, 1, 2)),
    "prims.squeeze": lambda x: prims.squeeze(x[None, :, None], [0, 2]),
    "prims.broadcast_in_dim": lambda x: prims.broadcast_in_dim(x[0, 0], [2, x.size(2), 3], [1]),
    "prims.transpose": lambda x: (prims.transpose(x, [2, 0, 1]), prims.rev(x, [0, 2])),
    "prims.as_strided_scatter": lambda x: prims.as_strided_scatter(x, x[0, 0, :2], [2], [3], 1),
    "prims.fill": lambda x: (prims.fill(x, 1), prims.scalar_tensor(1, dtype=x.dtype, device=x.device)),
    "prims.iota": lambda x: prims.iota(x.size(0), start=2, step=-3, dtype=torch.int32, **CPU),
    "prims.empty": lambda x: (
        prims.empty_strided([2, 3], [1, 2], dtype=x.dtype, **CPU).fill_(1),
        prims.empty_permuted([2, 3], [1, 0], dtype=x.dtype, **CPU).fill_(1),
    ),
    "as_strided.transposed": lambda x: x.clone().transpose(0, 2)[1:].as_strided((2, 2), (1, 2)),
}

OPINFOS = [
    *(_on_a_block(name, function) for name, function in _OF_A_BLOCK.items()),
    opinfo("__getitem__.masks", aten.index.Tensor, _masked),
    opinfo("index_put.masks", lambda x, at: aten.index_put(x, at, x[0, 0, 0], True), _masked),
    opinfo(
        "_unsafe_index",
        lambda x, at: (aten._unsafe_index(x, [None, at]), aten._unsafe_index_put(x, [at], x[0], True)),
        lambda make: [(make(3, 4), T([2, 0, 2]))],
    ),
    opinfo(
        "repeat_interleave.positions",
        torch.repeat_interleave,
        lambda make: [(make(5, low=0, high=4),), SampleInput(T([2, 0, 1]), output_size=3)],
        ["int32", "int64"],
    ),
]
