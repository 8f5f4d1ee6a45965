"""Whether two sets of random results come from one distribution."""

import math
from collections.abc import Sequence

import torch

from torchlib.testing.closeness import inexact, tolerance, widened

DRAWS = 256
# The two-sample Kolmogorov-Smirnov bound for one false alarm in 10^10 comparisons.
_LARGEST_GAP = math.sqrt(math.log(2e10) / DRAWS)
_ELEMENTS = 8


def difference(
    actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor], precision: torch.dtype
) -> str | None:
    """The first statistic that is distributed differently over the draws, if any."""
    if not expected[0].numel():
        return None
    ours, theirs = _statistics(actual), _statistics(expected)
    rtol, atol = tolerance(precision if inexact(expected[0]) else torch.float64)
    # Rounding moves the atoms of a discrete distribution, such as dropout's, without changing it.
    slack = atol + 4 * rtol * max(theirs["maximum"].abs().median(), theirs["minimum"].abs().median())
    for name in theirs:
        a, b = ours[name].sort().values, theirs[name].sort().values
        if max(_lead(a, b, slack), _lead(b, a, slack)) > _LARGEST_GAP:
            quartiles = [", ".join(f"{v:.3g}" for v in x[DRAWS // 4 :: DRAWS // 4]) for x in (a, b)]
            return f"the {name} has quartiles {quartiles[0]} over {DRAWS} runs, expected {quartiles[1]}"
    return None


def _statistics(draws: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
    """Numbers that sum up each draw. Draws are independent even where the elements of one are not."""
    stacked = widened(torch.stack(list(draws)))
    rows = (torch.view_as_real(stacked) if stacked.is_complex() else stacked).reshape(len(draws), -1)
    rows = rows.double().nan_to_num(nan=2e100, posinf=1e100, neginf=-1e100)
    statistics = {
        "mean": rows.mean(1),
        "deviation": rows.std(1, correction=0),
        "minimum": rows.amin(1),
        "maximum": rows.amax(1),
    }
    if not inexact(stacked):  # tells sampling with replacement from sampling without
        statistics["number of repeats"] = (rows.sort().values.diff() == 0).sum(1).double()
    step = math.ceil(rows.shape[1] / _ELEMENTS)
    return statistics | {f"element {i}": rows[:, i] for i in range(0, rows.shape[1], step)}


def _lead(a: torch.Tensor, b: torch.Tensor, slack: float) -> float:
    """How far the distribution function of sorted `a` gets above that of sorted `b`."""
    below = torch.searchsorted(b, a + slack, right=True)
    return (torch.arange(1, len(a) + 1) - below).max().item() / len(a)
