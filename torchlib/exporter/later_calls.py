"""State that a graph cannot carry, such as a counter, a growing list or a start from None.

A graph is the model's first call. So the model is called again in one trace, and that has to give the same
graph. A cache that only saves work does, and so does an attribute that is only written.
"""

import bisect
import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from types import FrameType
from typing import Any

import torch

from torchlib._torch import untraced
from torchlib.capture.blockers import CAPTURE, Blocker, refusal
from torchlib.capture.origin import Origin, following, users_line
from torchlib.capture.tracer.numbers import Depends, Number, wrap
from torchlib.errors import ExportError
from torchlib.exporter.capture import Capture
from torchlib.exporter.snapshot import Change, Snapshot
from torchlib.graph import dtypes
from torchlib.graph.context import builder
from torchlib.graph.inference import Type
from torchlib.graph.value import Node, Value

Call = Callable[[Callable[[Any], Any]], None]
"""Traces one call of the model, on its inputs as the given function replaces them."""
Script = Callable[[Capture, Snapshot, Call], None]

_MANY = 1000


def check(changes: Sequence[Change], first: int, trace: Callable[[Script], Any]) -> None:
    """Refuse the model unless its graph, whose fingerprint is `first`, is the same after these changes."""

    def graphs_after(count: int) -> set[int]:
        graphs, undone = set[int](), {change.name for change in changes[count:]} if count else None
        try:
            trace(
                lambda capture, snapshot, call: graphs.update(_later_graphs(capture, snapshot, call, undone))
            )
        except ExportError:
            return set()
        return graphs

    later = graphs_after(len(changes))
    if later == {first} or later == (unchanged := graphs_after(0)):  # a trace learns from its first call
        return
    culprit = changes[
        bisect.bisect(range(1, len(changes)), False, key=lambda n: graphs_after(n) != unchanged)
    ]
    lines: list[tuple[str, int]] = []
    with contextlib.suppress(ExportError):
        trace(lambda _, __, call: _watching(culprit, lines)(call)(lambda x: x))
    reason = f"it changes its attribute {culprit.name}, which a later call reads and a graph cannot carry"
    advice = "Make it a tensor of one shape from the start, or pass it in and return it."
    raise refusal([Blocker(CAPTURE, reason, advice, source=Origin(None, "", *users_line(lines)).source)])


def _later_graphs(
    capture: Capture, snapshot: Snapshot, call: Call, undone: Collection[str] | None
) -> Iterator[int]:
    """Between calls, the state that a graph carries is put back, and so are the changes `undone`, or all."""
    inputs = list(capture.builder.root.inputs)

    def start_over() -> dict[str, Change]:
        if undone is None:
            snapshot.restore()
        changes = {change.name: change for change in snapshot.changes()}
        for name, change in [*changes.items()]:
            if name in (undone or ()) or id(change.before) in capture.tracer.held:
                changes.pop(name).set(change.before)
        snapshot.restore_inputs()
        capture.tracer.start_another_call()
        capture.outputs, capture.builder.root.inputs = [], list(inputs)
        return changes

    call(_with_other_values)
    once = start_over()
    call(_copied)
    yield capture.fingerprint()
    # A count may matter only from the hundredth call on.
    if sum(_run_ahead(once[name], change) for name, change in start_over().items() if name in once):
        call(_copied)
        yield capture.fingerprint()


def _copied(x: Any) -> Any:
    return x.clone() if torch.is_tensor(x) else x


def _with_other_values(x: Any) -> Any:
    if torch.is_tensor(x := _copied(x)):
        with untraced():
            value = x.cell.read()
            part = value.real if x.is_complex() else value
            (other,) = builder().append(Node("Identity", [part], {}), [Type(part.dtype, part.dims)])
            x.cell.value = type(value)(other, other) if x.is_complex() else other
    return x


def _run_ahead(once: Change, twice: Change) -> bool:
    """Make a number that changes with each call unknown, and a list that grows long. False for others."""
    first, second = once.after, twice.after
    if type(second) in (int, float) and type(first) in (int, float) and first != second:
        unknown = Value(dtypes.NATURAL[type(second)], (), builder().root)
        twice.set(wrap(Number(unknown, second, Depends.VALUES)))
    elif type(second) is type(first) is list and len(second) > len(first):
        twice.set(second + second[-1:] * _MANY)
    else:
        return False
    return True


@contextlib.contextmanager
def _watching(change: Change, lines: list[tuple[str, int]]) -> Iterator[None]:
    """Note the line that makes a change. It slows Python down, which a refusal can afford."""
    last: dict[FrameType, tuple[str, int]] = {}

    def watch(frame: FrameType, *_: Any) -> Any:
        if not lines and frame in last and change.has_happened():
            lines.append(last[frame])
        last[frame] = frame.f_code.co_filename, frame.f_lineno
        return watch

    with following(lambda frame, *_: watch if users_line([(frame.f_code.co_filename, 0)])[0] else None):
        yield
