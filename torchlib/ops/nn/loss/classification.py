"""Losses over the scores of several classes, which lie along axis 1, or axis 0 without a batch."""

import functools
import math

import torch

from torchlib.authoring import (
    COMMON,
    Int64,
    Size,
    TFloat,
    Value,
    aten,
    cast,
    dtypes,
    full,
    iota,
    known,
    loop,
    op,
    reshape,
    size_max,
    torch_op,
)
from torchlib.ops.nn.loss.pointwise import MEAN, NONE, reduced, weighted
from torchlib.ops.reductions.axes import reduce, total


def _class_axis(scores: Value) -> int:
    return min(scores.rank - 1, 1)


def _by_class(log_probs: Value, weight: Value | None) -> Value:
    trailing = list(range(1, log_probs.rank - _class_axis(log_probs)))
    return weighted(log_probs, None if weight is None else op.Unsqueeze(weight, trailing))


def _one_each(target: Value, scores: Value) -> Value:
    """Class numbers, shaped like the scores but for one class."""
    axis = _class_axis(scores)
    return reshape(cast(target, torch.int64), [*scores.shape[:axis], 1, *scores.shape[axis + 1 :]])


def _negative_log_likelihood(
    log_probs: Value, target: Value, weight: Value | None, reduction: int, ignored: Size, smoothing: float = 0
) -> tuple[Value, Value]:
    """The loss, and the total weight of the targets that count."""
    axis, target = _class_axis(log_probs), _one_each(target, log_probs)
    counts = target != ignored
    classes = target * cast(counts, torch.int64)
    share = cast(counts, log_probs.dtype)
    if weight is not None:
        share = weighted(share, op.Gather(weight, classes))
    missing = size_max(1 - log_probs.size(axis), 0)  # with no classes, every target is ignored
    padded = log_probs if known(missing == 0) else op.Pad(log_probs, [0, missing], None, [axis])
    picked = op.GatherElements(padded, classes, axis=axis) * share
    if smoothing:
        spread = total(_by_class(log_probs, weight), axis, keepdim=True) / cast(
            log_probs.size(axis), share.dtype
        )
        picked = picked * (1 - smoothing) + spread * smoothing
    loss = op.Squeeze(op.Where(counts, -picked, 0), [axis])
    return total(loss) / total(share) if reduction == MEAN else reduced(loss, reduction), total(share)


@torch_op(("aten::nll_loss_nd", "aten::nll_loss", "aten::nll_loss2d"), trace_only=True, promote=COMMON)
def aten_nll_loss(
    self: TFloat, target: Int64, weight: Value | None = None, reduction: int = MEAN, ignore_index: Size = -100
) -> TFloat:
    return _negative_log_likelihood(self, target, weight, reduction, ignore_index)[0]


@torch_op(("aten::nll_loss_forward", "aten::nll_loss2d_forward"), trace_only=True, promote=COMMON)
def aten_nll_loss_forward(
    self: TFloat, target: Int64, weight: Value | None, reduction: int, ignore_index: Size
) -> tuple[TFloat, TFloat]:
    loss, total_weight = _negative_log_likelihood(self, target, weight, reduction, ignore_index)
    return loss, cast(0, self.dtype) if reduction == NONE and self.rank > 1 else total_weight


@torch_op("aten::cross_entropy_loss", trace_only=True)
def aten_cross_entropy(
    self: TFloat,
    target: Value,
    weight: Value | None = None,
    reduction: int = MEAN,
    ignore_index: Size = -100,
    label_smoothing: float = 0.0,
) -> Value:
    axis, is_soft = _class_axis(self), target.dtype in dtypes.FLOATS
    factors = [x.dtype for x in (target, weight) if is_soft and x is not None]
    dtype = functools.reduce(torch.promote_types, factors, self.dtype)
    log_probs = aten.log_softmax.int(cast(self, torch.promote_types(dtype, torch.float32)), axis)
    if not is_soft:
        loss, _ = _negative_log_likelihood(
            log_probs, target, weight, reduction, ignore_index, label_smoothing
        )
        return cast(loss, dtype)
    target = op.CastLike(target, log_probs)
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / cast(self.size(axis), target.dtype)
    loss = -total(_by_class(log_probs * target, weight), axis)
    if reduction == MEAN:  # over no classes it is NaN
        loss = op.Where(cast(self.size(axis) == 0, torch.bool), math.nan, loss)
    return cast(reduced(loss, reduction), dtype)


@torch_op("aten::multi_margin_loss", trace_only=True, promote=COMMON)
def aten_multi_margin_loss(
    self: TFloat,
    target: Int64,
    p: float = 1,
    margin: float = 1,
    weight: Value | None = None,
    reduction: int = MEAN,
) -> TFloat:
    scores = self if self.rank else self[None]
    classes = _one_each(target, scores)
    shortfall = margin - op.GatherElements(scores, classes, axis=-1) + scores
    counts = (shortfall > 0) & (iota(scores.size(-1)) != classes)  # and so NaN does not
    terms = weighted(shortfall**p, None if weight is None else op.Gather(weight, classes))
    loss = total(op.Where(counts, terms, 0), -1) / cast(scores.size(-1), self.dtype)
    return reduced(reshape(loss, target.shape), reduction)


@torch_op("aten::multilabel_margin_loss_forward", trace_only=True, promote=COMMON)
def aten_multilabel_margin_loss_forward(self: TFloat, target: Int64, reduction: int) -> tuple[TFloat, TFloat]:
    """Each row lists its labels up to the first -1. One label at a time, so that memory stays linear."""
    scores, labels = (x if x.rank else x[None] for x in (self, target))
    width = scores.size(-1)
    is_listed = op.CumSum(cast(labels < 0, torch.int64), -1) == 0
    marks = full([*scores.shape[:-1], width + 1], 0, self.dtype)
    marks = op.ScatterElements(
        marks, op.Where(is_listed, labels, width), full(labels.shape, 1, self.dtype), axis=-1
    )
    is_target = marks[..., :-1]
    wanted = op.GatherElements(scores, op.Where(is_listed, labels, 0), axis=-1)

    def add_label(at: Value, loss: Value) -> list[Value]:
        shortfall = 1 - wanted[..., at, None] + scores
        counts = (shortfall > 0) & (is_target == 0) & is_listed[..., at, None]
        return [loss + total(op.Where(counts, shortfall, 0), -1)]

    most = size_max(reduce("ReduceMax", total(cast(is_listed, torch.int64), -1)), 0)
    (loss,) = loop(most, add_label, [full(scores.shape[:-1], 0, self.dtype)])
    return reduced(loss / cast(width, self.dtype), reduction), reshape(is_target, target.shape)


@torch_op("aten::multilabel_margin_loss", trace_only=True, promote=COMMON)
def aten_multilabel_margin_loss(self: TFloat, target: Int64, reduction: int = MEAN) -> TFloat:
    return aten_multilabel_margin_loss_forward(self, target, reduction)[0]
