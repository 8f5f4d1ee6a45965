"""Exporting one architecture, and holding it against eager PyTorch."""

import contextlib
import dataclasses
import enum
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

import torchlib
from torchlib.exporter import containers
from torchlib.exporter.snapshot import Snapshot
from torchlib.testing import pipeline

_TOLERANCE = 2e-3
"""Of an output's largest magnitude."""


class Verdict(enum.StrEnum):
    PASS = "pass"
    DECLINES = "declines"  # the exported model fails on inputs that PyTorch accepts
    REFUSED = "refused"
    WRONG = "wrong"
    ERROR = "error"  # an exception that is no refusal, a crash or a hang
    NOT_BUILT = "not built"  # no small form of it runs in eager mode, so it does not count


class Finding(NamedTuple):
    verdict: Verdict
    message: str = ""
    seconds: float = 0
    """That the export took."""


@dataclasses.dataclass
class Case:
    model: torch.nn.Module
    calls: Sequence[Mapping[str, Any]]
    """The keyword arguments of each. The first is the example, and one that PyTorch rejects is left out."""
    axes: Mapping[str, Mapping[int, str]]
    """By argument, those that may be dynamic. One is declared so if the calls that run differ in it."""


def _eager(model: torch.nn.Module, call: Mapping[str, Any]) -> list[torch.Tensor]:
    snapshot = Snapshot(model)
    with torch.no_grad(), contextlib.ExitStack() as cleanup:
        cleanup.callback(snapshot.restore)  # some models adapt their attributes to a small picture for good
        returned = model(**containers.replaced(call, lambda _, x: x.clone() if torch.is_tensor(x) else x))
    return [torch.as_tensor(y) for _, y in containers.results(returned)]


def _difference(actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> str:
    for at, (got, wanted) in enumerate(zip(actual, expected)):
        scale = float(wanted.double().nan_to_num(0, 0, 0).abs().max()) if wanted.numel() else 0
        try:
            torch.testing.assert_close(got, wanted, rtol=0, atol=_TOLERANCE * scale + 1e-6, equal_nan=True)
        except AssertionError as error:
            return f"output {at}: {error}"
    return "" if len(actual) >= len(expected) else f"{len(actual)} outputs, not {len(expected)}"


def _tensors(x: Any) -> list[torch.Tensor]:
    return [y for _, y in containers.leaves(x) if torch.is_tensor(y)]


def judge(build: Callable[[], Case]) -> Finding:
    torch.manual_seed(0)
    try:
        case = build()
        example, model = case.calls[0], case.model.eval()
        for parameter in model.parameters():  # zeros would hide earlier layers, or tie a router's choices
            if parameter.is_floating_point() and not parameter.any():
                torch.nn.init.normal_(parameter, std=0.02)
        runs = [(example, _eager(model, example))]
        if _difference(_eager(model, example), runs[0][1]):
            return Finding(Verdict.NOT_BUILT, "it is random")
    except Exception as error:
        return Finding(Verdict.NOT_BUILT, f"{type(error).__name__}: {error}")
    for call in case.calls[1:]:
        try:
            runs.append((call, _eager(model, call)))
        except Exception:
            continue
    varies = lambda name, axis: len({x.shape[axis] for call, _ in runs for x in _tensors(call[name])}) > 1
    dynamic = {
        name: {a: n for a, n in case.axes.get(name, {}).items() if varies(name, a)} or None
        for name in example
    }
    start = time.perf_counter()
    try:
        program = torchlib.export(model, (), kwargs=dict(example), dynamic_shapes=dynamic)
        seconds = time.perf_counter() - start
        program.initialize_inference_session(pipeline.session)
    except Exception as error:
        verdict = Verdict.REFUSED if isinstance(error, torchlib.ExportError) else Verdict.ERROR
        return Finding(verdict, f"{type(error).__name__}: {error}", time.perf_counter() - start)
    finding = Finding(Verdict.PASS, "", seconds)
    for call, expected in runs:
        shapes = [tuple(x.shape) for x in _tensors(call)]
        try:
            if difference := _difference(program(**call), expected):
                return Finding(Verdict.WRONG, f"at {shapes}, {difference}", seconds)
        except Exception as error:
            finding = Finding(Verdict.DECLINES, f"at {shapes}: {error}", seconds)
    return finding
