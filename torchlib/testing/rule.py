"""What the harness must be told about particular ops. The rules themselves are in `rules/`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch

from torchlib.testing.results import Outcome
from torchlib.testing.sample import Sample
from torchlib.testing.settings import DTYPES, MODES, Pair, check_choices, dtype_name

Names = str | Iterable[str]
Matcher = Callable[[Sample], object]


@dataclass(frozen=True)
class Rule:
    ops: tuple[str, ...]  # OpInfo names or globs

    def names(self, op: str) -> bool:
        return any(fnmatchcase(op, pattern) for pattern in self.ops)


@dataclass(frozen=True)
class Expectation(Rule):
    reason: str
    matcher: Matcher | None
    dtypes: tuple[str, ...]
    modes: tuple[str, ...]

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError(f"the skip or xfail for {', '.join(self.ops)} needs a reason")
        check_choices(self.dtypes, DTYPES)
        check_choices(self.modes, MODES)

    def matches(self, pair: Pair, sample: Sample) -> bool:
        covered = pair.dtype in self.dtypes and pair.mode in self.modes
        return covered and (self.matcher is None or bool(self.matcher(sample)))


@dataclass(frozen=True)
class Skip(Expectation):
    pass


@dataclass(frozen=True)
class XFail(Expectation):
    outcome: Outcome
    message: str


@dataclass(frozen=True)
class Judge(Rule):
    essence: Callable[..., Sequence[torch.Tensor]]


@dataclass(frozen=True)
class Repair(Rule):
    mend: Callable[[Sample], Sample | None]


@dataclass(frozen=True)
class Plant(Rule):
    pass


def skip(
    ops: Names,
    *,
    reason: str,
    matcher: Matcher | None = None,
    dtypes: Iterable[torch.dtype | str] = DTYPES,
    modes: Names = MODES,
) -> Skip:
    """Do not run the matching samples. For those on which PyTorch's own result is undefined."""
    return Skip(_names(ops), reason, matcher, tuple(map(dtype_name, dtypes)), _names(modes))


def xfail(
    ops: Names,
    outcome: Outcome | str,
    message: str,
    *,
    reason: str,
    matcher: Matcher | None = None,
    dtypes: Iterable[torch.dtype | str] = DTYPES,
    modes: Names = MODES,
) -> XFail:
    """Expect the matching samples to end in `outcome`, with `message` somewhere in the error."""
    outcome = Outcome(outcome)
    if outcome not in (Outcome.REFUSED, Outcome.RUNTIME_ERROR, Outcome.CRASH):
        raise ValueError(f"only a refusal, a runtime error or a crash can be expected, not '{outcome}'")
    if not message.strip():
        raise ValueError("an xfail must quote part of the error that it expects")
    return XFail(
        _names(ops), reason, matcher, tuple(map(dtype_name, dtypes)), _names(modes), outcome, message
    )


def judge(ops: Names, essence: Callable[..., Sequence[torch.Tensor]]) -> Judge:
    """Compare `essence(sample, *outputs)`, which all correct results share, in place of the outputs."""
    return Judge(_names(ops), essence)


def repair(ops: Names, mend: Callable[[Sample], Sample | None]) -> Repair:
    """Make a sample valid again after the dynamic mode has resized it. `None` drops that size."""
    return Repair(_names(ops), mend)


def plant(ops: Names) -> Plant:
    """In the extreme mode, also run each sample with NaN and infinities planted in its first tensor."""
    return Plant(_names(ops))


def _names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
