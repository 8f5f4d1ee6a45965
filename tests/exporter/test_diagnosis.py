import io
import textwrap
import time

import pytest
import torch

import torchlib
from tests.helpers import Function, export
from torchlib.authoring import TFloat, op, torch_op
from torchlib.exporter import progress

LIBRARY = torch.library.Library("mystery", "DEF")
for name in ("first", "second"):
    LIBRARY.define(f"{name}(Tensor x, int[] sizes=[1], float? scale=None) -> Tensor")
    LIBRARY.impl(name, lambda x, *_: x * 2, "CompositeExplicitAutograd")


class Inner(torch.nn.Module):
    def forward(self, x):
        return torch.ops.mystery.first(x).tanh()


class Outer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Inner()

    def forward(self, x):
        return torch.ops.mystery.second(self.block(x).double())


def test_one_error_lists_every_blocker(tmp_path):
    with pytest.raises(torchlib.ExportError) as caught:
        torchlib.export(Outer(), (torch.ones(2),), tmp_path / "m.onnx")
    text = str(caught.value)
    for part in (
        "mystery::first(float32)",
        "mystery::second(float64)",
        "in block at",
        "test_diagnosis.py:",
        "mystery.first(x).tanh()",
        '@torch_op("mystery::second"',
    ):
        assert part in text
    assert len(text.splitlines()) < 20
    assert not list(tmp_path.iterdir())


def test_check_returns_the_same_as_data_and_its_starting_point_registers():
    first, second = torchlib.check(Outer(), (torch.ones(2),))
    assert (first.op, first.dtypes, first.module, second.op) == (
        "mystery::first",
        ("float32",),
        "block",
        "mystery::second",
    )
    code = textwrap.dedent(first.advice.partition("\n")[2])
    exec(code.replace("raise NotImplementedError", "return x * 2"), {"__name__": "user"})
    assert torchlib.check(Inner(), (torch.ones(2),)) == []


def test_check_reports_a_failed_capture():
    (blocker,) = torchlib.check(Function(lambda x: x if x.sum() > 0 else None), (torch.ones(2),))
    assert blocker.op == "capture"
    assert "x.sum() > 0" in blocker.source


def break_tanh():
    @torch_op("aten::tanh")
    def nearly(self: TFloat) -> TFloat:
        return op.Tanh(self) + 0.25


class Squash(torch.nn.Module):
    def forward(self, x):
        return x.tanh()


class Layers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.squash = torch.nn.Linear(4, 4), Squash()

    def forward(self, x):
        y = self.linear(x)
        y[:, 1].mul_(2)
        return self.squash(y).exp().sum(1), y


@pytest.mark.parametrize("entry", ["direct", "table"])
def test_verify_names_the_first_op_that_diverges(entry):
    model, x = Layers().eval(), torch.randn(3, 4)
    assert torchlib.verify(export(model, (x,), entry=entry), (x,)) is None
    break_tanh()
    mismatch = torchlib.verify(export(model, (x,), entry=entry), (x,))
    assert (mismatch.op, mismatch.module, mismatch.error) == (
        "aten::tanh",
        "squash",
        pytest.approx(0.25, abs=1e-5),
    )
    assert "x.tanh()" in mismatch.source


def test_a_verified_export_raises_before_writing(tmp_path):
    torchlib.export(Layers(), (torch.randn(3, 4),), dynamic_shapes=({0: "n"},), verify=True)
    break_tanh()
    with pytest.raises(torchlib.VerificationError, match="aten::tanh"):
        torchlib.export(Layers(), (torch.randn(3, 4),), tmp_path / "m.onnx", verify=True)
    assert not list(tmp_path.iterdir())


def test_a_verified_export_tries_other_sizes():
    @torch_op("aten::mean.dim", trace_only=True)
    def baked(self: TFloat, dim: list[int]) -> TFloat:
        return op.ReduceSum(self, dim, keepdims=0) / 3

    with pytest.raises(torchlib.VerificationError, match="at the sizes"):
        export(lambda x: x.mean(0), (torch.randn(3, 4),), [{0: "n"}], verify=True)


def test_random_ops_do_not_fail_verification():
    program = export(lambda x: (x + torch.rand_like(x)).tanh(), (torch.ones(50),), verify=True)
    assert torchlib.verify(program, torch.ones(50)) is None


def test_quiet_unless_asked(capsys):
    export(torch.tanh, (torch.ones(2),))
    assert capsys.readouterr() == ("", "")
    export(torch.clone, (torch.ones(2),), verbose=True)
    assert "aten::clone -> aten_clone" in capsys.readouterr().out


def test_a_long_export_shows_progress_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def waits_for_the_bar(x):
        for _ in range(600):
            if not terminal.getvalue():
                time.sleep(0.05)
        return x + 1

    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.05)
    export(waits_for_the_bar, (torch.ones(2),))
    assert "Capturing Function" in terminal.getvalue()
