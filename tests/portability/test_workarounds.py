"""Each workaround is right, and is still needed: without it, its reproducer goes wrong."""

import functools
import subprocess
import sys

import onnxruntime
import pytest
import torch
from packaging.version import Version

import torchlib
from tests.helpers import Function
from tests.portability import runtimes
from tests.portability.plainness import oddities
from tests.portability.reproducers import export_reproducer
from tools import workarounds
from torchlib.targets.onnxruntime.workaround import OLDEST, WORKAROUNDS, Kind

_TRIES = 40
"""A race need not show on every run."""


def of_kind(*kinds):
    chosen = [each for each in WORKAROUNDS if each.kind in kinds]
    return pytest.mark.parametrize("workaround", chosen, ids=lambda each: each.name)


def runtimes_by_release(workaround):
    yield onnxruntime.__version__, runtimes.installed
    if (workaround.opset or 0) <= 22:
        yield OLDEST, runtimes.oldest


@of_kind(*Kind)
def test_a_workaround_applies_to_its_reproducer_and_is_right(workaround):
    program, function, args = export_reproducer(workaround)
    without, _, _ = export_reproducer(workaround, is_applied=False)
    assert program.model_proto != without.model_proto
    assert workaround.fault
    for _, runtime in runtimes_by_release(workaround):
        runtimes.assert_runs_alike(runtime, program, Function(function), args)


@of_kind(Kind.WRONG)
def test_a_workaround_has_not_expired(workaround):
    """If this fails, correct the record's releases. Delete the record once no supported release is left."""
    without, function, args = export_reproducer(workaround, is_applied=False)
    calls = [args] * (_TRIES if workaround.op_types == ("ScatterND",) else 1)
    series = lambda release: Version(release).release[:2]
    assert series(workaround.releases[1]) >= series(OLDEST)
    for release, runtime in runtimes_by_release(workaround):
        run = functools.partial(runtimes.assert_runs_alike, runtime, without, Function(function), *calls)
        if series(workaround.releases[0]) <= series(release) <= series(workaround.releases[1]):
            with pytest.raises(
                (AssertionError, RuntimeError), match=r"not close|not equal|do not match|exit code"
            ):
                run()


@of_kind(Kind.MISSING)
def test_what_other_providers_lack_is_gone(workaround):
    program, _, _ = export_reproducer(workaround)
    reduces_bools = lambda node: node.op_type.startswith("Reduce") and node.inputs[0].dtype.name == "BOOL"
    assert oddities(program) == []
    assert not any(map(reduces_bools, program.model.graph))


def test_the_file_does_not_depend_on_the_installed_runtime(tmp_path):

    script = (
        "import sys; sys.modules['onnxruntime'] = None; import torch, torchlib; torch.manual_seed(0); "
        "torchlib.export(torch.nn.Linear(2, 2), (torch.ones(2),), sys.argv[1], external_data=False)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "without.onnx"], check=True)

    torch.manual_seed(0)
    torchlib.export(torch.nn.Linear(2, 2), (torch.ones(2),), tmp_path / "with.onnx", external_data=False)
    assert (tmp_path / "with.onnx").read_bytes() == (tmp_path / "without.onnx").read_bytes()


def test_the_page_is_current():
    assert workarounds.PAGE.read_text(encoding="utf-8") == workarounds.render(), (
        "run python -m tools.workarounds"
    )
