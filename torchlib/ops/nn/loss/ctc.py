"""Connectionist temporal classification, by the forward algorithm of Graves et al. (2006)."""

import math

from torchlib.authoring import (
    COMMON,
    Int64,
    TFloat,
    Value,
    cast,
    full,
    iota,
    loop,
    op,
    reshape,
    size_max,
    torch_op,
)
from torchlib.ops.nn.loss.pointwise import MEAN, reduced
from torchlib.ops.reductions.axes import flatten, reduce
from torchlib.ops.reductions.norms import aten_logsumexp


def _states(targets: Value, lengths: Value, blank: int) -> Value:
    """Each item's labels with blanks around and between them. `targets` is padded, or else concatenated."""
    starts = (
        iota(lengths.size(0)) * targets.size(1) if targets.rank > 1 else op.CumSum(lengths, 0, exclusive=1)
    )
    place = iota(size_max(reduce("ReduceMax", lengths), 0) * 2 + 1)
    is_label = (place % 2 == 1) & (place < lengths[:, None] * 2)
    labels = op.Concat(flatten(targets), [blank], axis=0)
    return op.Gather(labels, op.Where(is_label, starts[:, None] + place / 2, -1))


def _shifted(x: Value, steps: int, fill: float) -> Value:
    return op.Concat(full([x.size(0), steps], fill, x.dtype), x, axis=1)[:, :-steps]


@torch_op(("aten::ctc_loss.Tensor", "aten::ctc_loss.IntList"), trace_only=True, promote=COMMON)
def aten_ctc_loss(
    log_probs: TFloat,
    targets: Int64,
    input_lengths: Int64,
    target_lengths: Int64,
    blank: int = 0,
    reduction: int = MEAN,
    zero_infinity: bool = False,
) -> TFloat:
    frames = log_probs if log_probs.rank > 2 else log_probs[:, None]
    durations, lengths = (reshape(x, [frames.size(1)]) for x in (input_lengths, target_lengths))
    states = _states(targets, lengths, blank)
    may_skip_blank = states != _shifted(states, 2, blank)

    def advance(time: Value, alpha: Value) -> list[Value]:
        skipping = op.Where(may_skip_blank, _shifted(alpha, 2, -math.inf), -math.inf)
        ways = op.Concat(alpha[None], _shifted(alpha, 1, -math.inf)[None], skipping[None], axis=0)
        arrived = aten_logsumexp(ways, [0]) + op.GatherElements(frames[time], states, axis=1)
        return [op.Where(time < durations[:, None], arrived, alpha)]

    start = op.Where(iota(states.size(1)) == 0, full(states.shape, 0, frames.dtype), -math.inf)
    (alpha,) = loop(frames.size(0), advance, [start])
    # A path ends on the last label or on the blank after it.
    ends = (
        op.GatherElements(x, lengths[:, None] * 2, axis=1) for x in (alpha, _shifted(alpha, 1, -math.inf))
    )
    loss = -aten_logsumexp(op.Concat(*ends, axis=1), [1])
    if zero_infinity:
        loss = op.Where(loss == math.inf, 0, loss)
    if reduction == MEAN:
        loss = loss / cast(op.Max(lengths, 1), loss.dtype)
    return reduced(reshape(loss, log_probs.shape[1:-1]), reduction)
