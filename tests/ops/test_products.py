import math

import pytest
import torch
import torch.nn.functional as F

from tests.helpers import assert_matches, export, op_types

R = torch.randn


def test_a_beta_of_zero_ignores_nan():
    def f(nan, a, b):
        return (
            torch.addmm(nan, a[0], b[0], beta=0, alpha=2),
            torch.baddbmm(nan, a, b, beta=0),
            torch.addbmm(nan, a, b, beta=0),
            torch.addmv(nan, a[0], b[0, :, 0], beta=0),
            torch.addr(nan, a[0, :, 0], b[0, 0], beta=0),
        )

    assert_matches(f, (torch.full((3,), math.nan), R(2, 3, 4), R(2, 4, 3)))


def test_float64_factors_keep_their_precision():
    def f(c, a):
        return (
            torch.addmm(c, a, a, beta=0.1, alpha=0.3),
            (a * 0.1) @ a,
            F.scaled_dot_product_attention(a, a, c),
        )

    assert_matches(f, (R(3, 3).double(), R(3, 3).double()), tolerance=1e-13)


def test_einsum_is_matmul_and_transposes_only_where_it_must():
    def f(w, x):
        return torch.einsum("oi,bihw->bohw", w, x), torch.einsum("bihw,bjhw->bij", x, x)

    inputs = [(R(5, 3), R(b, 3, h, 4)) for b, h in [(2, 6), (3, 1), (0, 2), (2, 0)]]
    program = assert_matches(f, *inputs, dynamic=[None, {0: "batch", 2: "height"}])
    assert op_types(program).count("MatMul") == 2
    assert op_types(program).count("Transpose") == 1


def test_einsum_sums_integers_in_int64_where_pytorch_does():
    x = torch.full((3, 3), 100, dtype=torch.int8)
    assert_matches(
        lambda x: [torch.einsum("ii", x), torch.einsum("ij,jk", x, x), torch.einsum("ij->ji", x)], (x,)
    )


def test_grouped_products_follow_the_offsets():
    def inputs(*ends):
        return R(ends[-1], 8).bfloat16(), R(3, 16, 8).bfloat16(), torch.tensor(ends, dtype=torch.int32)

    assert_matches(
        lambda x, w, ends: F.grouped_mm(x, w.mT, offs=ends),
        inputs(2, 5, 9),
        inputs(0, 0, 4),
        inputs(6, 6, 6),
        dynamic=[{0: "tokens"}, None, None],
    )


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_of_very_different_sizes(mode):
    weight = R(50, 4)
    weight[3, 0], weight[4, 1], weight[5, 2] = math.nan, math.inf, -math.inf

    def f(weight, indices, offsets):
        return F.embedding_bag(indices, weight, offsets, mode=mode), F.embedding_bag(
            indices, weight, offsets, mode=mode, padding_idx=7
        )

    def inputs(*sizes):
        return weight, torch.arange(sum(sizes)) % 50, torch.tensor([0, *sizes]).cumsum(0)[:-1]

    others = inputs(0, 1, 0, 1, 1, 1, 1, 1, 1, 1, 0), inputs(2, 333, 64), inputs(0, 0)
    assert_matches(f, inputs(3, 4, 9), *others, dynamic=[None, {0: "n"}, {0: "bags"}], tolerance=1e-4)


@pytest.mark.parametrize("dynamic", [None, ({0: "bags", 1: "size"},)])
def test_bags_of_one_size_need_no_loop(dynamic):
    inputs = [(torch.randint(9, shape),) for shape in [(4, 3), (2, 7) if dynamic else (4, 3)]]
    assert "Loop" not in op_types(
        assert_matches(torch.nn.EmbeddingBag(9, 5).eval(), *inputs, dynamic=dynamic)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64, torch.complex64])
def test_products_with_vectors(dtype):
    f = lambda a, v: (a @ v, a[0] @ v, v @ v, a[:, :1] @ a[:, 1, :, None], a[:1, :1] @ a[:, 1, :, None])
    inputs = lambda n: [torch.randint(-4, 5, shape).to(dtype) for shape in ((2, 3, n), (n,))]
    assert_matches(f, inputs(5), inputs(1), inputs(0), inputs(40), dynamic=[{2: "n"}, {0: "n"}])


def test_a_long_dot_product_keeps_its_digits():
    a, b = torch.rand(2, 3_000_000)
    (got,) = export(torch.dot, (a, b))(a, b)
    torch.testing.assert_close(got, (a.double() @ b.double()).float())


def test_an_integer_einsum_fails_where_eager_changes_its_dtype():
    f = lambda a, b: torch.einsum("ik,j->ij", a, b)
    inputs = lambda k: (torch.full((2, k), 100, dtype=torch.int8), torch.full((3,), 2, dtype=torch.int8))
    program = assert_matches(f, inputs(3), inputs(5), dynamic=[{1: "k"}, None])
    with pytest.raises(Exception, match="another dtype"):
        program(*inputs(1))
