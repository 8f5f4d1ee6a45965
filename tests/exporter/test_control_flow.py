import pytest
import torch
from torch._higher_order_ops import associative_scan, map, scan
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import torchlib
from tests.helpers import assert_matches, export

R = torch.randn


def test_branches_may_nest_and_differ_in_size():
    def f(x):
        def positive(t):
            return torch.cond(t.shape[0] > 3, lambda u: u[:2] + 1, lambda u: u * 2, (t,))

        return torch.cond(x.sum() > 0, positive, lambda t: t[t > -1], (x,))

    assert_matches(f, (torch.ones(5),), (torch.ones(3),), (-torch.arange(6.0),), dynamic=[{0: "n"}])


def test_while_loop_carries_numbers_and_tests_them_anew():
    def f(x, limit):
        def step(i, y):
            return i + 1, y * 2 + i

        count, y = torch.while_loop(lambda i, y: i < limit.item(), step, (0, x))
        return y + count

    others = (R(5), torch.tensor(0)), (R(2), torch.tensor(6))
    assert_matches(f, (R(3), torch.tensor(3)), *others, dynamic=[{0: "n"}, None])


def test_scan_map_and_associative_scan():
    def f(x, w):
        def step(h, row):
            h = torch.tanh(h @ w + row)
            return h, h.sum()

        def compose(first, second):
            return first[0] * second[0], first[1] * second[0] + second[1]

        return (
            scan(step, x.new_zeros(3), x, reverse=True),
            map(lambda row, w: (row @ w, row.max()), x, w),
            associative_scan(compose, (x.sigmoid(), x), 0, combine_mode="generic"),
        )

    w = R(3, 3)
    assert_matches(f, (R(4, 3), w), (R(7, 3), w), (R(1, 3), w), dynamic=[{0: "n"}, None])


def test_a_region_that_is_called_twice_has_its_own_sizes_each_time():
    @torch.compiler.nested_compile_region
    def region(x):
        return x[x > 0].sum() + x

    class Twice(torch.nn.Module):
        def forward(self, x):
            return region(-region(x))

    x = torch.tensor([1.0, -9, -8, 2, -7])
    program = torchlib.export(torch.export.export(Twice(), (x,), strict=True))
    torch.testing.assert_close(program(x)[0], Twice()(x))


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(4, 4), torch.nn.LayerNorm(4)

    def forward(self, x):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            low = self.linear(x)
            results = (
                low,
                self.norm(low),
                low + x,
                torch.einsum("ij,kj->ik", x, low),
                low.prod(),
                x.double() @ x.double().T,
            )
            with torch.autocast("cpu", enabled=False):
                full = self.linear(x)
        with torch.autocast("cuda", enabled=False):
            return *results, full, x @ x.T


def test_autocast_gives_eagers_dtypes():
    assert_matches(Mixed().eval(), (R(3, 4),), tolerance=2e-2)


def test_exporting_under_autocast():
    layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4), torch.nn.Conv1d(2, 2, 1))
    with torch.autocast("cpu", torch.bfloat16):
        assert_matches(layers.eval(), (R(3, 2, 4),), tolerance=2e-2)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention():
    mask = create_block_mask(lambda b, h, q, k: (q > k) & (q - k < 4), None, None, 6, 6, device="cpu")

    def f(q, k, v, slopes):
        def alibi(score, b, h, at, other):
            return torch.tanh(score) + slopes[h] * (other - at)

        return flex_attention(q, k, v, alibi, mask, enable_gqa=True), flex_attention(q, q, q)

    assert_matches(f, (R(2, 4, 6, 16), R(2, 2, 6, 16), R(2, 2, 6, 16), R(4)))


def test_vmap():
    f = torch.vmap(lambda row, w: torch.outer(row, w).amax(0), in_dims=(0, None))
    assert_matches(f, (R(3, 4), R(2)), (R(5, 4), R(2)), dynamic=[{0: "n"}, None])


def test_a_branch_that_writes_to_its_operand_is_refused():
    def f(x):
        y = x.clone()
        return torch.cond(x.sum() > 0, lambda t: t.add_(1).clone(), lambda t: t * 2, (y,)) + y

    with torch.no_grad(), pytest.raises(torchlib.ExportError):
        export(f, (R(3),))
