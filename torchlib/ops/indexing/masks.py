"""Finding, reading and writing the elements that a mask selects."""

import math
from collections.abc import Sequence

import torch

from torchlib.authoring import Bool, Int64, Size, TAny, Value, broadcast, cast, op, reshape, torch_op
from torchlib.ops.indexing.gathering import unexpand
from torchlib.ops.indexing.targets import Targets
from torchlib.ops.shape.views import at_least_1d, flat


def flat_positions(mask: Value) -> Value:
    """Where a mask is set, in row-major order."""
    return op.Squeeze(op.NonZero(flat(mask)), [0])


def _coordinates(x: Value) -> Value:
    """One row for each axis. A 0-d tensor counts as 1-d."""
    return op.NonZero(at_least_1d(cast(x, torch.bool)))


@torch_op(("aten::nonzero", "aten::argwhere"), trace_only=True)
def aten_nonzero(self: TAny) -> Int64:
    return _coordinates(self)[: self.rank].mT


@torch_op(("aten::nonzero_numpy", "aten::where"), trace_only=True)
def aten_nonzero_by_axis(self: TAny) -> Sequence[Int64]:
    coordinates = _coordinates(self)
    return [coordinates[axis] for axis in range(max(self.rank, 1))]


@torch_op("aten::nonzero_static", trace_only=True)
def aten_nonzero_static(self: TAny, size: Size, fill_value: int = -1) -> Int64:
    found = _coordinates(self)[:, :size]
    return op.Pad(found, [0, 0, 0, size - found.size(1)], fill_value)[: self.rank].mT


@torch_op("aten::masked_select", trace_only=True)
def aten_masked_select(self: TAny, mask: Bool) -> TAny:
    rows, chosen = _as_rows(*broadcast(self, mask))
    return flat(op.Compress(rows, chosen, axis=0))


@torch_op("aten::masked_scatter", trace_only=True)
def aten_masked_scatter(self: TAny, mask: Bool, source: TAny) -> TAny:
    x, mask = broadcast(self, mask)
    rows, chosen = _as_rows(x, mask)
    targets = Targets.slices(rows, 0, flat_positions(chosen))
    shape = targets.shape(rows)
    return reshape(targets.write(rows, reshape(flat(source)[: math.prod(shape)], shape)), x.shape)


def _as_rows(x: Value, mask: Value) -> tuple[Value, Value]:
    """`x` as the longest rows that the mask is known to take whole, and a 1-d mask of those rows."""
    shared = unexpand(mask, x, range(x.rank))[1]
    cut = max((axis + 1 for axis in range(x.rank) if axis not in shared), default=0)
    rows = [math.prod(x.shape[:cut]), math.prod(x.shape[cut:])]
    return reshape(x, rows[: 1 + (cut < x.rank)]), flat(unexpand(mask, x, range(cut, x.rank))[0])
