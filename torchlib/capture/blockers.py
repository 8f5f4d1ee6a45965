"""What stands in the way of an export, as data and as one short error."""

import dataclasses
import textwrap
from collections.abc import Sequence
from typing import Any

from torchlib._torch import schema_of
from torchlib.authoring.overload import name_of
from torchlib.authoring.registry import overloads_of
from torchlib.authoring.scaffold import scaffold
from torchlib.capture.origin import Origin
from torchlib.errors import CaptureError, ExportError, UnsupportedError
from torchlib.graph import dtypes

CAPTURE = "capture"
_PLACES_SHOWN = 3


@dataclasses.dataclass(frozen=True)
class Blocker:
    op: str
    """Such as "aten::add.Tensor"; "capture" if the model's Python is the cause; else "model"."""
    reason: str
    advice: str = ""
    dtypes: tuple[str, ...] = ()
    module: str = ""
    source: str = ""

    @property
    def place(self) -> str:
        return " at ".join(filter(None, [f"in {self.module or 'the top module'}", self.source]))

    def __str__(self) -> str:
        return _report([self])


def blocker_at(origin: Origin, operands: Sequence[Any], error: Exception) -> Blocker:
    name, given = name_of(origin.op), tuple(dtypes.name(x.dtype) for x in operands)
    if " opset " in str(error):
        advice = "Change opset_version."
    elif schema_of(origin.op) and not overloads_of(name):
        code = "\n".join(line for line in scaffold(name).splitlines() if line and not line.startswith("#"))
        advice = f"Register a translation, starting from:\n{textwrap.indent(code, '  ')}"
    else:
        advice = f'Change the call, or add an overload for it with @torch_op("{name}").'
    return Blocker(name, str(error), advice, given, origin.module, origin.source)


def _report(same: Sequence[Blocker]) -> str:
    first, places = same[0], list(dict.fromkeys(b.place for b in same if b.module or b.source))
    more = [f"and {len(places) - _PLACES_SHOWN} more places"] if len(places) > _PLACES_SHOWN else []
    details = "\n".join(filter(None, [*places[:_PLACES_SHOWN], *more, first.advice]))
    subject = "the model" if first.op == CAPTURE else f"{first.op}({', '.join(first.dtypes)})"
    return f"{subject}: {first.reason}\n{textwrap.indent(details, '  ')}".rstrip()


def summary(blockers: Sequence[Blocker]) -> str:
    """One entry for each cause, however many nodes share it."""
    groups: dict[tuple[object, ...], list[Blocker]] = {}
    for blocker in blockers:
        groups.setdefault((blocker.op, blocker.dtypes, blocker.reason), []).append(blocker)
    return "\n\n".join(f"cannot export {_report(same)}" for same in groups.values())


def refusal(blockers: Sequence[Blocker]) -> ExportError:
    error = (CaptureError if blockers[0].op == CAPTURE else UnsupportedError)(summary(blockers))
    error.blockers = tuple(blockers)
    return error
