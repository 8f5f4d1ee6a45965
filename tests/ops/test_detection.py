import pytest
import torch
from torch import rand, randn

from tests.helpers import assert_fit_their_schemas, assert_matches

ops = pytest.importorskip("torchvision.ops", exc_type=ImportError)
FLOATS = [torch.float32, torch.float64]


def boxes(count, dtype):
    corner = rand(count, 2, dtype=dtype) * 24 - 4
    return torch.cat([corner, corner + rand(count, 2, dtype=dtype) * 14], 1)


def regions(count, dtype):
    return torch.cat([torch.randint(2, (count, 1)), boxes(count, dtype)], 1)


def tolerance(dtype):
    return 1e-12 if dtype == torch.float64 else 1e-5


def test_overloads_fit_their_schemas():
    assert_fit_their_schemas("torchvision")


@pytest.mark.parametrize("dtype", FLOATS)
def test_nms_with_ties_and_inverted_boxes(dtype):
    def inputs(count):
        corners = boxes(count, dtype).round()
        corners[::7] = corners[::7].roll(2, 1)
        return corners, randn(count, dtype=dtype).round()

    def kept(corners, scores):
        return [ops.nms(corners, scores, threshold) for threshold in (0.0, 0.3, 0.5, 1.5)]

    assert_matches(kept, inputs(30), inputs(200), inputs(1), inputs(0), dynamic=({0: "n"}, {0: "n"}))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "pool",
    [
        lambda x, rois: [
            ops.roi_align(x, rois, (2, 3), 0.6, n, aligned) for n in (-1, 2) for aligned in (False, True)
        ],
        lambda x, rois: ops.roi_pool(x, rois, (2, 3), 0.6),
        lambda x, rois: [ops.ps_roi_align(x, rois, (2, 3), 0.6, n) for n in (-1, 2)],
        lambda x, rois: ops.ps_roi_pool(x, rois, (2, 3), 0.6),
    ],
    ids=["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"],
)
def test_region_pooling(pool, dtype):
    inputs = [(randn(2, 12, 10, 11, dtype=dtype), regions(count, dtype)) for count in (5, 40, 0)]
    assert_matches(pool, *inputs, dynamic=(None, {0: "k"}), tolerance=tolerance(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_deform_conv2d(dtype):
    def convolved(x, offset, weight, bias, mask):
        window = (2, 1), (1, 0), (1, 2)
        return ops.deform_conv2d(x, offset, weight, bias, *window, mask), ops.deform_conv2d(
            x, offset, weight, None, *window
        )

    shapes = (2, 4, 7, 6), (2, 24, 4, 4), (6, 2, 3, 2), (6,), (2, 12, 4, 4)
    assert_matches(convolved, [randn(shape, dtype=dtype) for shape in shapes], tolerance=tolerance(dtype))
