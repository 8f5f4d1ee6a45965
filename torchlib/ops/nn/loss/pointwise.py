"""Losses that compare each element with its own target."""

from torchlib.authoring import COMMON, TFloat, TInexact, Value, aten, op, torch_op
from torchlib.ops.reductions.axes import average, total

NONE, MEAN, SUM = range(3)
"""The values of `reduction`."""
_LOWEST_LOG = -100


def reduced(loss: Value, reduction: int) -> Value:
    return loss if reduction == NONE else average(loss) if reduction == MEAN else total(loss)


def weighted(loss: Value, weight: Value | None) -> Value:
    return loss if weight is None else loss * op.CastLike(weight, loss)


@torch_op("aten::mse_loss", trace_only=True, promote=COMMON)
def aten_mse_loss(self: TFloat, target: TFloat, reduction: int = MEAN) -> TFloat:
    error = self - target
    return reduced(error * error, reduction)


@torch_op("aten::l1_loss", trace_only=True, promote=COMMON)
def aten_l1_loss(self: TInexact, target: TInexact, reduction: int = MEAN) -> TInexact:
    return reduced(op.Abs(self - target), reduction)


def _huber(error: Value, delta: float) -> Value:
    """Half the square up to `delta`, and its tangent beyond."""
    size = op.Abs(error)
    bounded = op.Min(size, delta)
    return bounded * (size - bounded * 0.5)


@torch_op("aten::huber_loss", trace_only=True, promote=COMMON)
def aten_huber_loss(self: TFloat, target: TFloat, reduction: int = MEAN, delta: float = 1.0) -> TFloat:
    return reduced(_huber(self - target, delta), reduction)


@torch_op("aten::smooth_l1_loss", trace_only=True, promote=COMMON)
def aten_smooth_l1_loss(self: TFloat, target: TFloat, reduction: int = MEAN, beta: float = 1.0) -> TFloat:
    return reduced(_huber(self - target, beta) / beta if beta else op.Abs(self - target), reduction)


@torch_op("aten::soft_margin_loss", trace_only=True, promote=COMMON)
def aten_soft_margin_loss(self: TFloat, target: Value, reduction: int = MEAN) -> TFloat:
    return reduced(aten.log1p(op.Exp(-weighted(self, target))), reduction)


@torch_op("aten::binary_cross_entropy", trace_only=True, promote=COMMON)
def aten_binary_cross_entropy(
    self: TFloat, target: TFloat, weight: Value | None = None, reduction: int = MEAN
) -> TFloat:
    log_yes, log_no = (op.Max(log, _LOWEST_LOG) for log in (op.Log(self), aten.log1p(-self)))
    return reduced(weighted((target - 1) * log_no - target * log_yes, weight), reduction)


@torch_op("aten::binary_cross_entropy_with_logits", trace_only=True, promote=COMMON)
def aten_binary_cross_entropy_with_logits(
    self: TFloat,
    target: TFloat,
    weight: Value | None = None,
    pos_weight: Value | None = None,
    reduction: int = MEAN,
) -> TFloat:
    log_yes = aten.log_sigmoid(self)
    if pos_weight is not None:
        log_yes = log_yes * ((op.CastLike(pos_weight, self) - 1) * target + 1)
    return reduced(weighted((1 - target) * self - log_yes, weight), reduction)
