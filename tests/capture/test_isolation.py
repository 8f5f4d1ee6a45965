"""An export leaves everything as it was, reads no more than it must, and shares the process with others."""

import concurrent.futures
import functools
import gc
import subprocess
import sys
import threading

import pytest
import torch
from torchao import quantization

import torchlib
from tests.helpers import Function, assert_matches, export

nn, R = torch.nn, torch.randn


def attributes_of_torch():
    modules = {name: module for name, module in sys.modules.items() if name.partition(".")[0] == "torch"}
    found = {(name, key): x for name, module in modules.items() for key, x in vars(module).items()}
    classes = {owner: x for owner, x in found.items() if type(x) in (type, type(torch.Tensor))}
    return found | {(*owner, key): x for owner, kind in classes.items() for key, x in vars(kind).items()}


def test_pytorch_is_not_patched_but_for_its_export_flags():
    seen, lstm = [], nn.LSTM(3, 3)

    def model(x):
        seen.append(attributes_of_torch())
        return lstm(nn.functional.max_pool1d(x, 1).fliplr())[0]

    export(model, (R(4, 2, 3),), [{0: "t"}])
    before = attributes_of_torch()
    export(model, (R(4, 2, 3),), [{0: "t"}])
    changed = lambda now: {key[-1] for key, x in before.items() if now.get(key) is not x}
    assert changed(seen[-1]) - {"_SESSIONS_ACTIVE"} <= {
        "_is_compiling_flag",
        "_is_exporting_flag",
        "_is_onnx_exporting",
    }
    assert changed(attributes_of_torch()) == set()
    pool = torch.compile(lambda x: nn.functional.max_pool2d(x, 2), fullgraph=True, backend="eager")
    assert pool(R(1, 4, 4)).shape == (1, 2, 2)


class Untidy(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.history, self.last = nn.BatchNorm1d(3), [], None

    def forward(self, x, fails):
        self.last = self.norm(x.add_(torch.rand_like(x)))
        self.history.append(x)
        self.register_buffer("made", x[x > 0])
        self.norm.weight.data.mul_(2)
        return x.view(7) if fails else self.last


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_its_inputs_and_the_process_are_left_as_they_were(fails):
    model, x = Untidy(), R(4, 3)
    state = lambda: (
        [y.clone() for y in (x, torch.get_rng_state(), *model.state_dict().values())],
        gc.get_threshold(),
    )
    before, versions = state(), [y._version for y in (x, *model.buffers())]
    assert bool(torchlib.check(model, (x, fails))) == fails
    torch.testing.assert_close(state(), before)
    assert versions == [y._version for y in (x, *model.buffers())]
    assert (model.history, model.last, hasattr(model, "made")) == ([], None, False)
    assert not (torch.compiler.is_compiling() or torch.onnx.is_in_onnx_export()) and torch.is_grad_enabled()
    assert nn.Linear(3, 1)(x).grad_fn is not None


def test_values_for_a_later_call_are_computed_on_copies():
    class Shrinking(nn.Linear):
        def forward(self, x):
            self.last = x[x > self.bias.data.mul_(0.5)]
            return self.last

    before = (model := Shrinking(3, 3)).bias.clone()
    torchlib.export(model, (R(3),))
    assert torch.equal(model.bias, before)


def test_a_global_cache_that_keeps_a_traced_constant_still_works():
    table = functools.cache(lambda size: torch.arange(size) * 2.0)
    for _ in range(2):
        assert_matches(lambda x: x + table(3), (R(3),))
    assert table(3).tolist() == [0, 2, 4]


def test_other_threads_run_and_export_meanwhile():
    layer, x = nn.Linear(3, 2), R(4, 3)
    inside, done = threading.Event(), threading.Event()

    def waiting(x):
        inside.set()
        assert done.wait(60)
        return layer(x), torch.onnx.is_in_onnx_export()

    expected = layer(x)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        first = pool.submit(export, waiting, (x,))
        assert inside.wait(60)
        try:
            layer(x).sum().backward()
            torch.testing.assert_close((layer(x), torchlib.export(layer, (x,))(x)[0]), (expected, expected))
        finally:
            done.set()
        torch.testing.assert_close(first.result()(x), (expected, torch.tensor(True)))
    assert not torch.onnx.is_in_onnx_export()


def test_several_threads_export_one_model():
    model, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), R(2, 5, 8)
    serialise = lambda _: torchlib.export(
        model, (x,), dynamic_shapes=({1: "t"},)
    ).model_proto.SerializeToString()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(serialise, range(12)))) == 1


def test_a_model_too_large_to_run_exports_from_the_meta_device():
    with torch.device("meta"):
        model = nn.Sequential(
            nn.Embedding(10**6, 10**5), nn.LayerNorm(10**5), nn.Linear(10**5, 10**6), nn.Softmax(-1)
        )
        program = torchlib.export(
            model, (torch.zeros(64, 4096, dtype=torch.int64),), dynamic_shapes=({1: "t"},)
        )
    assert [str(size) for size in program.model.graph.outputs[0].shape] == ["64", "t", "1000000"]


def test_weights_are_given_to_a_model_from_the_meta_device():
    build = lambda: nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 2)
    ).eval()
    real, x = build(), R(2, 3, 4, 4)
    program = torchlib.export(build().to("meta"), (x.to("meta"),))
    program.apply_weights({name: y for name, y in real.state_dict().items() if "batches" not in name})
    torch.testing.assert_close(program(x)[0], real(x))


def test_an_export_does_not_import_the_compiler():
    code = """
import sys, torch, torchlib
from torch import nn
cnn = nn.Sequential(nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten(2))
torchlib.export(cnn.eval(), (torch.ones(2, 3, 224, 224),), dynamic_shapes=({0: "b", 2: "h"},))
torchlib.export(nn.TransformerEncoderLayer(8, 2, 16).eval(), torch.ones(2, 5, 8), dynamic_shapes=({0: "t"},))
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "config", [quantization.Int8WeightOnlyConfig, quantization.Int8DynamicActivationInt8WeightConfig]
)
def test_a_torchao_model_keeps_its_integer_weights(config):
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 32)).eval()
    quantization.quantize_(model, config())
    program = assert_matches(model, (R(3, 64),), (R(20, 64),), dynamic=({0: "batch"},), tolerance=1e-4)
    large = [value for value in program.model.graph.initializers.values() if value.const_value.size >= 1024]
    assert [(value.dtype.name, value.name[0]) for value in large] == [("INT8", "0"), ("INT8", "2")]


def test_a_subclass_exports_as_what_it_computes():
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            return result.as_subclass(torch.Tensor) * 2 if function is torch.matmul else result

    weight = R(3, 3).as_subclass(Doubling)
    assert_matches(
        Function(lambda x: torch.matmul(x, weight)[: x.shape[0] - 1]),
        (R(3, 3),),
        (R(5, 3),),
        dynamic=(({0: "n"},),),
    )
