"""Holding one program's export against eager PyTorch, and shrinking a program that fails."""

import dataclasses
import enum
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

import torchlib
from torchlib.graph.control import CHECK_FAILED
from torchlib.testing import pipeline
from torchlib.testing.fuzzing.programs import Program, is_tame


class Verdict(enum.StrEnum):
    PASS = "pass"
    FIXED = "fixed"  # refused, because the program holds a dynamic dimension at one size
    UNMERGED = "unmerged"  # refused, because a branch or a loop on values leaves things that cannot be merged
    INVALID = "invalid"  # eager does not run it, as happens to a program that has been shrunk too far
    WRONG = "wrong"
    ERROR = (
        "error"  # any other refusal, an exception, or a failure to load or run that no listed check explains
    )


_REFUSALS = {
    **dict.fromkeys(("can only be", "an arm that the example does not take needs"), Verdict.FIXED),
    **dict.fromkeys(("cannot be kept", "differs from one round of a loop to the next"), Verdict.UNMERGED),
}


class Finding(NamedTuple):
    verdict: Verdict
    message: str = ""
    matched: int = 0
    """At how many sizes."""

    @property
    def is_failure(self) -> bool:
        return self.verdict in (Verdict.WRONG, Verdict.ERROR)


def _eager(program: Program, sizes: Mapping[str, int]) -> dict[Any, torch.Tensor] | None:
    """The results by position, and the inputs afterwards by name. None if eager has no exact answer."""
    arguments = program.arguments(sizes)
    aliases = [
        x.detach() for x in arguments
    ]  # `unsqueeze_` changes a tensor's shape, but not the caller's data
    try:
        results = [torch.as_tensor(y) for y in program.module()(*arguments)]
        if not all(map(is_tame, results)):
            return None
    except Exception:
        return None
    updated = {f"{name}.updated": x for name, x in zip(program.inputs, aliases)}
    return dict(enumerate(results)) | updated


def judge(program: Program, others: Sequence[Mapping[str, int]]) -> Finding:
    if _eager(program, program.example) is None:
        return Finding(Verdict.INVALID)
    try:
        with warnings.catch_warnings(action="ignore"):
            arguments, shapes = program.arguments(program.example), program.dynamic_shapes
            exported = torchlib.export(
                program.module(), arguments, dynamic_shapes=shapes, opset_version=program.opset
            )
        exported.initialize_inference_session(pipeline.session)
    except Exception as error:
        reason = error.blockers[0].reason if isinstance(error, torchlib.CaptureError) else ""
        verdict = next((verdict for words, verdict in _REFUSALS.items() if words in reason), Verdict.ERROR)
        return Finding(verdict, f"{type(error).__name__}: {error}")
    matched = 0
    for sizes in (program.example, *others):
        if (expected := _eager(program, sizes)) is None:
            continue
        arguments = program.arguments(sizes)
        try:
            outputs = exported(*arguments)
        except Exception as error:
            is_listed = exported.assumptions and (
                CHECK_FAILED in str(error) or pipeline.declines(exported, arguments)
            )
            if is_listed and sizes is not program.example:
                continue
            return Finding(Verdict.ERROR, f"at {sizes}: {error}")
        names = [value.name for value in exported.model.graph.outputs]
        actual: dict[Any, Any] = dict(enumerate(outputs)) | dict(zip(names, outputs))
        for name, x in zip(program.inputs, arguments):  # one that is also a result has no output of its own
            returned = (
                y for y in (x, *outputs) if y.dtype == x.dtype and torch.equal(y, expected[f"{name}.updated"])
            )
            actual.setdefault(f"{name}.updated", next(returned, x))
        for key, wanted in expected.items():
            try:
                torch.testing.assert_close(actual[key], wanted, equal_nan=True)
            except AssertionError as error:
                return Finding(Verdict.WRONG, f"at {sizes}, result {key}: {error}")
        matched += 1
    return Finding(Verdict.PASS, matched=matched)


def shrink(program: Program, others: Sequence[Mapping[str, int]]) -> tuple[Program, Finding]:
    """Without every statement and result that the failure does not need."""
    finding = judge(program, others)
    for smaller in _smaller(program):
        if judge(smaller, others).verdict is finding.verdict:
            return shrink(smaller, others)
    return program, finding


def _smaller(program: Program) -> Iterator[Program]:
    without = lambda items, at: [*items[:at], *items[at + 1 :]]
    for at in range(len(program.results)) if len(program.results) > 1 else ():
        yield dataclasses.replace(program, results=without(program.results, at))
    for at in reversed(range(len(program.statements))):
        yield dataclasses.replace(program, statements=without(program.statements, at))
    for at, statement in enumerate(program.statements):
        for line in range(statement.count("\n"), 0, -1):
            shorter = "\n".join(without(statement.splitlines(), line))
            yield dataclasses.replace(
                program, statements=[*program.statements[:at], shorter, *program.statements[at + 1 :]]
            )
