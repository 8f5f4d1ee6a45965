"""Sorting, searching and counting."""

import math

import pytest
import torch
from torch import randint, randn, tensor

from tests.helpers import assert_matches, export, op_types

SPECIAL = tensor([[1, math.nan, -0.0, 0, math.inf, 1, math.nan, -math.inf], [3, 3, 1, 2, 2, 5, 3, 2]])


def test_order_is_stable_and_puts_nan_last():
    def f(x):
        ascending, descending = x.sort(stable=True), x.sort(stable=True, descending=True)
        values = x.topk(3).values, x.kthvalue(7).values, x.nanmedian(1).values, x.nanmedian()
        return *ascending, *descending, *x.median(1), *values, x.nanquantile(0.4, 1), x.quantile(0.4, 1)

    assert_matches(f, (SPECIAL,))


def test_k_may_be_a_dynamic_size():
    f = lambda x: (
        *x.topk(x.shape[0] // 2),
        x.kthvalue(x.shape[0]).values,
        x.median(),
        x.round().mode().values,
    )
    assert_matches(f, (randn(6),), (randn(1),), (randn(301),), dynamic=[{0: "n"}])


def test_search_at_any_length():
    def f(table, x):
        return torch.searchsorted(table, x), torch.bucketize(x, table, right=True), torch.isin(x, table)

    def case(length):
        return randint(50, (length,)).float().sort().values, torch.cat([randint(-1, 52, (40,)), SPECIAL[0]])

    ends_in_nan = SPECIAL[0].sort().values, case(0)[1]
    assert_matches(f, case(5), *map(case, (0, 1, 2, 7, 8, 300)), ends_in_nan, dynamic=[{0: "n"}, None])


def test_unique_of_dense_and_sparse_integers():
    def f(x):
        options = {"return_inverse": True, "return_counts": True}
        runs = x[0].unique_consecutive(dim=-1, **options)
        return *x.unique(**options), *x.unique(dim=1, **options), *runs, runs[0] * runs[0].shape[-1]

    dense = randint(-2, 2, (2, 30))
    far = [(x,) for x in (dense * 2**62, dense + 2**62)]
    assert_matches(f, (dense,), *far, dynamic=[{1: "n"}])


def test_a_million_elements_need_no_quadratic_memory():
    def f(x, labels):
        counted = x.histc(1000), labels.bincount(), labels.unique(), torch.isin(labels, labels[:500_000] * 2)
        return *counted, x.median(), *x.cummax(0), torch.searchsorted(x.abs().double().cumsum(0), x * 1e5)

    assert_matches(f, (randn(10**6), randint(10**6, (10**6,))))


def test_bincount_rejects_negative_values_at_run_time():
    program = export(lambda x: x.bincount(), (tensor([1, 2]),))
    with pytest.raises(Exception, match="not negative"):
        program(tensor([-1, 2]))


def test_graph_size_does_not_grow_with_length():
    f = lambda x: (x.cumprod(0), x.cummin(0).indices, torch.searchsorted(x, x))
    assert len(op_types(export(f, (randn(10**4),)))) == len(op_types(export(f, (randn(10**6),))))


def resample_rays(depths, density, uniform):
    """Hierarchical sampling as in NeRF: new depths are drawn in proportion to the rendering weights."""
    alpha = 1 - torch.exp(-density * depths.diff())
    transmittance = torch.cumprod(torch.cat([torch.ones_like(alpha[:, :1]), 1 - alpha + 1e-10], -1), -1)
    weights = alpha * transmittance[:, :-1] + 1e-2
    cdf = torch.cumsum(weights / weights.sum(-1, keepdim=True), -1)
    cdf = torch.cat([torch.zeros_like(cdf[:, :1]), cdf], -1)
    above = torch.searchsorted(cdf, uniform, right=True).clamp(1, cdf.shape[-1] - 1)
    (low, high), (near, far) = ((x.gather(1, above - 1), x.gather(1, above)) for x in (cdf, depths))
    return torch.cat([depths, near + (uniform - low) / (high - low) * (far - near)], -1).sort().values


def test_importance_sampling_along_rays():
    def rays(count, steps):
        depths = torch.linspace(2, 6, steps + 1) + torch.rand(count, 1)
        return depths, torch.rand(count, steps) * 3, torch.rand(count, 16)

    auto = torch.export.Dim.AUTO
    dynamic = [{0: auto, 1: auto}, {0: auto, 1: auto}, {0: auto}]
    assert_matches(resample_rays, rays(4, 8), rays(512, 64), rays(3, 33), dynamic=dynamic, tolerance=1e-4)
