"""The built-in rules apply to something, and work on what they name."""

import contextlib
import fnmatch

import pytest
import torch

from torchlib.testing import drawing, resizing
from torchlib.testing.catalog import Catalog
from torchlib.testing.reference import Reference
from torchlib.testing.rule import Judge, Repair
from torchlib.testing.settings import Pair
from torchlib.testing.sweep import unmatched

CATALOG = Catalog.discover()

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def ops_with(kind):
    pairs = CATALOG.pairs(["*"], ["float32"], ["static"])
    return [pair.op for pair in pairs if CATALOG.rules_for(pair.op, kind)]


def some_samples(op, count):
    return drawing.spread(drawing.draw(CATALOG, Pair(op, "float32", "static"), 0), count, "")


def test_every_pattern_names_an_op():
    patterns = {pattern for rule in CATALOG.rules for pattern in rule.ops}
    assert [p for p in patterns if not fnmatch.filter(CATALOG.ops, p)] == []


def test_every_skip_and_xfail_matches_a_sample():
    assert unmatched(CATALOG, set(CATALOG.ops)) == []


@pytest.mark.parametrize("op", ops_with(Judge))
def test_a_judge_accepts_eager(op):
    (judge,) = CATALOG.rules_for(op, Judge)
    for sample in some_samples(op, 8):
        run = lambda s=sample: [
            torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in s.copy().call()
        ]
        Reference(sample, judge).check(run, run())


@pytest.mark.parametrize("op", ops_with(Repair))
def test_a_repair_gives_samples_that_eager_accepts(op):
    accepted = 0
    for sample in some_samples(op, 4):
        for resized in resizing.other_sizes(sample, resizing.CHANGES):
            # Eager crashes on some tensors that are too small, and no worker shields this process.
            if any(new.numel() < max(old.numel(), 1) for new, old in zip(resized.tensors, sample.tensors)):
                continue
            with contextlib.suppress(RuntimeError, IndexError, ValueError):
                for repair in CATALOG.rules_for(op, Repair):
                    resized = resized and repair.mend(resized)
                accepted += bool(resized and Reference(resized).outputs[0].numel())
    assert accepted >= 2


def test_a_capped_choice_is_seeded_and_varied():
    samples = drawing.draw(CATALOG, Pair("nn.functional.max_pool1d", "float32", "static"), 0)
    choose = lambda seed: drawing.spread(samples, 4, seed)
    assert choose("a") == choose("a") != choose("b")
    for name in ("ceil_mode", "return_indices"):
        assert {sample.kwargs[name] for sample in choose("a")} == {False, True}
