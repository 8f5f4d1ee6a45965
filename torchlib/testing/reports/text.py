"""A run in as few lines as will tell what to fix."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field

from torchlib.testing.results import Outcome, PairResult, Run, SampleResult
from torchlib.testing.settings import DTYPES, MODES, Pair, Settings

# What differs between two reports of one fault: dtypes, shapes and numbers.
_PARTICULARS = re.compile(
    r"(?i)\b(b?float|u?int|complex)\d*\b|\b(double|half|bool)\b|\[[^]]*\]|\{[^}]*\}|-?\d+"
)
_WIDTH = 240


def command(pair: Pair, index: int, settings: Settings) -> str:
    """The command that reruns one sample."""
    words = ["python", "-m", "torchlib.testing", "--op", pair.op, "--dtype", pair.dtype]
    words += ["--mode", pair.mode] if pair.mode != "static" else []
    words += ["--index", str(index)]
    for name, value in asdict(settings).items():
        if name != "samples" and value != getattr(Settings, name):
            words += [f"--{name}", *(value if isinstance(value, tuple) else [str(value)])]
    return shlex.join(words)


def tally(counts: Counter[Outcome]) -> str:
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome]) or "none"


def score(pairs: Iterable[PairResult]) -> str:
    outcomes = [outcome for pair in pairs if (outcome := pair.outcome).scored]
    passed = outcomes.count(Outcome.PASS)
    return f"{passed}/{len(outcomes)}" + (f" ({passed / len(outcomes):.1%})" if outcomes else "")


def cause(sample: SampleResult) -> str:
    line = sample.message.partition("\n")[0]
    return line.partition(":")[0] if sample.outcome is Outcome.WRONG else _PARTICULARS.sub("", line)[:120]


@dataclass
class Group:
    """The samples of one op that ended the same way for the same cause."""

    members: list[tuple[Pair, SampleResult]] = field(default_factory=list)

    @property
    def example(self) -> tuple[Pair, SampleResult]:
        return min(self.members, key=lambda m: (m[0].dtype != "float32", MODES.index(m[0].mode)))


def groups(pairs: Iterable[PairResult], unscored: bool = False) -> list[Group]:
    """Of the failures, and with `unscored` also of the other samples that did not pass."""
    found: dict[tuple[str, Outcome, str], Group] = defaultdict(Group)
    for result in pairs:
        for sample in result.samples:
            if sample.outcome.failed or (unscored and sample.outcome is not Outcome.PASS):
                found[result.pair.op, sample.outcome, cause(sample)].members.append((result.pair, sample))
    return list(found.values())


def failures(run: Run, verbose: bool = False, commands: bool = True) -> Iterator[str]:
    """One example of each cause in each op. `verbose` adds whole messages, and the samples not scored."""
    for group in groups(run.pairs, unscored=verbose):
        members, (pair, sample) = group.members, group.example
        dtypes = [dtype for dtype in DTYPES if any(pair.dtype == dtype for pair, _ in members)]
        modes = [mode for mode in MODES if any(pair.mode == mode for pair, _ in members)]
        yield f"{sample.outcome.upper()} {pair.op} x{len(members)} [{' '.join(dtypes)}] {' '.join(modes)}"
        lines = [*sample.message.splitlines(), *([f"sample {sample.call}"] if sample.call else [])]
        if verbose:
            lines += sample.traceback.splitlines()
        else:
            frames = [line.strip() for line in sample.traceback.splitlines() if "/torchlib/" in line]
            frames = [frame for frame in frames if "/torchlib/testing/" not in frame]
            lines = [line[:_WIDTH] for line in [*lines[:1], *lines[1:][-2:], *frames[-1:]]]
        yield from (f"    {line}" for line in lines)
        if commands:
            yield f"    $ {command(pair, sample.index, run.settings)}"
    yield from (f"UNMATCHED skip or xfail for {rule}" for rule in run.unmatched)


def summary(run: Run) -> Iterator[str]:
    for mode in MODES:
        if pairs := [result for result in run.pairs if result.pair.mode == mode]:
            samples = [sample for result in pairs for sample in result.samples]
            line = f"{mode}: {score(pairs)} pairs pass; samples: {tally(Counter(s.outcome for s in samples))}"
            yield line + (
                f"; {sum(s.other_sizes for s in samples)} other sizes matched" if mode == "dynamic" else ""
            )
    if idle := sorted({r.pair.op for r in run.pairs} - {r.pair.op for r in run.pairs if r.outcome.scored}):
        yield f"no sample scored (--verbose says why): {' '.join(idle)}"


def by_dtype(run: Run) -> Iterator[str]:
    for dtype in DTYPES:
        if pairs := [result for result in run.pairs if result.pair.dtype == dtype]:
            yield f"{dtype:>12} {score(pairs)}"
