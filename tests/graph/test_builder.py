import itertools

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
import torch

from tests.helpers import assert_matches, export, op_types
from torchlib.authoring import const, full, loop, op, reshape
from torchlib.graph.builder import Builder
from torchlib.graph.control import close_scope
from torchlib.graph.lowering import Lowering


@pytest.fixture
def builder():
    with Builder().active() as active:
        yield active


def run(builder, outputs, **feeds):
    close_scope(outputs)
    lowering = Lowering(builder, lambda _: "", feeds)
    graph = lowering.graph(builder.root, "test")
    graph.opset_imports[""] = builder.opset
    for initializer in lowering.initializers:
        graph.register_initializer(initializer)
    model = ir.to_proto(ir.Model(graph, ir_version=10))
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def test_folded_slices_agree_with_onnx_runtime(builder):
    data, x = np.arange(5), builder.input(torch.int64, (None,), "x")
    bounds = [-(2**63) + 1, -7, -5, -2, 0, 3, 5, 9]
    cases = [([a], [b], [0], [step]) for a, b, step in itertools.product(bounds, bounds, (1, 2, -1, -3))]
    folded = [op.Slice(const(data), *case).const.tolist() for case in cases]
    assert folded == [y.tolist() for y in run(builder, [op.Slice(x, *case) for case in cases], x=data)]


def test_shape_arithmetic_folds_around_dynamic_sizes(builder):
    x = builder.input(torch.float32, (None, 4, 6))
    shape = op.Shape(x)
    assert (shape[:0:-1] * 2).const.tolist() == [12, 8]
    assert shape[0] is x.size(0)
    assert reshape(x, [x.size(0), -1, 3]).dims[1:] == (8, 3)
    assert x[:, : x.size(0)].made_by("Slice")


def test_a_fold_that_cannot_be_done_or_would_bloat_is_skipped(builder):
    assert op.Gather(const([1, 2]), const([[5]])).const is None
    assert (const(1) / 0).const is None
    assert full([1000, 1000], 1, torch.float32).const is None


def test_identical_nodes_are_shared_but_not_random_ones_or_signed_zeros(builder):
    x = builder.input(torch.float32, (3,))
    assert op.Exp(x) is op.Exp(x)
    assert op.RandomUniformLike(x) is not op.RandomUniformLike(x)
    assert const(0.0) is not const(-0.0)
    assert x + 0.0 is not x
    assert x + 1e-8 is not x
    assert x * 1 is x


def test_a_loop_carries_state_and_stacks_the_rest(builder):
    x = builder.input(torch.float32, (2,), "x")
    outputs = loop(10, lambda i, y: (y * 2, y), [x], proceed=lambda y: y[0] < 5)
    last, steps = run(builder, outputs, x=np.array([1, 3], np.float32))
    assert (last.tolist(), steps[:, 0].tolist()) == ([8, 24], [1, 2, 4])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_legalisation_widens_for_onnx_runtime_only(dtype):
    model = (
        torch.nn.Sequential(torch.nn.Linear(40, 40), torch.nn.GELU(), torch.nn.LayerNorm(40)).to(dtype).eval()
    )
    x = torch.randn(2, 3, 40, dtype=dtype)
    program = assert_matches(model, (x,), tolerance=4 * torch.finfo(dtype).eps)
    assert {value.dtype.itemsize for value in program.model.graph.initializers.values()} == {2}
    assert "Cast" not in op_types(export(model, (x,), target="onnx"))


def test_promotion_follows_pytorch():
    def mix(h, n, u, d):
        return h * 1e-6 * 1e6, h + n, n * 0.5, n / n, u + n, u + 3, h * d, n + True, h == 0.1, n + d

    h = torch.tensor([0.1, 900.0], dtype=torch.float16)
    n, u = torch.tensor([3, -4], dtype=torch.int8), torch.tensor([254, 1], dtype=torch.uint8)
    assert_matches(mix, (h, n, u, torch.tensor(1.5, dtype=torch.float64)))


def test_complex_values_share_the_real_ops():
    mix = lambda z, w: (z.t()[1:] * (2 - 1j), torch.cat([z, w]) @ w.t(), z / w, z + 1, z == w)
    assert_matches(mix, tuple(torch.randn(2, 3, dtype=torch.complex64) for _ in range(2)))


@pytest.mark.parametrize("bias", [False, True])
def test_batch_norm_is_baked_into_a_convolution_that_nothing_else_reads(bias):
    def network():
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, bias=bias), torch.nn.BatchNorm2d(4)).eval()
        for tensor in (model[1].weight, model[1].bias, model[1].running_mean, model[1].running_var):
            tensor.data.uniform_(0.5, 2)
        return model

    model, other, x = network(), network(), torch.randn(2, 3, 5, 5)
    assert op_types(assert_matches(model, (x,))) == ["Conv"]
    program = export(model, (x,))
    program.apply_weights(
        {name: tensor for name, tensor in other.state_dict().items() if "batches" not in name}
    )
    torch.testing.assert_close(program(x)[0], other(x))
    model.forward = lambda x: (model[1](y := model[0](x)), y)
    assert op_types(assert_matches(model, (x,))) == ["Conv", "BatchNormalization"]


@pytest.mark.parametrize("opset", [20, 23])
def test_hand_written_layers_are_fused_only_where_they_fit(opset):
    def rotate(x, angles):
        return x * angles.cos() + torch.cat([-x[..., 2:], x[..., :2]], -1) * angles.sin()

    def layers(x, angles, weight):
        normalise = lambda dim: weight * (x * torch.rsqrt(x.pow(2).mean(dim, keepdim=True) + 1e-6))
        repeated, unrelated = torch.cat([angles, angles], -1), torch.cat([angles, angles * 2], -1)
        return normalise(-1), normalise(1), rotate(x, repeated[None, None]), rotate(x, unrelated[None, None])

    make = lambda batch, length: (torch.randn(batch, 3, length, 4), torch.randn(length, 2), torch.randn(4))
    axes = [{0: "batch", 2: "length"}, {0: "length"}, None]
    program = assert_matches(
        layers, make(2, 5), make(1, 1), make(0, 2), make(2, 0), dynamic=axes, opset_version=opset
    )
    assert [op_types(program).count(name) for name in ("RMSNormalization", "RotaryEmbedding")] == [
        opset >= 23
    ] * 2


def test_float64_constants_next_to_0_and_1_survive_the_optimiser():
    def function(x):
        x = x.abs()
        return [y.abs() for y in (x + 1e-60, x - 1e-60, x * (1 + 1e-9), x / (1 + 1e-9))]

    assert_matches(function, (torch.tensor([0.0, 1.0], dtype=torch.float64),), tolerance=0)
