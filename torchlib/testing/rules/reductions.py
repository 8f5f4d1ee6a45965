import math

import torch
from torch import Tensor

from torchlib.testing import Sample, judge, plant, repair, skip


def moments(_: Sample, spread: Tensor, mean: Tensor) -> list[Tensor]:
    """PyTorch's running mean of a row with an infinity is that or NaN, depending on where it stands."""
    return [spread, mean.where(mean.isfinite(), math.nan)]


def covariance(_: Sample, matrix: Tensor) -> list[Tensor]:
    """With no degrees of freedom, rounding decides whether an entry near zero divides to NaN or infinity."""
    return [matrix.where(matrix.isfinite(), math.nan)]


def coordinates_fit(sample: Sample) -> Sample | None:
    """Eager broadcasts coordinates of another length, and returns a tensor of another shape.

    Between equal coordinates there is no slope.
    """
    gradients = sample.op(sample.input, *sample.args, **sample.kwargs)
    are_distinct = all(x.unique().numel() == x.numel() for x in sample.tensors[1:])
    return sample if are_distinct and all(y.shape == sample.input.shape for y in gradients) else None


def by_the_values_indexed(_: Sample, values: Tensor, *others: Tensor) -> list[Tensor]:
    """Each NaN is an entry of its own, and nothing says which of them an element's inverse names."""
    if values.ndim != 1 or not values.isnan().any():
        return [values, *others]
    first_nan = int(values.isnan().int().argmax())
    return [values, *(y.clamp(max=first_nan) if y.shape != values.shape else y for y in others)]


def filled_if_integer(sample: Sample) -> Sample | None:
    """Eager returns early for an empty integer tensor, before it turns the result into a float."""
    return (
        sample
        if sample.input.numel() or sample.input.is_floating_point() or sample.input.is_complex()
        else None
    )


def without_spurious_nan(sample: Sample) -> Sample | None:
    """Eager's complex log1p of a denormal is NaN, as for finite terms whose real parts are 730 apart."""
    is_spurious = sample.input.isfinite().all() and sample.copy().call()[0].isnan().any()
    return None if is_spurious else sample


def is_long_with_an_infinity(sample: Sample) -> bool:
    x = sample.input
    return bool(x.numel() > 100 and sample.argument(1, "dim") is None and x.isinf().any())


RULES = [
    skip(
        "prod",
        matcher=is_long_with_an_infinity,
        dtypes=[torch.float16],
        modes="extreme",
        reason="eager gives NaN or an infinity by the order of the factors, as a partial product underflows",
    ),
    repair("logcumsumexp", without_spurious_nan),
    judge("unique", by_the_values_indexed),
    repair(["trapz", "trapezoid", "nn.functional.local_response_norm"], filled_if_integer),
    judge("cov", covariance),
    repair("gradient", coordinates_fit),
    skip(
        "unique",
        matcher=lambda s: s.kwargs.get("dim") is not None and s.input.isnan().any(),
        modes="extreme",
        reason="PyTorch sorts the slices with a comparison that NaN makes inconsistent",
    ),
    judge(["var_mean*", "std_mean*"], moments),
    plant(["quantile", "nanquantile", "cdist", "dist", "norm", "isin", "unique*", "_segment_reduce.*"]),
    plant(["sum", "nansum", "prod", "mean", "nanmean", "var", "std", "var_mean", "std_mean"]),
    plant(["amax", "amin", "aminmax", "argmax", "argmin", "max.reduction_*", "min.reduction_*"]),
    plant(["all", "any", "count_nonzero", "cumsum", "cumprod", "logsumexp", "logcumsumexp"]),
    plant(["softmax", "log_softmax", "linalg.vector_norm", "trace"]),
]
