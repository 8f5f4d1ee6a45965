"""Factorisations of hard matrices, which OpInfo's well-conditioned 5x5 samples do not include."""

import math

import pytest
import torch
from torch import linalg

from tests.helpers import assert_matches, export, op_types

DTYPES = [torch.float32, torch.float64, torch.complex64]
SQUARE = {0: "batch", 1: "n", 2: "n"}
ANY_SHAPE = {0: "batch", 1: "m", 2: "n"}


def hard_matrices(n, dtype):
    """A batch, so that each must also be unharmed by its neighbours."""
    wide = torch.complex128 if dtype.is_complex else torch.float64
    random = lambda *shape: torch.randn(shape, dtype=wide)
    u, v, eye = linalg.qr(random(n, n)).Q, linalg.qr(random(n, n)).Q, torch.eye(n, dtype=wide)
    steps, huge = torch.arange(n, dtype=torch.float64), torch.finfo(dtype).max ** 0.8
    matrices = [
        *(random(n, n) * scale for scale in (1, huge, 1 / huge, torch.logspace(-12, 12, n))),
        u * torch.logspace(0, -15, n) @ v,
        random(n, 2) @ random(2, n),
        u * (steps % 3 + 1e-13 * steps) @ u.mH,
        u @ (eye + eye.roll(1, 0).tril()) @ u.mH,
        *(eye, 0 * eye, 0 * eye + 1, eye.roll(1, 0)),
    ]
    return torch.stack(matrices).to(dtype)


def exported(function, example, axes):
    """The exported function, with its results in complex128."""
    program, expected = export(function, (example,), [axes]), function(example)

    def run(a):
        results = zip(program(a.contiguous()), expected, strict=True)
        return [(torch.view_as_complex(y) if e.is_complex() else y).to(torch.complex128) for y, e in results]

    return run


def assert_small(error, scale, dtype):
    """Within 100 roundings of each matrix's largest entry."""
    error, scale = (x.abs().flatten(1).amax(1).double() for x in (error, scale))
    assert (error <= 100 * torch.finfo(dtype).eps * scale).all(), error / scale


def assert_orthonormal(q, dtype):
    assert_small(q.mH @ q - torch.eye(q.shape[-1]), torch.ones_like(q), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_eigh(dtype):
    run = exported(linalg.eigh, torch.randn(2, 3, 3, dtype=dtype), SQUARE)
    for n in (1, 2, 7, 20):
        a = hard_matrices(n, dtype)
        a = a + a.mH
        values, vectors = run(a.tril())
        assert_small(vectors * values[:, None] @ vectors.mH - a, values, dtype)
        assert_orthonormal(vectors, dtype)
        assert (values.real.diff() >= 0).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_svd(dtype):
    run = exported(linalg.svd, torch.randn(2, 4, 3, dtype=dtype), ANY_SHAPE)
    for m, n in [(1, 1), (9, 4), (3, 8), (12, 12)]:
        a, k = hard_matrices(max(m, n), dtype)[:, :m, :n], min(m, n)
        u, s, vh = run(a)
        assert_small(u[..., :k] * s[:, None] @ vh[:, :k] - a, s, dtype)
        assert_orthonormal(u, dtype)
        assert_orthonormal(vh, dtype)
        assert (s.real.diff() <= 0).all() and (s.real >= 0).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_eig(dtype):
    run = exported(linalg.eig, torch.randn(2, 3, 3, dtype=dtype), SQUARE)
    for n in (1, 2, 7):
        a = hard_matrices(n, dtype)
        values, vectors = run(a)
        assert_small(a.to(vectors.dtype) @ vectors - vectors * values[:, None], a, dtype)
        assert_small(values.sum(-1, keepdim=True) - a.diagonal(0, 1, 2).sum(-1, keepdim=True), a, dtype)


def test_eigenvalues_of_a_badly_balanced_matrix_are_accurate_and_real():
    a, scales = torch.randn(6, 6, dtype=torch.float64), torch.logspace(-20, 20, 6, dtype=torch.float64)
    (values,) = exported(lambda a: [linalg.eigvals(a)], a, None)((a + a.T) * scales / scales[:, None])
    torch.testing.assert_close(values.real.sort().values, linalg.eigvalsh(a + a.T), rtol=1e-12, atol=1e-12)
    assert not values.imag.any()


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_pivots_and_signs_are_lapacks(dtype):
    def factors(a):
        return linalg.lu_factor(a), torch.geqrf(a), linalg.qr(a, "complete")

    shapes = [(2, 4, 3), (1, 70, 67), (1, 66, 80), (3, 1, 1), (0, 2, 3), (2, 3, 0)]
    inputs = [(torch.randn(shape, dtype=dtype),) for shape in shapes]
    assert_matches(factors, *inputs, (inputs[0][0].triu(),), dynamic=[ANY_SHAPE], tolerance=1e-10)


@pytest.mark.parametrize("hermitian", [False, True])
def test_ldl_with_2x2_pivots(hermitian):
    def solve(a):
        packed, pivots = linalg.ldl_factor(a, hermitian=hermitian)
        return packed, pivots, linalg.ldl_solve(packed, pivots, a[..., :2] + 1, hermitian=hermitian)

    a = torch.randn(8, 7, 7, dtype=torch.complex128).tril(-1) + 0.1 * torch.randn(8, 1, 7) * torch.eye(7)
    assert (solve(a)[1] < 0).any()
    assert_matches(solve, (a,), tolerance=1e-10)


def test_ill_conditioned_systems_leave_small_residuals():
    steps = torch.arange(40, dtype=torch.float64)
    hilbert = (1 / (steps + steps[:, None] + 1))[None]
    (x,) = exported(lambda a: [linalg.solve(a, a[..., :3] + a[..., 5:8])], hilbert, None)(hilbert)
    assert_small(hilbert @ x.real - hilbert[..., :3] - hilbert[..., 5:8], x, torch.float64)


def test_rank_deficient_least_squares():
    def fit(a, b):
        solution, _, rank, _ = linalg.lstsq(a, b, driver="gelsd")
        return solution, rank, linalg.pinv(a), linalg.matrix_rank(a)

    deficient = torch.stack([torch.randn(7, 2) @ torch.randn(2, 4), torch.zeros(7, 4), torch.ones(7, 4)])
    assert_matches(fit, (deficient, torch.randn(3, 7, 2)), tolerance=1e-4)


def test_log_determinants_beyond_the_range_of_the_determinant():
    diagonals = [[2, 3, -1, 1], [1e20] * 4, [1e-20] * 4, [1e-22, 1e-22, 1e18, 1e18], [1, 0, 1, 1]]
    matrices = [(torch.tensor(d, dtype=torch.float32).diag().roll(1, 0),) for d in diagonals]
    assert_matches(lambda a: (linalg.slogdet(a), torch.logdet(a)), *matrices)


def test_matrix_exp_scales_each_matrix_alone():
    a = torch.randn(4, 4, dtype=torch.float64)
    batch = torch.stack([a * 1e-9, a, (a - a.T) * 200, a - 60 * torch.eye(4), a * math.nan])
    (actual,) = export(linalg.matrix_exp, (batch,))(batch)
    torch.testing.assert_close(actual, linalg.matrix_exp(batch), rtol=1e-9, atol=0, equal_nan=True)


def test_info_names_the_first_failure():
    def infos(a):
        forms = linalg.cholesky_ex, linalg.inv_ex, linalg.lu_factor_ex, linalg.ldl_factor_ex
        return [form(a).info for form in forms], linalg.solve_ex(a, a).info, linalg.cholesky_ex(a).L * 0

    diagonals = torch.tensor([[1.0, 2, 3], [1, 0, 0], [1, 2, -1], [0, 1, 1]])
    assert_matches(infos, (torch.cat([diagonals.diag_embed(), torch.ones(1, 3, 3)]),))


def checked_inverse(a):
    inverse, info = linalg.inv_ex(a)
    torch.ops.aten._linalg_check_errors(info, "linalg.inv", is_matrix=False)
    return inverse


@pytest.mark.parametrize(
    ("function", "entry", "message"),
    [
        (linalg.inv, 0.0, "singular"),
        (lambda a: linalg.solve(a, a), 0.0, "singular"),
        (linalg.cholesky, -1.0, "not positive-definite"),
        (torch.cholesky_inverse, 0.0, "singular"),
        (linalg.lu_factor, 0.0, "pivot is zero"),
        (linalg.ldl_factor, 0.0, "singular"),
        (lambda a: linalg.lstsq(a, a, driver="gels").solution, 0.0, "full rank"),
        (linalg.svdvals, math.nan, "NaN"),
        (linalg.eig, math.inf, "not finite"),
        (checked_inverse, 0.0, "could not factorise"),
    ],
)
def test_the_model_fails_where_eager_raises(function, entry, message):
    a = torch.eye(3).repeat(2, 1, 1)
    program = assert_matches(function, (a,))
    a[1, 1, 1] = entry
    with pytest.raises(RuntimeError):
        function(a)
    with pytest.raises(Exception, match=message):
        program(a)


def test_checked_ops_export_through_the_translation_table():
    program = assert_matches(linalg.cholesky, (torch.eye(3) + 1,), entry="table")
    with pytest.raises(Exception, match="not positive-definite"):
        program(-torch.eye(3))


def test_the_graph_does_not_grow_with_the_matrix():
    function = lambda a: (linalg.inv(a), linalg.cholesky(a), linalg.svd(a))
    small, large = (len(op_types(export(function, (torch.eye(n),)))) for n in (4, 300))
    assert large <= 1.1 * small


@pytest.mark.parametrize("n", [2, 3, 4])
def test_tiny_systems_of_any_condition_and_scale(n):
    f = lambda a, b: (a.inverse(), torch.linalg.solve(a, b), torch.linalg.solve(a, b.mT, left=False))
    a, b = torch.randn(5, n, n), torch.randn(5, n, 7)
    program = export(f, (a, b), [{0: "batch"}] * 2)
    nearly_singular = torch.ones(5, n, n) + 2e-7 * torch.eye(n)
    scales = torch.logspace(-15, 15, n)
    for matrices in (a, a[:0], a * 1e30, a * scales, a * scales[:, None], nearly_singular):
        inputs = matrices, b[: len(matrices)]
        for got, wanted in zip(program(*inputs), f(*(x.double() for x in inputs))):
            torch.testing.assert_close(got, wanted.float(), rtol=1e-6, atol=0)
    a[3, 1] = a[3, 0]
    with pytest.raises(Exception, match="singular"):
        program(a, b)
