"""A path always holds a whole model, and a program is never half one model and half another."""

import os
import stat
import tempfile

import onnx
import onnxruntime
import pytest
import torch

import torchlib

X = torch.randn(2, 64)


def network():
    return torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 64))


def holds(path, model):
    onnx.load(path)
    (y,) = onnxruntime.InferenceSession(path).run(None, {"input": X.numpy()})
    return torch.allclose(torch.from_numpy(y), model(X), atol=1e-5)


def test_between_any_two_renames_the_path_holds_one_whole_model(tmp_path, monkeypatch):
    old, new, path, replace, seen = network(), network(), tmp_path / "m.onnx", os.replace, []
    torchlib.export(old, (X,), path)

    def looking(*paths):
        seen.append(holds(path, old) or holds(path, new))
        replace(*paths)

    monkeypatch.setattr(os, "replace", looking)
    torchlib.export(new, (X,), path)
    assert len(seen) > 2 and all(seen) and holds(path, new)
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "m.onnx.data"]


@pytest.mark.parametrize("folder", [".", "elsewhere"])
@pytest.mark.parametrize("is_large", [False, True])
def test_a_model_saved_to_a_link_loads_from_it(tmp_path, monkeypatch, folder, is_large):
    (tmp_path / folder).mkdir(exist_ok=True)
    link, target = tmp_path / "m.onnx", tmp_path / folder / "target.onnx"
    torchlib.export(network(), (X,), link)
    torchlib.export(old := network(), (X,), target)
    link.unlink()
    link.symlink_to(target)
    if is_large:
        monkeypatch.setattr("torchlib.exporter.files._LARGEST_SINGLE_FILE", 1000)
    torchlib.export(new := network(), (X,), link)
    assert holds(link, new)
    assert holds(target, old if is_large and folder != "." else new)


def test_new_files_have_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    torchlib.export(network(), (X,), tmp_path / "m.onnx")
    assert len({stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}) == 1


def test_an_open_temporary_file_sees_the_model(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path, suffix=".onnx") as file:
        torchlib.export(network(), (X,), file.name)
        assert onnx.load_from_string(file.read()).graph.node


def test_a_caller_of_the_torchscript_exporter_gets_one_file(tmp_path):
    with torchlib.as_default_exporter():
        torch.onnx.export(model := network(), (X,), tmp_path / "m.onnx", dynamo=False)
    assert os.listdir(tmp_path) == ["m.onnx"]
    assert holds(tmp_path / "m.onnx", model)


def test_new_weights_take_effect_after_a_call():
    x, new = X[None], network()
    program = torchlib.export(network(), (x,))
    program(x)
    program.apply_weights(new.state_dict())
    torch.testing.assert_close(program(x)[0], new(x))


class Scaled(torch.nn.Linear):
    def __init__(self):
        super().__init__(64, 64)
        self.scale, self.shift = 2.0, torch.ones(64)

    def forward(self, input):
        return super().forward(input) * self.scale + self.shift


def test_a_call_and_a_file_both_follow_the_weights(tmp_path):
    program = torchlib.export(model := Scaled(), (X,))
    program(X)
    model.load_state_dict(Scaled().state_dict())
    program.save(tmp_path / "m.onnx")
    torch.testing.assert_close(program(X)[0], model(X))
    assert holds(tmp_path / "m.onnx", model)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "scale", 3.0),
        lambda model: model.shift.add_(1),
        lambda model: setattr(model, "bias", torch.nn.Parameter(torch.ones(64))),
        lambda model: setattr(model.bias, "data", torch.ones(64)),
    ],
)
def test_a_program_that_would_mix_old_and_new_says_so(change, tmp_path):
    program = torchlib.export(model := Scaled(), (X,))
    before = model(X)
    change(model)
    torch.testing.assert_close(program(X)[0], before)
    torch.nn.init.zeros_(model.weight)
    for use in (lambda: program(X), lambda: program.save(tmp_path / "m.onnx"), lambda: program.model_proto):
        with pytest.raises(torchlib.ExportError, match="Export the module again"):
            use()
