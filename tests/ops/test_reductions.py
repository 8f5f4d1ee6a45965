"""Reductions, scans and losses, on the values and sizes that OpInfo's small samples do not reach."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import randint, randn, tensor

from tests.helpers import assert_matches, op_types

BOTH_AXES = [{0: "rows", 1: "columns"}]


def with_nan(x):
    x = x.clone()
    x[1, -1] = x[1, 3] = x[2, 0] = math.nan
    x[0, 1], x[0, 2] = math.inf, -math.inf
    return x


def test_integer_reductions_are_exact_and_wrap():
    def f(x):
        narrow = x.int()
        sums = x.sum(0), x.sum(1), x.sum(), narrow.sum(1, dtype=torch.int32)
        return *sums, x.prod(1), x.cumprod(1), x.amax(1), x.amin(0), x.argmax(1), (x & 2**32 - 1).amax(1)

    assert_matches(f, (randint(-(2**62), 2**62, (5, 37)),))


@pytest.mark.parametrize("shape", [(4, 6), (64, 2048)])
def test_extremes_keep_nan_and_the_first_tie(shape):
    def f(x):
        return x.amax(0), x.amin(1), x.max(), *x.max(1), *x.min(0), x.argmin(), x.argmin(1, keepdim=True)

    x = randint(-9, 9, shape).float()
    assert_matches(f, (x,), (with_nan(x),))


def test_reductions_of_nothing():
    def f(x):
        truths = (x > 0).any(1), (x > 0).all(1), (x > 0).sum(1), x.long().prod(-1)
        return x.mean(-1), x.var(1), x.logsumexp(1), x.norm(dim=1), x.cumsum(1), x.cumprod(1), *truths

    others = [(randn(shape),) for shape in [(3, 0), (0, 4), (2, 1), (300, 0)]]
    assert_matches(f, (randn(3, 4),), *others, dynamic=BOTH_AXES)


def test_long_sums_keep_their_digits():
    f = lambda x: (x.sum(0), x.mean(0, keepdim=True), x.cumsum(0), x.var(0))
    assert_matches(f, (torch.rand(2**19, 2),))


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_sums_keep_their_digits_at_sizes_that_the_example_lacks(dtype):
    def f(x):
        sums = (
            x.sum(0),
            x.sum(),
            torch.einsum("ijk->k", x),
            torch.linalg.vecdot(x, x, dim=0),
        )
        return *sums, x.var((0, 1)) * 1e3

    prime, composite = ((torch.rand(n, 2, 2, dtype=dtype) + 1,) for n in (524_287, 600_000))
    example = torch.rand(3, 2, 2, dtype=dtype)
    assert_matches(f, (example,), prime, composite, dynamic=[{0: "length"}])
    assert_matches(f, prime)


def test_long_sums_over_axes_that_lie_apart():
    f = lambda x: x.mean((0, 2, 3), keepdim=True)
    assert_matches(f, (torch.rand(2, 3, 1500, 1500) + 1,))


def test_deviations_whose_squares_overflow():
    f = lambda x: (x.std(1), *torch.var_mean(x, 1), *torch.std_mean(x))
    assert_matches(f, (randn(3, 500),), (randn(3, 500) * 3e18,), (randn(3, 500) * 1e25,), tolerance=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_moments_keep_half_precision(dtype):
    assert_matches(lambda x: (*torch.var_mean(x, 1), *torch.std_mean(x), x.var()), (randn(3, 50).to(dtype),))


def test_scans_of_many_rows_and_of_long_rows():
    def f(x):
        return x.cumsum(1), (1 + x / 50).cumprod(1), x.logcumsumexp(1), *x.round().cummax(1), *x.cummin(1)

    others = [(torch.rand(shape),) for shape in [(304, 9), (5, 700), (1, 1)]] + [(with_nan(randn(3, 9)),)]
    assert_matches(f, (randn(3, 4),), *others, dynamic=BOTH_AXES, tolerance=1e-5)


def test_scans_survive_a_wide_range():
    f = lambda x: (x.cumprod(0), x.logcumsumexp(0))
    assert_matches(f, (tensor([-900.0, 0] + [1e30] * 30),), (tensor([1e-30] + [1e30] * 2 + [1e-3] * 29),))


def test_common_reductions_stay_single_ops():
    program = assert_matches(lambda x: x.mean((2, 3)).sum(1), (randn(2, 3, 4, 5),))
    assert op_types(program) == ["ReduceMean", "ReduceSum"]


def test_distances_in_pieces():
    def f(a, b):
        return torch.cdist(a, b, 1), torch.cdist(a, b, math.inf), torch.cdist(a, b), torch.pdist(a[0])

    others = (randn(2, 301, 9), randn(77, 9)), (randn(2, 0, 9), randn(3, 9))
    assert_matches(f, (randn(2, 4, 9), randn(5, 9)), *others, dynamic=[{1: "n"}, {0: "m"}], tolerance=1e-5)


def test_all_pairs_similarity_is_a_matrix_product():
    f = lambda a, b: F.cosine_similarity(a[:, None], b[None], dim=-1)
    assert "MatMul" in op_types(assert_matches(f, (randn(3, 8), torch.eye(9, 8))))


def test_cross_entropy_options_combine():
    def f(x, labels, weight):
        hard = F.cross_entropy(x, labels, weight, ignore_index=1, label_smoothing=0.2)
        return hard, F.cross_entropy(x, x.flip(1).softmax(1), weight, label_smoothing=0.1, reduction="none")

    x, weight = randn(4, 3, 5), torch.rand(3)
    all_ignored = torch.ones(4, 5, dtype=torch.int64)
    assert_matches(f, (x, randint(3, (4, 5)), weight), (x, all_ignored, weight))


def test_ctc_loss_with_repeats_and_impossible_targets():
    def f(x, *rest):
        log_probs = x.log_softmax(-1)
        return F.ctc_loss(log_probs, *rest, reduction="none"), F.ctc_loss(
            log_probs, *rest, zero_infinity=True
        )

    targets = tensor([1, 1, 2, 3, 3, 3])
    assert_matches(f, (randn(6, 3, 4), targets, tensor([6, 4, 4]), tensor([3, 0, 3])))


def test_softmax_over_the_channels_of_pictures():
    f = lambda x: (x.softmax(1), x.log_softmax(0), x.half().softmax(-3))
    others = [(randn(shape),) for shape in [(1, 3, 1, 9), (0, 3, 2, 2), (2, 3, 0, 2)]]
    assert_matches(f, (randn(2, 3, 4, 5),), *others, dynamic=[{0: "batch", 2: "height", 3: "width"}])
