import pytest
import torch
from torch import nn, randn
from torch.nn import functional as F

from tests.helpers import ENTRY_POINTS, assert_matches, op_types


def test_float64_keeps_its_precision_and_its_epsilon():
    def norms(x):
        return (
            F.layer_norm(x, [5]),
            F.rms_norm(x, [4, 5], eps=1e-5),
            F.group_norm(x, 2, x[0, :, 0]),
            F.instance_norm(x),
            F.batch_norm(x, None, None, training=True),
        )

    assert_matches(norms, (randn(3, 4, 5, dtype=torch.float64) * 1e-3,), tolerance=1e-12)


@pytest.mark.parametrize(("opset", "is_one_node"), [(20, False), (23, True)])
def test_rms_norm(opset, is_one_node):
    program = assert_matches(nn.RMSNorm(8), (randn(2, 8).half() * 1e-3,), opset_version=opset)
    assert ("RMSNormalization" in op_types(program)) == is_one_node


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_batch_norm_in_training_mode(entry):
    def normalised(x, weight):
        return F.batch_norm(x, torch.zeros(3), torch.ones(3), weight, training=True)

    assert_matches(normalised, (randn(4, 3, 5) + 2, randn(3)), entry=entry)


def test_weight_norm():
    layer = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 3), dim=2)
    assert_matches(layer, (randn(1, 2, 6),))


def test_norms_of_pictures_without_pixels():
    normalise = lambda x: (torch.nn.functional.group_norm(x + 1, 2), torch.nn.functional.instance_norm(x + 1))
    assert_matches(
        normalise, (torch.randn(2, 6, 3),), (torch.randn(2, 6, 0),), dynamic=[{2: torch.export.Dim.AUTO}]
    )


def test_norms_of_large_pictures_keep_their_digits():
    def f(x, weight, bias):
        whole = F.layer_norm(x, x.shape[1:]), F.rms_norm(x, x.shape[1:])
        return F.group_norm(x, 2, weight, bias), F.instance_norm(x, weight=weight, bias=bias), *whole

    affine = torch.randn(4), torch.randn(4)
    large, small = ((torch.rand(2, 4, side, side) + 1, *affine) for side in (800, 5))
    assert_matches(f, large)
    assert_matches(lambda *args: f(*args)[:2], small, large, dynamic=[{0: "n", 2: "h", 3: "w"}, None, None])


@pytest.mark.parametrize(("target", "addition"), [("onnxruntime", ["Add", "Reshape"]), ("onnx", ["Add"])])
def test_a_residual_is_kept_from_the_slow_fused_layer_norm(target, addition):
    f = lambda x, y: (F.layer_norm(total := x + y, [8]), total)
    program = assert_matches(f, (randn(2, 3, 8), randn(1, 3, 8)), target=target)
    assert op_types(program) == [*addition, "LayerNormalization"]
