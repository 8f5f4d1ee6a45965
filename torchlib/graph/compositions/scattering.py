"""Scatters that reduce, from simpler scatters."""

import math

import torch

from torchlib.graph.context import op
from torchlib.graph.control import loop
from torchlib.graph.legalise import downgrade
from torchlib.graph.tensors import full, iota, reshape
from torchlib.graph.value import Value

_COMBINE = {"add": op.Add, "mul": op.Mul, "max": op.Max, "min": op.Min}


@downgrade("ScatterElements")
def _in_rounds(x: Value, index: Value, updates: Value, reduction: str, axis: int = 0) -> Value:
    """Each round takes one of the updates that wait for a place, so that no write repeats."""
    combine = _COMBINE[reduction]
    if x.dtype == torch.bool:
        combine = op.Or if reduction in ("add", "max") else op.And

    def one_round(_: Value, flat: Value, slots: Value, waiting: Value) -> list[Value]:
        turns = iota(slots.size(0))
        won = op.Gather(op.ScatterElements(full([x.numel], 0, torch.int64), slots, turns), slots) == turns
        places, values = op.Compress(slots, won), op.Compress(waiting, won)
        flat = op.ScatterElements(flat, places, combine(op.Gather(flat, places), values))
        return [flat, op.Compress(slots, ~won), op.Compress(waiting, ~won)]

    slots = op.GatherElements(reshape(iota(x.numel), x.shape), index, axis=axis)
    state = [reshape(y, [-1]) for y in (x, slots, updates)]
    return reshape(
        loop(None, one_round, state, proceed=lambda _, s, __: s.size(0) > 0, resizes=True)[0], x.shape
    )


@downgrade("ScatterND")
def scatter_rows(x: Value, indices: Value, updates: Value, reduction: str) -> Value:
    """As a scatter of single elements into the flattened tensor, which is twice as fast as along an axis."""
    depth = int(indices.size(-1))
    rows, width = math.prod(x.shape[:depth]), math.prod(x.shape[depth:])
    if depth > 1:  # a look-up wraps each coordinate, and checks its range
        indices = op.GatherND(reshape(iota(rows), x.shape[:depth]), indices)[..., None]
    flat = (op.Reshape(y, [-1]) for y in (x, indices * width + iota(width), updates))
    return reshape(op.ScatterElements(*flat, reduction=reduction), x.shape)
