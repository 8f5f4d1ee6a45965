import itertools
import math

import pytest
import torch
from torch import nn, randn
from torch.nn import functional as F

from tests.helpers import assert_matches, op_types

PICTURE = ({0: "n", 2: "h", 3: "w"},)


def with_specials(*shape):
    x = randn(shape)
    x[0, 0] = -math.inf
    x[0, 1, 1, :2] = x[0, 1, 2, 1] = math.nan
    x[0, 2, 0, 0] = math.inf
    return x


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_ceil_mode_with_every_divisor_at_any_size(dtype):
    def pools(x):
        windows = [(2, 2, 1), (3, 2, 1), (3, 3, 0), (1, 3, 0)]
        divisors = [(True, None), (False, None), (False, 5)]
        return [F.avg_pool2d(x, *w, True, *d) for w, d in itertools.product(windows, divisors)]

    sizes = [
        (2, 8, 11, 12),
        (1, 8, 5, 6),
        (0, 8, 5, 18),
    ]  # the trace assumes whether the last window is dropped
    assert_matches(pools, *((randn(size, dtype=dtype),) for size in sizes), dynamic=PICTURE)


def test_max_pool_keeps_nan_and_infinities_with_their_indices():
    def pools(x):
        windows = [(2, 2, 1, 1), (3, 2, 1, 1), (2, 3, 1, 2), (3, 1, 0, 2)]
        return [F.max_pool2d(x, *window, True, True) for window in windows]

    assert_matches(pools, (randn(2, 8, 11, 12).round(),), (with_specials(1, 8, 5, 6),), dynamic=PICTURE)


def test_a_dilated_window_that_holds_only_padding():
    assert_matches(lambda x: F.max_pool2d(x, 2, 1, 1, 2, return_indices=True), (randn(1, 2, 3, 1),))


def test_max_pool_of_large_integers():
    assert_matches(
        lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), (torch.randint(9, (2, 5, 6)) + 2**60,)
    )


def test_padding_before_a_pool_is_not_mistaken_for_its_own():
    def pools(x):
        return (
            F.max_pool2d(F.pad(x, (0, 1, 0, 1)), 2),
            F.avg_pool2d(F.pad(x, (3, 3, 0, 0)), 2),
            F.avg_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 2, ceil_mode=True),
        )

    assert_matches(pools, (-torch.rand(1, 8, 6, 5),))


def test_a_cnn_does_not_branch():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)
    )
    program = assert_matches(model.eval(), (randn(1, 3, 9, 9),))
    assert " ".join(op_types(program)) == "Conv Relu MaxPool AveragePool HardSigmoid Mul GlobalAveragePool"


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.ReLU6(), nn.Identity()])
def test_max_pooling_after_a_convolution_keeps_nan_and_infinities(activation):
    x = randn(1, 1, 12, 12)
    x[0, 0, 3, 3], x[0, 0, 8, 2], x[0, 0, 8, 3], x[0, 0, :4, 8:] = math.nan, math.inf, -math.inf, -math.inf
    pools = nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(2, ceil_mode=True)
    assert_matches(nn.Sequential(nn.Conv2d(1, 16, 1), activation, *pools).eval(), (x,))


def test_adaptive_windows_follow_the_input_and_keep_nan_to_themselves():
    def pools(x):
        sizes = [(3, 4), (70, 2), 1]
        return [(F.adaptive_avg_pool2d(x, size), F.adaptive_max_pool2d(x, size, True)) for size in sizes]

    assert_matches(pools, (randn(2, 3, 12, 8),), (with_specials(1, 3, 7, 13),), dynamic=PICTURE)


def test_windows_and_output_sizes_taken_from_a_dynamic_input():
    def pools(x):
        return (
            F.avg_pool2d(x, x.shape[2:]),
            F.max_pool2d(x, (1, x.size(3))),
            F.interpolate(x, scale_factor=0.6, mode="area"),
            F.interpolate(x.flatten(2), scale_factor=0.6, mode="area"),
        )

    assert_matches(pools, (randn(2, 3, 4, 5),), (randn(1, 3, 9, 7),), dynamic=PICTURE)


@pytest.mark.parametrize("window", [(2,), (5, 1, 2), (3, 2, 1)])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_sequences_with_blocks_of_channels(window, ceil_mode):
    def f(x):
        averages = [
            F.avg_pool1d(x, *window, ceil_mode=ceil_mode, count_include_pad=pad) for pad in (False, True)
        ]
        dilated = F.max_pool1d(x[0], *window, dilation=2, ceil_mode=ceil_mode)
        return *averages, dilated, *F.max_pool1d(x, *window, ceil_mode=ceil_mode, return_indices=True)

    extreme = randn(2, 16, 12)
    extreme[0, 1, 3], extreme[1, 2] = torch.nan, -torch.inf
    assert_matches(
        f, (randn(2, 16, 20),), (randn(1, 16, 301),), (extreme,), dynamic=[{0: "batch", 2: "length"}]
    )
