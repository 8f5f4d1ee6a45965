"""Whole models are plain graphs, and match PyTorch in each runtime. `make portability` adds the web."""

import collections

import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from torch.utils import _pytree as pytree

import torchlib
from tests.portability import runtimes, zoo
from tests.portability.plainness import oddities


def exported(name, **options):
    case = zoo.build(name)
    return case, torchlib.export(case.model, case.inputs(2, 7), dynamic_shapes=case.dynamic_shapes, **options)


@pytest.mark.parametrize("name", zoo.MODELS)
def test_a_model_is_plain_and_runs_everywhere(name):
    case, program = exported(name)
    assert oddities(program) == []
    for runtime in (runtimes.installed, runtimes.oldest, runtimes.openvino):
        runtimes.assert_runs_alike(runtime, program, case.model, case.inputs(3, 11), case.inputs(1, 4))


@pytest.mark.parametrize("name", ["BERT", "Llama, cached"])
def test_the_fused_ops_of_opset_23_run_in_openvino(name):
    case, program = exported(name, opset_version=23)
    assert oddities(program) == []
    runtimes.assert_runs_alike(runtimes.openvino, program, case.model, case.inputs(3, 11), case.inputs(1, 4))


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter([feeds])

    def get_next(self):
        return next(self.feeds, None)


def kernels_after_quantising(program, inputs, is_static, folder):
    """The ops that ONNX Runtime runs in the end, and the error of the first output relative to its size."""
    plain, prepared, quantised, optimised = (folder / f"{at}.onnx" for at in range(4))
    feeds = {
        value.name: x.numpy() for value, x in zip(program.model.graph.inputs, pytree.tree_leaves(inputs))
    }
    program.save(plain)
    quantization.quant_pre_process(plain, prepared)
    if is_static:
        quantization.quantize_static(prepared, quantised, Calibration(feeds), reduce_range=True)
    else:
        quantization.quantize_dynamic(prepared, quantised, reduce_range=True)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(optimised), 3
    actual = torch.from_numpy(onnxruntime.InferenceSession(quantised, options).run(None, feeds)[0])
    expected = program(*inputs)[0]
    kernels = collections.Counter(node.op_type for node in onnx.load(optimised).graph.node)
    return kernels, float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize(
    ("name", "is_static", "wanted", "unwanted"),
    [
        ("ResNet", True, {"QLinearConv"}, {"AveragePool", "HardSigmoid"}),
        ("CNN, batch norm", True, {"QLinearConv", "NhwcMaxPool"}, {"Conv", "FusedConv", "MaxPool"}),
        ("Llama, cached", False, {"MatMulIntegerToFloat"}, set()),
        ("Qwen3, cached", False, {"DynamicQuantizeMatMul"}, set()),
        ("feature pyramid", True, {"QLinearAdd"}, set()),
        ("LSTM", False, {"DynamicQuantizeLSTM"}, {"LSTM"}),
    ],
)
def test_the_quantisers_of_onnx_runtime(name, is_static, wanted, unwanted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where they leave files
    case, program = exported(name)
    kernels, error = kernels_after_quantising(program, case.inputs(3, 11), is_static, tmp_path)
    assert kernels.keys() & (wanted | unwanted) == wanted
    assert error < 0.1
