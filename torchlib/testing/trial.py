"""Test the samples of one pair, in this process."""

import contextlib
import functools
import itertools
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

import torchlib
from torchlib.graph.control import CHECK_FAILED
from torchlib.testing import drawing, pipeline, reproduction, resizing
from torchlib.testing.catalog import Catalog
from torchlib.testing.reference import Mismatch, Reference
from torchlib.testing.results import Outcome, SampleResult
from torchlib.testing.rule import Judge, Repair, Skip, XFail
from torchlib.testing.sample import Sample
from torchlib.testing.settings import Pair, Settings

_BATCH = 24
_LONGEST_MESSAGE = 1000
NO_SAMPLE = -1  # the index of a failure to draw the samples at all


@dataclass
class Task:
    pair: Pair
    settings: Settings
    only: frozenset[int] | None = None  # sample indices
    script: Path | None = None  # where to write a reproduction of the one sample in `only`
    # What is known from workers that died on this pair:
    done: set[int] = field(default_factory=set)
    suspects: set[int] = field(default_factory=set)  # to be run alone
    deaths: dict[int, tuple[Outcome, str]] = field(default_factory=dict)


class Stage(NamedTuple):
    """Sent before each step, so that the blame can be placed if the process dies in it."""

    name: str
    indices: tuple[int, ...]
    outcome: Outcome = Outcome.CRASH


class _Failure(Exception):
    def __init__(self, outcome: Outcome, message: str, trace: str = "") -> None:
        self.outcome, self.message, self.trace = outcome, message.strip()[:_LONGEST_MESSAGE], trace


def _failure(outcome: Outcome, error: Exception, prefix: str = "") -> _Failure:
    *_, root = pipeline.causes(error)
    if outcome is Outcome.BUG:
        return _Failure(outcome, f"{type(root).__name__}: {root}", "".join(traceback.format_exception(error)))
    # PyTorch wraps the cause in a page of advice.
    ours = (cause for cause in pipeline.causes(error) if isinstance(cause, torchlib.ExportError))
    told = next(ours, root) if outcome is Outcome.REFUSED else root
    return _Failure(outcome, f"{prefix}{str(told) or type(told).__name__}")


def _has_same_ranks(a: Reference, b: Reference) -> bool:
    """No one graph can give another number of results, or results of other ranks or dtypes."""
    return [(y.dim(), y.dtype) for y in a.outputs] == [(y.dim(), y.dtype) for y in b.outputs]


class Trial:
    def __init__(self, task: Task, catalog: Catalog, send: Callable[[Stage | SampleResult], None]) -> None:
        self.task, self.pair, self.settings = task, task.pair, task.settings
        self.catalog, self.send = catalog, send
        self.dynamic = self.pair.mode == "dynamic"
        self.judge = next(iter(catalog.rules_for(self.pair.op, Judge)), None)
        self.repairs = catalog.rules_for(self.pair.op, Repair)
        self.skips = catalog.rules_for(self.pair.op, Skip)
        self.xfails = catalog.rules_for(self.pair.op, XFail) if task.settings.exporter == "torchlib" else []

    def run(self) -> None:
        try:
            references = [r for sample in self._chosen() if (r := self._reference(sample))]
        except Exception as error:  # in a sample generator or a matcher
            failure = _failure(Outcome.BUG, error)
            self.send(SampleResult(NO_SAMPLE, failure.outcome, failure.message, traceback=failure.trace))
            return
        together = []
        for reference in references:
            sample = reference.sample
            # Each dynamic sample is resized alone, and a random op is run many times over.
            if self.dynamic or reference.random or sample.index in self.task.suspects or self._xfail(sample):
                self._test([reference])
            else:
                together.append(reference)
        for start in range(0, len(together), _BATCH):
            self._test(together[start : start + _BATCH])

    def _chosen(self) -> list[Sample]:
        self.send(Stage("drawing samples", (NO_SAMPLE,)))
        samples = drawing.draw(self.catalog, self.pair, self.settings.seed)
        if self.task.only is None or NO_SAMPLE in self.task.only:
            samples = drawing.spread(samples, self.settings.samples, f"{self.settings.seed}{self.pair}")
        else:
            samples = [sample for sample in samples if sample.index in self.task.only]
        return [sample for sample in samples if sample.index not in self.task.done]

    def _reference(self, sample: Sample) -> Reference | None:
        """Eager's result, or None for a sample whose outcome is settled without an export."""
        if sample.index in self.task.deaths:
            self._fail(sample, _Failure(*self.task.deaths[sample.index]))
        elif skip := self._skip(sample):
            self.send(SampleResult(sample.index, Outcome.SKIP, skip.reason))
        else:
            try:
                return self._eager(sample)
            except Exception as error:
                self._fail(sample, _failure(Outcome.REJECTED, error, "eager: "))
        return None

    def _eager(self, sample: Sample) -> Reference:
        self.send(Stage("eager", (sample.index,), Outcome.REJECTED))
        return Reference(sample, self.judge)

    def _test(self, batch: Sequence[Reference]) -> None:
        """Export the samples as one model. If that fails, take them one by one to see which are at fault."""
        samples = [reference.sample for reference in batch]
        try:
            program = None
            if self.settings.exporter != "torchlib":
                with self._stage("torch.export", samples, Outcome.REJECTED, "torch.export: "):
                    program = pipeline.capture(samples, self.dynamic)
            with self._stage("export", samples, Outcome.REFUSED):
                exported, overloads = pipeline.export(samples, self.dynamic, program, self.settings)
            self._keep(exported, batch[0])
            with self._stage(self.settings.runtime, samples, Outcome.RUNTIME_ERROR):
                model = pipeline.load(exported, self.settings)
                outputs = iter(model(samples))
        except _Failure as failure:
            if len(batch) == 1:
                self._fail(samples[0], failure)
            else:
                for reference in batch:
                    self._test([reference])
            return

        for reference in batch:
            sample = reference.sample
            try:
                self._check(reference, model, list(itertools.islice(outputs, len(reference.outputs))))
                sizes = self._check_other_sizes(reference, exported, model) if self.dynamic else 0
            except _Failure as failure:
                self._fail(sample, failure)
            except Exception as error:  # in a judge or a repair
                self._fail(sample, _failure(Outcome.BUG, error))
            else:
                self._pass(sample, sizes, overloads)

    def _check(self, reference: Reference, model: pipeline.Model, outputs: Sequence[torch.Tensor]) -> None:
        try:
            reference.check(lambda: model([reference.sample])[: len(outputs)], outputs)
        except Mismatch as mismatch:
            raise _Failure(Outcome.WRONG, str(mismatch)) from None

    def _check_other_sizes(
        self, example: Reference, exported: torch.onnx.ONNXProgram, model: pipeline.Model
    ) -> int:
        """How many matched. The model may decline a size, but not every other size of an axis."""
        sample, sizes = example.sample, resizing.sizes_of(example.sample)
        # Captured afresh: an exporter that bakes in a size narrows the constraints of the first capture.
        untouched = functools.cache(lambda: pipeline.capture([sample], dynamic=True))
        matched, free, errors, declined = 0, set[resizing.Axis](), list[Any](), list[Any]()
        last_chance = itertools.takewhile(lambda _: declined, self._at_other_sizes(sample, resizing.ONE_MORE))
        for reference in itertools.chain(self._at_other_sizes(sample, resizing.CHANGES), last_chance):
            resized = reference.sample
            changed = {axis for axis, size in resizing.sizes_of(resized).items() if size != sizes[axis]}
            self._keep(exported, reference)
            try:
                with self._stage(self.settings.runtime, [sample], Outcome.RUNTIME_ERROR):
                    outputs = model([resized])
                self._check(reference, model, outputs[: len(reference.outputs)])
                matched, free = matched + 1, free | changed
            except _Failure as failure:
                failure.message += f"\nwhen run on {resized}"
                if failure.outcome is Outcome.WRONG:
                    raise
                # Carry on, since a wrong result at a later size would be the worse news.
                if self.settings.exporter != "torchlib":
                    errors += [(failure, reference)] * (not errors and pipeline.admits(untouched(), resized))
                elif CHECK_FAILED not in failure.message and not pipeline.declines(exported, resized.tensors):
                    errors.append((failure, reference))
                elif _has_same_ranks(reference, example) and all(x.numel() for x in resized.tensors):
                    declined.append((failure, reference, changed))
        for refusal, reference, changed in declined:
            tried = lambda axis: {
                resizing.sizes_of(other.sample)[axis] for _, other, axes in declined if axis in axes
            }
            if not changed & free and any(len(tried(axis)) > 1 for axis in changed):
                refusal.message = f"a dimension has become static: {refusal.message}"
                errors.append((refusal, reference))
        if errors:
            self._keep(exported, errors[0][1])
            raise errors[0][0]
        return matched

    def _at_other_sizes(self, sample: Sample, changes: Any) -> Iterator[Reference]:
        drawing.seed_all(self.settings.seed)
        for candidate in list(resizing.other_sizes(sample, changes)):
            try:
                resized: Sample | None = candidate
                for repair in self.repairs:
                    resized = resized and repair.mend(resized)
                if resized is None or self._skip(resized):
                    continue
                reference = self._eager(resized)
            except (RuntimeError, ValueError, IndexError, AssertionError, ZeroDivisionError):
                continue  # PyTorch does not accept these sizes
            yield reference

    def _keep(self, exported: torch.onnx.ONNXProgram, reference: Reference) -> None:
        """Called before each run, since the process may not survive it."""
        if self.task.script:
            self.task.script.write_text(reproduction.script(exported.model_proto, reference, self.pair))

    @contextlib.contextmanager
    def _stage(
        self, name: str, samples: Sequence[Sample], outcome: Outcome, prefix: str = ""
    ) -> Iterator[None]:
        """Run a step in which an exception means `outcome`, provided that it is of the kind to expect."""
        self.send(Stage(name, tuple(sample.index for sample in samples)))
        try:
            yield
        except Exception as error:
            if outcome is Outcome.REFUSED and not pipeline.is_refusal(error, self.settings):
                outcome = Outcome.BUG
            raise _failure(outcome, error, prefix) from None

    def _skip(self, sample: Sample) -> Skip | None:
        return next((skip for skip in self.skips if skip.matches(self.pair, sample)), None)

    def _xfail(self, sample: Sample) -> XFail | None:
        return next((xfail for xfail in self.xfails if xfail.matches(self.pair, sample)), None)

    def _pass(self, sample: Sample, sizes: int, overloads: Sequence[str]) -> None:
        result = SampleResult(sample.index, Outcome.PASS, other_sizes=sizes, overloads=tuple(overloads))
        # An xfail describes the defaults. Another opset or runtime may well do better.
        defaults = (self.settings.opset, self.settings.target, self.settings.runtime) == (
            None,
            None,
            "onnxruntime",
        )
        if defaults and (xfail := self._xfail(sample)):
            message = f"passes, but is expected to fail: {xfail.reason}"
            result = replace(result, outcome=Outcome.STALE, message=message, call=str(sample))
        self.send(result)

    def _fail(self, sample: Sample, failure: _Failure) -> None:
        xfail = self._xfail(sample)
        if xfail and xfail.outcome is failure.outcome and xfail.message in failure.message:
            failure = _Failure(Outcome.XFAIL, xfail.reason)
        self.send(SampleResult(sample.index, failure.outcome, failure.message, str(sample), failure.trace))
