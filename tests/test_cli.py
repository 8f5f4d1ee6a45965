import json

import onnx
import pytest
import torch

from tests.exporter.test_diagnosis import Outer, break_tanh
from torchlib.cli import main


def working():
    return torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh()), (torch.randn(4, 3),), ({0: "batch"},)


def blocked():
    return Outer(), (torch.ones(2),)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*argv):
        code = main([*argv, "--json"])
        return code, json.loads(capsys.readouterr().out)

    return call


def test_export_from_a_callable_and_from_a_file(run):
    torch.export.save(torch.export.export(*working()[:2]), "m.pt2")
    assert run("export", "tests.test_cli:working", "a.onnx", "--verify")[1]["inputs"] == {
        "input": "FLOAT[batch,3]"
    }
    assert run("export", "m.pt2", "-o", "b.onnx", "--opset", "17", "--verify")[0] == 0
    assert onnx.load("b.onnx").opset_import[0].version == 17


def test_check(run):
    assert run("check", "tests.test_cli:working") == (0, {"ok": True, "blockers": [], "assumptions": []})
    code, result = run("check", "tests.test_cli:blocked")
    assert (code, [blocker["op"] for blocker in result["blockers"]]) == (
        1,
        ["mystery::first", "mystery::second"],
    )


def test_verify(run):
    assert run("verify", "tests.test_cli:working")[0] == 0
    break_tanh()
    code, result = run("verify", "tests.test_cli:working")
    assert code == 1
    assert "aten::tanh" in result["error"]


def test_ops(run):
    code, result = run("ops", "div.Tensor_mode", "--dtype", "uint8")
    assert code == 0
    assert "aten_div_floor_unsigned" in [
        overload["name"] for overload in result["ops"]["aten::div.Tensor_mode"]
    ]
    assert run("ops", "no_such_op") == (1, {"ok": False, "ops": {"aten::no_such_op": None}})


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["check", "corrupt.pt2"], "not a readable .pt2"),
        (["check", "missing.pt2"], "No such file"),
        (["check", "no_such_module:f"], "cannot import"),
        (["check", "tests.test_cli:working", "--opset", "5"], "opset_version"),
        (["export", "tests.test_cli:working", "nowhere/m.onnx"], "cannot write"),
        (["export", "corrupt.pt2", "corrupt.pt2"], "overwritten"),
    ],
)
def test_bad_input_gets_a_one_line_cause(argv, cause, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corrupt.pt2").write_bytes(b"PK\x03\x04 not a program")
    assert main(argv) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize("spelling", ["./{}.py", "my-folder/{}.py", "{}.py"])
def test_a_model_may_be_named_by_its_file(run, tmp_path, spelling):
    path = tmp_path / (name := spelling.format(f"built_{len(spelling)}"))
    path.parent.mkdir(exist_ok=True)
    path.write_text("from tests.test_cli import working as build")
    assert run("check", f"{name}:build")[0] == 0


@pytest.mark.parametrize("name", ["name", "__dict__", "load_library::x", "::", "aten::", "add.name", "a b"])
def test_any_text_is_an_op_that_is_not_supported(run, name):
    assert run("ops", name)[0] == 1
