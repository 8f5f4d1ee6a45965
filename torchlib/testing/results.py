"""What a run found, and its JSON form."""

import enum
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from torchlib.testing.settings import Pair, Settings


class Outcome(enum.StrEnum):
    """What became of one sample, worst first."""

    WRONG = "wrong"  # it ran and gave another value, dtype or shape
    CRASH = "crash"  # the process died or hung
    BUG = "bug"  # an exception that is not a deliberate refusal
    RUNTIME_ERROR = "runtime-error"  # the runtime would not load or run the model
    REFUSED = "refused"  # the exporter said no
    STALE = "stale-xfail"  # it passed, against an xfail
    XFAIL = "xfail"
    PASS = "pass"
    SKIP = "skip"
    REJECTED = "rejected"  # by eager, or by torch.export where the exporter is given its program

    @property
    def failed(self) -> bool:
        return self not in (Outcome.XFAIL, Outcome.PASS, Outcome.SKIP, Outcome.REJECTED)

    @property
    def scored(self) -> bool:
        return self not in (Outcome.SKIP, Outcome.REJECTED)


@dataclass(frozen=True)
class SampleResult:
    index: int
    outcome: Outcome
    message: str = ""
    call: str = ""
    traceback: str = ""
    other_sizes: int = 0  # at how many sizes besides the example's it matched
    overloads: tuple[str, ...] = ()  # those used by the export that it was part of


@dataclass
class PairResult:
    pair: Pair
    samples: list[SampleResult] = field(default_factory=list)

    @property
    def counts(self) -> Counter[Outcome]:
        return Counter(sample.outcome for sample in self.samples)

    @property
    def outcome(self) -> Outcome:
        """The worst of its samples'."""
        counts = self.counts
        return next((outcome for outcome in Outcome if counts[outcome]), Outcome.REJECTED)

    @property
    def failures(self) -> list[SampleResult]:
        return [sample for sample in self.samples if sample.outcome.failed]

    def to_json(self) -> dict[str, Any]:
        samples = [{k: v for k, v in vars(s).items() if v or k == "index"} for s in self.samples]
        return {**self.pair._asdict(), "samples": samples}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        samples = [
            SampleResult(**{**s, "outcome": Outcome(s["outcome"]), "overloads": (*s.get("overloads", ()),)})
            for s in data["samples"]
        ]
        return cls(Pair(data["op"], data["dtype"], data["mode"]), samples)


@dataclass
class Run:
    settings: Settings
    pairs: list[PairResult]
    versions: dict[str, str] = field(default_factory=dict)
    unmatched: list[str] = field(default_factory=list)  # skips and xfails that match no sample

    @property
    def counts(self) -> Counter[Outcome]:
        return Counter(sample.outcome for pair in self.pairs for sample in pair.samples)

    @property
    def ok(self) -> bool:
        return not self.unmatched and not any(outcome.failed for outcome in self.counts)

    @classmethod
    def merge(cls, runs: Sequence[Self]) -> Self:
        """The shards of one sweep, as one run."""
        first = runs[0]
        if any((run.settings, run.versions) != (first.settings, first.versions) for run in runs):
            raise ValueError("only runs with the same settings and versions can be merged")
        pairs = {result.pair: result for run in runs for result in run.pairs}
        unmatched = sorted({rule for run in runs for rule in run.unmatched})
        return cls(first.settings, [pairs[pair] for pair in sorted(pairs)], first.versions, unmatched)

    def save(self, path: Path) -> None:
        pairs = [pair.to_json() for pair in self.pairs]
        path.write_text(json.dumps({**vars(self), "settings": asdict(self.settings), "pairs": pairs}))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            data = json.loads(path.read_text())
            settings = Settings(**{**data["settings"], "load": tuple(data["settings"]["load"])})
            pairs = [PairResult.from_json(pair) for pair in data["pairs"]]
            return cls(settings, pairs, data["versions"], data["unmatched"])
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} does not hold the results of a run ({error!r})") from error
