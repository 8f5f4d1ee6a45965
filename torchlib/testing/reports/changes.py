"""What differs between two runs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from torchlib.testing.reports.text import command
from torchlib.testing.results import Outcome, PairResult, Run
from torchlib.testing.settings import Pair


@dataclass
class Changes:
    regressed: dict[Pair, str] = field(default_factory=dict)  # each with what happened
    fixed: list[Pair] = field(default_factory=list)

    @classmethod
    def between(cls, old: Run, new: Run) -> Self:
        """Of the pairs that are in both."""
        before = {result.pair: result for result in old.pairs}
        # An index names the same sample only under the same torch and seed.
        same_samples = (old.versions["torch"], old.settings.seed) == (
            new.versions["torch"],
            new.settings.seed,
        )
        changes = cls()
        for now in new.pairs:
            if (then := before.get(now.pair)) is None:
                continue
            if (index := _lost_sample(then, now, same_samples)) is not None:
                outcome = next(sample.outcome for sample in now.samples if sample.index == index)
                changes.regressed[now.pair] = (
                    f"passed, now {outcome}: {command(now.pair, index, new.settings)}"
                )
            elif now.outcome is Outcome.PASS and then.outcome is not Outcome.PASS:
                changes.fixed.append(now.pair)
        return changes

    def lines(self) -> Iterator[str]:
        yield from (f"REGRESSED {' '.join(pair)} {what}" for pair, what in self.regressed.items())
        yield f"since the baseline: {len(self.regressed)} pairs regressed, {len(self.fixed)} fixed"


def _lost_sample(then: PairResult, now: PairResult, same_samples: bool) -> int | None:
    """A sample that shows a regression, even in a pair that was already failing or is no longer scored."""
    passed = {sample.index for sample in then.samples if sample.outcome is Outcome.PASS}
    pair_lost = then.outcome is Outcome.PASS and now.outcome is not Outcome.PASS
    for sample in now.samples:
        if pair_lost and sample.outcome is now.outcome:
            return sample.index
        if (
            same_samples
            and sample.index in passed
            and sample.outcome.scored
            and sample.outcome is not Outcome.PASS
        ):
            return sample.index
    return None
