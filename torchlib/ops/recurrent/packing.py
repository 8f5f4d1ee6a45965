"""Packed sequences: the steps of all sequences that are still running, in order of time."""

import torch

from torchlib.authoring import (
    Int64,
    Scalar,
    Size,
    TAny,
    Value,
    cast,
    iota,
    known,
    move_axis,
    op,
    reshape,
    size_max,
    torch_op,
)


def _count(flags: Value, axis: int) -> Value:
    return cast(op.ReduceSum(cast(flags, torch.int32), [axis], keepdims=0), torch.int64)


@torch_op("aten::_pack_padded_sequence", trace_only=True)
def aten_pack_padded_sequence(input: TAny, lengths: Int64, batch_first: bool) -> tuple[TAny, Int64]:
    running = iota(lengths[0])[:, None] < lengths  # the longest comes first
    steps = (move_axis(input, 0, 1) if batch_first else input)[: running.size(0)]
    rows = reshape(steps, [running.numel, *input.shape[2:]])
    return op.Compress(rows, reshape(running, [running.numel]), axis=0), _count(running, 1)


@torch_op("aten::_pad_packed_sequence", trace_only=True)
def aten_pad_packed_sequence(
    data: TAny, batch_sizes: Int64, batch_first: bool, padding_value: Scalar, total_length: Size
) -> tuple[TAny, Int64]:
    """A `total_length` of 0 means the longest sequence's."""
    sequences = iota(batch_sizes[0])
    if not known(total_length <= 0):
        batch_sizes = op.Pad(batch_sizes, [0, size_max(total_length - batch_sizes.size(0), 0)])
    running = sequences < batch_sizes[:, None]
    rows = op.Where(running, op.CumSum(batch_sizes, 0, exclusive=1)[:, None] + sequences, -1)
    padding = op.Expand(cast(padding_value, data.dtype), [1, *data.shape[1:]])
    padded = op.Gather(op.Concat(data, padding, axis=0), rows.mT if batch_first else rows)
    return padded, _count(running, 0)
