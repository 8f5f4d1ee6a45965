import itertools

import pytest
import torch

from tests.helpers import ENTRY_POINTS, export

DRAWS = 40_000


def assert_same_distribution(function, *args):
    """Row by row, by Kolmogorov and Smirnov's test with one false alarm in 10^10."""
    (actual,), expected = export(function, args)(*args), function(*args)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    for ours, theirs in zip(actual.sort().values, expected.sort().values):
        points = torch.cat([ours, theirs])
        gap = torch.searchsorted(ours, points, right=True) - torch.searchsorted(theirs, points, right=True)
        assert gap.abs().max() < (24 * DRAWS) ** 0.5


def rows(*values):
    return torch.tensor(values)[:, None].repeat(1, DRAWS)


def test_rejection_samplers_on_both_sides_of_their_thresholds():
    assert_same_distribution(torch.poisson, rows(0.0, 0.3, 9.9, 10.0, 1e5))
    assert_same_distribution(torch._standard_gamma, rows(0.01, 0.9, 1.0, 50.0))
    assert_same_distribution(
        torch.binomial, rows(0.0, 7.0, 7.0, 19.0, 21.0, 1e5), rows(0.5, 0, 1, 0.5, 0.5, 0.9)
    )


def test_multinomial_follows_its_weights():
    weights = torch.tensor([[0.0, 5.0, 1.0, 0.0, 2.0, 0.0]])
    assert_same_distribution(lambda w: torch.multinomial(w, DRAWS, replacement=True), weights)
    assert_same_distribution(lambda w: torch.multinomial(w, 3).T, weights.repeat(DRAWS, 1))


def test_multinomial_rejects_what_is_no_distribution():
    program = export(lambda w: torch.multinomial(w, 1), (torch.ones(2),))
    for weights in ([0.0, 0.0], [-1.0, 2.0], [torch.nan, 1.0]):
        with pytest.raises(Exception, match="multinomial needs weights"):
            program(torch.tensor(weights))


def test_identical_calls_are_independent():
    def twice(x):
        draws = (torch.rand_like, torch.randn_like, torch._standard_gamma, torch.poisson)
        return torch.stack([draw(x) for draw in draws for _ in range(2)])

    x = torch.full([DRAWS], 20.0)
    (draws,) = export(twice, (x,))(x)
    assert (torch.corrcoef(draws) - torch.eye(8)).abs().max() < 7 / DRAWS**0.5


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_three_calls_obey_no_linear_relation(entry):
    x = torch.empty(DRAWS)
    a, b, c = export(lambda x: [torch.rand_like(x) for _ in range(3)], (x,), entry=entry)(x)
    for weights in itertools.product(range(-4, 5), repeat=3):
        turns = weights[0] * a + weights[1] * b + weights[2] * c
        assert not any(weights) or torch.exp(2j * torch.pi * turns).mean().abs() < 7 / DRAWS**0.5


def test_the_first_numbers_of_many_calls_are_spread_out():
    program = export(lambda x: torch.stack([torch.rand_like(x) for _ in range(100)]), (torch.empty(()),))
    assert program(torch.empty(()))[0].std() > 0.15


@pytest.mark.parametrize("draw", [torch.rand_like, torch.randn_like])
def test_calls_in_like_subgraphs_are_independent(draw):
    def twice(flag, x):
        return torch.stack([torch.cond(flag, draw, torch.zeros_like, (x,)) for _ in range(2)])

    args = torch.tensor(True), torch.zeros(DRAWS)
    assert torch.corrcoef(export(twice, args)(*args)[0])[0, 1].abs() < 7 / DRAWS**0.5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("draw", [torch.rand_like, torch.randn_like, lambda x: x.clone().exponential_()])
def test_later_calls_keep_the_distribution(draw, dtype):
    assert_same_distribution(
        lambda x: torch.stack([draw(x) for _ in range(3)]), torch.zeros(DRAWS, dtype=dtype)
    )


def test_half_precision_never_rounds_up_to_the_open_end():
    x = torch.empty(DRAWS, dtype=torch.float16)
    unit, scaled = export(lambda x: (torch.rand_like(x), x.clone().uniform_(1, 2)), (x,))(x)
    assert unit.max() < 1 and scaled.max() < 2
