import collections
import concurrent.futures
import copy
import dataclasses
import os
import subprocess
import sys

import onnx
import onnxruntime
import pytest
import torch

import torchlib
from tests.exporter.test_diagnosis import Squash
from tests.helpers import Function, export
from torchlib.graph.weights import Weight

X = torch.randn(2, 3, 40)


def network():
    layers = {
        "encoder": torch.nn.Linear(40, 40),
        "norm": torch.nn.LayerNorm(40),
        "squash": Squash(),
    }
    return torch.nn.Sequential(collections.OrderedDict(layers)).eval()


def test_no_path_or_source_text_unless_asked_for():
    plain = export(network(), (X,))
    assert [node.name for node in plain.model.graph] == [
        "encoder/MatMul",
        "encoder/Add",
        "norm/LayerNormalization",
        "squash/Tanh",
    ]
    for text in (b"test_diagnosis", b"x.tanh()"):
        assert text not in plain.model_proto.SerializeToString()
        assert text in export(network(), (X,), source_info=True).model_proto.SerializeToString()


@dataclasses.dataclass
class Scores:
    logits: torch.Tensor
    hidden: list[torch.Tensor]


@pytest.mark.parametrize("container", [dict, Scores, collections.namedtuple("Named", "logits hidden")])
def test_outputs_take_their_names_from_keys(container):
    program = export(lambda x: container(logits=x + 1, hidden=[x * 2, x * 3]), (X,), verify=True)
    assert [value.name for value in program.model.graph.outputs] == ["logits", "hidden.0", "hidden.1"]


def test_the_same_bytes_under_any_hash_seed():
    code = """
import hashlib, torch, torchlib
torch.manual_seed(0)
model = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
program = torchlib.export(model, (torch.ones(2, 5, 8),), dynamic_shapes=({0: "b", 1: torch.export.Dim.AUTO},))
print(hashlib.sha256(program.model_proto.SerializeToString()).hexdigest())
"""
    digests = {
        subprocess.check_output([sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(digests) == 1


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("failing_call", ["write", 0, 1, 2, 3])
def test_an_interrupted_save_leaves_the_previous_files(tmp_path, monkeypatch, failing_call):
    torchlib.export(network(), (X,), tmp_path / "m.onnx")
    before, replace, calls = contents(tmp_path), os.replace, iter(range(9))

    def interrupt(*args):
        if failing_call in ("write", next(calls)):
            raise KeyboardInterrupt
        replace(*args)

    monkeypatch.setattr(*((Weight, "tofile") if failing_call == "write" else (os, "replace")), interrupt)
    with pytest.raises(KeyboardInterrupt):
        torchlib.export(network(), (X,), tmp_path / "m.onnx")
    assert contents(tmp_path) == before


def test_a_large_model_is_saved_with_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr("torchlib.exporter.files._LARGEST_SINGLE_FILE", 1000)
    monkeypatch.setattr("torchlib.graph.weights._BLOCK_BYTES", 1000)
    torchlib.export(model := network(), (X,), tmp_path / "m.onnx", external_data=False)
    assert set(contents(tmp_path)) == {"m.onnx", "m.onnx.data"}
    (actual,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"input": X.numpy()})
    torch.testing.assert_close(torch.from_numpy(actual), model(X))


def test_weights_can_be_left_out_or_replaced(tmp_path):
    torchlib.export(network(), (X,), tmp_path / "m.onnx", export_params=False)
    assert {value.name for value in onnx.load(tmp_path / "m.onnx").graph.input} == {
        "input",
        *network().state_dict(),
    }
    program, other = export(network(), (X,)), network()
    program.apply_weights(other.state_dict())
    torch.testing.assert_close(program(X)[0], other(X))


def test_an_unwritable_path_is_refused_before_any_work(tmp_path):
    for path in (tmp_path, tmp_path / "missing" / "m.onnx"):
        with pytest.raises(OSError, match="cannot write"):
            torchlib.export(Function(lambda x: pytest.fail("captured")), (X,), path)


def test_the_module_its_inputs_and_global_state_are_unchanged():
    class Stateful(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("steps", torch.zeros(()))

        def forward(self, x):
            self.steps += 1
            return x.mul_(2) + self.steps

    model, x = Stateful(), X.clone()
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    torchlib.export(model, (x,), verify=True)
    torch.testing.assert_close((model.state_dict(), x, torch.get_rng_state()), (state, X, random))
    assert model.training and not model._forward_hooks and not torch.onnx.is_in_onnx_export()


def test_several_threads_translate_at_once():
    programs = [torch.export.export(network(), (X,)) for _ in range(4)]
    serialise = lambda program: torchlib.export(program).model_proto.SerializeToString()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(serialise, programs * 5)) == list(map(serialise, programs)) * 5


def test_another_library_exports_through_torchlib(tmp_path):
    lightning = pytest.importorskip("pytorch_lightning")

    class Model(lightning.LightningModule):
        def forward(self, x):
            return x + 1

    original = torch.onnx.export
    with torchlib.as_default_exporter():
        Model().to_onnx(tmp_path / "m.onnx", X)
    assert onnx.load(tmp_path / "m.onnx").producer_name == "torchlib"
    assert torch.onnx.export is original
