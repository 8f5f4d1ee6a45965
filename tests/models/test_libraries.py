"""Some architectures of the nightly sweep, whose Python branches and loops on sizes and values."""

import pytest
import torch

from tests.helpers import assert_matches
from torchlib.testing.libraries import of_transformers
from torchlib.testing.libraries.judging import Case, Verdict, judge

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", ["lfm2", "mamba", "rwkv", "longformer", "dinov2"])
def test_an_architecture_of_transformers(name):
    assert judge(of_transformers.cases()[name])[:2] == (Verdict.PASS, "")


@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet_without_detections"])
def test_a_detector_of_torchvision(name):
    pytest.importorskip("torchvision")
    from torchlib.testing.libraries import of_torchvision

    assert judge(of_torchvision.cases()[name])[:2] == (Verdict.PASS, "")


def test_resizing_the_shorter_side_in_either_orientation():
    resize = pytest.importorskip("torchvision.transforms.v2").Resize(16)
    inputs = [(torch.rand(1, 3, *picture),) for picture in ((24, 40), (50, 20), (16, 16), (16, 31))]
    assert_matches(lambda x: resize(x), *inputs, dynamic=[{2: "height", 3: "width"}], tolerance=1e-4)


def test_the_sweep_tells_a_wrong_result():
    class Sly(torch.nn.Module):
        def forward(self, x):
            return x + torch.onnx.is_in_onnx_export()

    assert judge(lambda: Case(Sly(), [{"x": torch.ones(2)}], {})).verdict is Verdict.WRONG
