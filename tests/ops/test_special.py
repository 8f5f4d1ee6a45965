import math

import pytest
import torch

from tests.helpers import assert_matches, export

special = torch.special
EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, math.inf, -math.inf, math.nan]
# Relative, except within this distance of a zero.
TOLERANCES = {torch.float32: (3e-6, 2e-6), torch.float64: (1e-12, 1e-14)}


def assert_accurate(functions, *args, absolute=None):
    """Against PyTorch in float64, on the same inputs."""
    rtol, atol = TOLERANCES[args[0].dtype]
    results = export(lambda *xs: [f(*xs) for f in functions], args)(*args)
    for f, actual in zip(functions, results):
        expected = f(*(x.double() for x in args)).to(actual.dtype)
        atol = atol if absolute is None else absolute
        message = lambda text, f=f: f"{f.__name__}: {text}"
        torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True, msg=message)


def with_edges(x, dtype):
    return torch.cat([x, torch.tensor(EDGES)]).to(dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_relative_accuracy_over_sixty_decades(dtype):
    x = torch.logspace(-30, 30, 4001, dtype=torch.float64)
    functions = [special.gammaln, special.i0e, special.i1e, special.erfcx, special.ndtri, special.erfinv]
    functions += [special.scaled_modified_bessel_k0, special.scaled_modified_bessel_k1]
    assert_accurate(functions, with_edges(x, dtype), absolute=0)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_both_signs_and_the_joins_between_approximations(dtype):
    x = torch.linspace(-12, 12, 3073, dtype=torch.float64)[1::2]
    functions = [special.gammaln, special.digamma, special.log_ndtr, special.i0, special.i1, special.entr]
    functions += [special.bessel_j0, special.bessel_j1, special.bessel_y0, special.bessel_y1, special.airy_ai]
    functions += [special.modified_bessel_k0, special.modified_bessel_k1, special.spherical_bessel_j0]
    assert_accurate(functions, with_edges(x, dtype))


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_the_tails_of_the_inverse_error_function(dtype):
    x = torch.logspace(-323, -1, 2000, dtype=torch.float64)
    assert_accurate([special.ndtri, special.erfinv], torch.cat([x, 1 - x]).to(dtype))


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_incomplete_gamma_in_every_region(dtype):
    a = torch.logspace(-3, 4, 57, dtype=torch.float64)[:, None]
    x = torch.cat([a * torch.logspace(-2, 2, 41), a + a.sqrt() * torch.linspace(-6, 6, 24)], 1)
    assert_accurate([torch.igamma, torch.igammac], a.to(dtype), x.to(dtype))
    edges = torch.tensor(EDGES, dtype=dtype)
    assert_accurate([torch.igamma, torch.igammac, special.zeta], edges[:, None], edges)


def test_zeta_with_negative_offsets():
    x = torch.tensor([1.001, 2, 2.5, 3, 8, 41], dtype=torch.float64)[:, None]
    assert_accurate([special.zeta], x, torch.tensor([-1000.3, -7.75, -0.1, 1e-3, 1, 30, 1e9], dtype=x.dtype))


def test_chebyshev_polynomials_of_any_degree():
    x = torch.tensor([-1.5, -1, -0.75, 0, 0.3, 1, 1.01], dtype=torch.float64)[:, None]
    functions = [getattr(special, f"chebyshev_polynomial_{kind}") for kind in "tuvw"]
    degrees = torch.tensor([-1, -0.5, 1, 2.9, 16, 17, 40, math.nan], dtype=x.dtype)
    assert_accurate(functions, x, degrees, absolute=1e-12)


def test_zeta_overflows_for_a_huge_exponent_and_a_negative_offset():
    assert_matches(
        torch.special.zeta, (torch.tensor([1e20, 3e38, torch.inf]), torch.tensor([-0.5, -2.5, -0.001]))
    )
