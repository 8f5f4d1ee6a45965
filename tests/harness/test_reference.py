"""What counts as agreeing with PyTorch."""

import pytest
import torch
import torch.nn.functional as F

from torchlib.testing import Sample
from torchlib.testing.catalog import Catalog
from torchlib.testing.reference import Mismatch, Reference
from torchlib.testing.rule import Judge

CATALOG = Catalog.discover()


def agrees(op, candidate, *args, judged_as=""):
    """Whether `candidate(*args)` would pass as a translation of `op`."""
    judge = next(iter(CATALOG.rules_for(judged_as, Judge)), None)
    reference = Reference(Sample(op, 0, args[0], args[1:], {}), judge)
    other = Sample(candidate, 0, args[0], args[1:], {})
    run = lambda: [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in other.copy().call()]
    try:
        reference.check(run, run())
    except Mismatch:
        return False
    return True


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_another_order_of_summation_passes(dtype):
    x = torch.randn(64, 500, dtype=torch.float64) * 1e5
    x = (x - x.mean(1, keepdim=True) + 1e-2).to(dtype)
    reordered = lambda x: x.flip(1).sum(1)
    assert not torch.allclose(
        reordered(x), x.sum(1), rtol=1.3e-6 if dtype == torch.float32 else 1e-12, atol=1e-12
    )
    assert agrees(lambda x: x.sum(1), reordered, x)
    assert not agrees(lambda x: x.sum(1), lambda x: x[:, 1:].sum(1), x)


def test_being_more_exact_than_eager_passes():
    x = torch.linspace(0.01, 0.1, 50).half()
    stepwise = lambda x: (1 + x) * (1 + x) - 1
    assert agrees(stepwise, lambda x: stepwise(x.double()).half(), x)
    assert not agrees(stepwise, lambda x: 1.5 * x, x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_a_jump_is_not_rounding(dtype):
    assert not agrees(torch.round, lambda x: (x + 0.5).floor(), torch.tensor([0.5, 2.5], dtype=dtype))


def test_a_huge_element_does_not_excuse_a_small_one():
    assert not agrees(lambda x: x * 3, lambda x: x * 3 + 0.01, torch.tensor([1e20, 1.0]))


def test_special_values_and_integers_must_be_exact():
    assert not agrees(torch.nan_to_num, torch.clone, torch.tensor([torch.inf]))
    assert not agrees(torch.sqrt, lambda x: x.abs().sqrt(), torch.tensor([-1.0]))
    assert not agrees(torch.clone, lambda x: x.double().long(), torch.tensor([2**60 + 1]))
    assert not agrees(torch.conj, torch.clone, torch.tensor([1 + 2j]))
    assert agrees(torch.conj, torch.conj_physical, torch.tensor([1 + 2j]))


def test_a_python_number_has_a_kind_but_no_width():
    assert agrees(torch.Tensor.item, torch.clone, torch.tensor(1.5))
    assert not agrees(torch.Tensor.item, torch.Tensor.int, torch.tensor(1.0))


def test_random_ops_are_judged_by_distribution():
    x = torch.ones(200)
    assert agrees(torch.randn_like, lambda x: -torch.randn_like(x), x)
    assert not agrees(torch.randn_like, lambda x: 1.2 * torch.randn_like(x), x)
    assert not agrees(torch.randn_like, lambda x: torch.randn(()).expand_as(x), x)
    frozen = torch.randn(200)
    assert not agrees(torch.randn_like, lambda x: frozen, x)
    assert agrees(lambda x: F.dropout(x, 0.3), lambda x: x * (torch.rand_like(x) > 0.3) / 0.7, x)
    assert not agrees(lambda x: F.dropout(x, 0.3), lambda x: F.dropout(x, 0.4), x)
    assert not agrees(lambda x: x.multinomial(8), lambda x: x.multinomial(8, True), x[:16])


def test_uninitialised_memory_has_only_a_shape_and_a_dtype():
    assert agrees(torch.empty_like, torch.ones_like, torch.zeros(3), judged_as="empty_like")
    assert not agrees(torch.empty_like, lambda x: x[1:], torch.zeros(3), judged_as="empty_like")


@pytest.mark.parametrize(
    ("indices", "right"), [([2, 0], True), ([0, 0], False), ([0, 1], False), ([0, 9], False)]
)
def test_ties_are_judged_by_the_values_selected(indices, right):
    candidate = lambda x, k: (x.topk(k).values, torch.tensor(indices))
    assert agrees(torch.topk, candidate, torch.tensor([5.0, 1, 5]), 2, judged_as="topk") == right


@pytest.mark.parametrize(
    ("name", "op", "equivalent", "wrong"),
    [
        ("linalg.qr", torch.linalg.qr, lambda q, r: (-q, -r), lambda q, r: (2 * q, r / 2)),
        ("linalg.svd", torch.linalg.svd, lambda u, s, v: (-u, s, -v), lambda u, s, v: (-u, s, v)),
        ("linalg.eigh", torch.linalg.eigh, lambda w, v: (w, -v), lambda w, v: (w, v.mT)),
        ("linalg.eig", torch.linalg.eig, lambda w, v: (w.flip(0), 1j * v.flip(1)), lambda w, v: (w, 0 * v)),
        ("linalg.lu", torch.linalg.lu, lambda *plu: plu, lambda p, low, up: (p, 2 * low, up / 2)),
        ("lu", torch.linalg.lu_factor, lambda *both: both, lambda lu, pivots: (lu, pivots * 0 + 5)),
    ],
)
def test_factorisations_are_judged_by_reconstruction(name, op, equivalent, wrong):
    x = torch.randn(5, 5)
    assert agrees(op, lambda x: equivalent(*op(x)), x, judged_as=name)
    assert not agrees(op, lambda x: wrong(*op(x)), x, judged_as=name)
