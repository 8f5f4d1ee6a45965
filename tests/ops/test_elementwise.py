"""Elementwise ops where ONNX's or ONNX Runtime's own would lose accuracy, signs or special values."""

import math

import pytest
import torch
import torch.nn.functional as F

from tests.helpers import ENTRY_POINTS, assert_matches, export, op_types

nan, inf = math.nan, math.inf
T = torch.tensor

RELATIVELY_ACCURATE = [
    *(torch.tan, torch.asin, torch.acos, torch.atan, torch.sinh, torch.cosh),
    *(torch.asinh, torch.acosh, torch.atanh, torch.erf, torch.erfc, torch.expm1, torch.log1p),
    *(torch.sigmoid, torch.trunc, F.logsigmoid, F.softplus, F.mish),
]
ANALYTIC = [
    *(torch.exp, torch.log, torch.log1p, torch.sqrt, torch.sin, torch.cos, torch.tan, torch.sinh, torch.cosh),
    *(torch.tanh, torch.asin, torch.acos, torch.atan, torch.asinh, torch.acosh, torch.atanh),
]


def results(functions, x):
    return zip(functions, export(lambda x: [f(x) for f in functions], (x,))(x), strict=True)


def assert_identical(function, *args):
    """Equal to the last bit, the sign of zeros included."""
    for got, wanted in zip(export(function, args)(*args), function(*args), strict=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)
        assert torch.equal(got[got == 0].signbit(), wanted[got == 0].signbit())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_relative_accuracy_over_the_whole_range(dtype):
    limits = torch.finfo(dtype)
    span = -0.85 * math.log10(limits.smallest_normal)
    steps = torch.logspace(-span, span, 400, dtype=dtype)
    x = torch.cat([steps, 1 + steps[:200], 1 - steps[:200], torch.linspace(0, 30, 3000, dtype=dtype)])
    x = torch.cat([x, -x, T([inf, -inf, nan], dtype=dtype)])
    for f, got in results(RELATIVELY_ACCURATE, x):
        tolerances = {"rtol": 8 * limits.eps, "atol": 100 * limits.smallest_normal}
        wanted = f(x.double()).to(dtype)
        torch.testing.assert_close(
            got, wanted, equal_nan=True, msg=f"{f.__name__}: {{}}".format, **tolerances
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_complex_functions_on_branch_cuts_and_at_infinity(dtype):
    parts = T([0.0, 1e-9, 0.5, 1, 2, 20, inf], dtype=dtype)
    parts = torch.cat([parts, -parts, T([nan], dtype=dtype)])
    z = torch.view_as_complex(torch.cartesian_prod(parts, parts))
    for f, got in results(ANALYTIC, z):
        wanted = torch.view_as_real(f(z))
        torch.testing.assert_close(got, wanted, equal_nan=True, msg=f"{f.__name__}: {{}}".format)


def test_a_real_number_over_complex_zero():
    z = torch.zeros(3, dtype=torch.complex64)
    assert_matches(lambda x, z: (z.reciprocal(), x / z), (T([1.0, -2, 0]), z))


def test_signed_zeros_survive():
    def f(mask, a, b):
        chosen = torch.where(mask, a, b), torch.where(mask, a, b[:1]), torch.where(mask, a, 2.0)
        filled = a.masked_fill(mask, -0.0), a.masked_fill(~mask, 1.0), a.nan_to_num()
        return *chosen, *filled, a.trunc(), a.expm1()[:2], a.log1p()[:2], b.copysign(a), a % 1, a // 3

    a = T([-0.0, 0.0, -0.5, -2, -0.0, inf])
    assert_identical(f, T([True, True, False, True, False, False]), a, a.flip(0))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_adding_zero_clears_the_sign_of_a_zero(dtype):
    f = lambda x: [1 / y for y in (x + 0, 0.0 + x, x - -0.0, x - 0.0, x + -0.0)]
    assert_matches(f, (T([-0.0, 0.0, 2], dtype=dtype),))


@pytest.mark.parametrize("largest", [2, 5, 9, 37])
def test_float_remainders_are_exact(largest):
    x = torch.cat([torch.logspace(-44, largest, 2000), torch.arange(500.0) * 0.3, torch.arange(500.0)])
    x, y = torch.cat([x, -x]), torch.full((6000,), -1.7)
    assert_identical(lambda x, y: (x % 0.3, x % -2, x % y, x % (y * inf), y % (x + 9)), x, y)


@pytest.mark.parametrize("divisor", [0.3, 0.1, 7.0, 1e-9, 1.0, 8.0])
def test_floored_quotients_next_to_whole_numbers_are_exact(divisor):
    multiples = torch.cat([torch.arange(3000.0), torch.randint(2**21, (3000,))]) * divisor
    x = torch.cat(
        [multiples, multiples.nextafter(T(inf)), multiples.nextafter(T(-inf)), T([inf, nan, 1e-45])]
    )
    assert_identical(lambda x: (x // divisor, x % divisor), torch.cat([x, -x]))


def test_logarithms_are_whole_at_powers_and_only_there():
    powers = 2.0 ** torch.arange(-149.0, 128)
    x = torch.cat([powers, torch.arange(1.0, 2**19 + 9), T([0, inf, -1, nan, 3e38])])
    assert_identical(
        lambda x, y: (x.log2().floor(), x.log2().ceil(), y.log10()), x, 10.0 ** torch.arange(-30.0, 31)
    )


def test_atan2_in_every_quadrant():
    values = T([0.0, -0.0, 1e-30, 1, -2, 3e38, inf, -inf, nan])
    assert_matches(torch.atan2, (values[:, None], values), tolerance=3e-7)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_neighbours_and_exponents(dtype):
    limits = torch.finfo(dtype)
    tiny = limits.smallest_normal
    x = T([0, tiny * limits.eps, tiny, 2 * tiny, 0.75, 1, 1 - limits.eps / 2, limits.max, inf], dtype=dtype)
    x = torch.cat([x, -x])
    assert_identical(lambda x: (x.nextafter(x[:, None]), *x.frexp(), torch.ldexp(*x.frexp())), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logarithms_of_powers_are_whole(dtype):
    twos, tens = 2 ** torch.arange(-120, 120, dtype=dtype), T([10.0**k for k in range(11)], dtype=dtype)
    assert_identical(lambda a, b: (a.log2(), b.log10()), twos, tens)


def test_integer_arithmetic_is_exact():
    def f(a, n):
        return a**n, a**39, 3**n, a << n, a >> n, a >> 3, a.gcd(n), a.lcm(n), a // -1, a.fmod(7), a % -7

    a = T([[3], [-3], [-1], [1], [0], [2**62 + 1], [1 - 2**63]])
    assert_identical(f, a, T([0, 1, 39, 63, 64, 1000, -1, -2]))
    assert_identical(lambda a, b: [a // b], T([-(2**63), 7]), T([-1, -1]))


def test_clamp_keeps_nan_and_infinity():
    def f(x, bound):
        return (
            x.clamp(min=0),
            x.clamp(max=0),
            x.clamp(nan, 1),
            x.clamp(2, 1),
            x.clamp(bound),
            x.relu().clamp(-2, -1),
        )

    assert_matches(f, (T([nan, inf, -inf, 0.5]), T(nan)))


def test_float8_casts_overflow_as_in_pytorch():
    kinds = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz
    assert_identical(lambda x: [x.to(kind).float() for kind in kinds], T([0.3, -500, 1e6]))


def test_fusable_forms_are_kept():
    def f(x):
        return F.gelu(x), F.silu(x + 1), x * torch.sigmoid(1.702 * x), x**2, F.relu6(x)

    kinds = op_types(assert_matches(f, (torch.randn(8),)))
    assert sorted(kinds) == ["Add", "Clip", "Gelu", "Mul", "Mul", "Mul", "Pow", "Sigmoid", "Sigmoid"]


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_size_arithmetic_follows_python(entry):
    def f(a, b):
        n, m = a.shape[0], b.shape[0]
        gap = n - m
        whole = gap // 4, gap % 4, gap % -3, -(-n // m), round(gap / 2), math.floor(gap / 4), abs(gap), 2**m
        real = gap / 4 // 0.5, n**-0.5, torch.sym_sqrt(n), torch.sym_max(gap, 0.5), round(n * 0.05, 1)
        return [b.double() * number for number in (*whole, *real, math.ceil(n * 0.3))]

    sizes = [(torch.ones(n), torch.ones(m)) for n, m in ((9, 4), (4, 9), (3, 10), (7, 2))]
    assert_matches(f, *sizes, dynamic=({0: "n"}, {0: "m"}), entry=entry)


def test_an_assertion_fails_at_run_time():
    def f(x):
        torch._assert_async((x > 0)[0], "x must be positive")
        return x + 1

    program = assert_matches(f, (T([1.0]),))
    with pytest.raises(Exception, match="x must be positive"):
        program(T([-1.0]))


def test_only_gates_give_up_the_tail_of_sigmoid():
    def gated(x, weight):
        return x * (x.mean(-1) @ weight).sigmoid()[..., None]

    def scores(x, weight):
        logits = weight @ x - 40
        return (logits.sigmoid() * x.sigmoid()).log(), (logits.sigmoid() * 3).log()

    args = torch.randn(2, 3, 4), torch.randn(3, 3)
    assert "Sigmoid" in op_types(assert_matches(gated, args))
    assert_matches(scores, args)


def test_large_selections_keep_nan_and_signed_zeros():
    def f(x, mask, row):
        filled = [x.masked_fill(mask, fill) for fill in (0.0, -0.0, -math.inf, math.inf, -1e9)]
        chosen = torch.where(x > 0, x, 0), torch.where(mask, x, row), torch.where(~mask, row, x)
        return [z for y in (*filled, *chosen) for z in (y, 1 / y)]

    def inputs(*values):
        x = T(values)[torch.randint(len(values), (4, 128, 64))]
        return x, torch.randn(128, 64) > 0, x[0, 0].clone()

    numbers = 0.0, 2.0, -3.0, math.inf
    assert_matches(f, inputs(*numbers), inputs(*numbers, -0.0, -math.inf), inputs(*numbers, -0.0, math.nan))


def test_extremes_keep_the_sign_of_zero():
    assert_matches(lambda x: (1 / x.amax(1), 1 / x.amin(1)), (T([[0.0, 0.0], [-0.0, -0.0], [1, math.nan]]),))


def test_int64_is_ordered_by_all_its_bits():
    x = T([0, -1, 2**31, 2**31 - 1, 2**32 - 1, -(2**31) - 1, 2**40 + 2**31, 2**40])
    f = lambda a, b: (a.maximum(b), a.minimum(b), a.clamp(5, 2**31 + 5), a.relu())
    assert_matches(f, (x.repeat(8), x.repeat_interleave(8)))


def test_where_by_rows_copies_them_exactly():
    def f(mask, a, b):
        rows = mask[..., None]
        others = b, b[0, 0], b[:1, :1], b[..., :1], b[0], b[0, 0, 0]
        chosen = [torch.where(rows, *pair) for other in others for pair in ((a, other), (other, a))]
        return (
            *chosen,
            torch.where(rows[:, :1], a, b),
            torch.where(rows[0, 0], a, b),
            a.half().where(rows, b.half()),
        )

    def inputs(batch):
        values = T([-0.0, 0.0, 1, nan, -inf])[torch.randint(5, (2, batch, 30, 40))]
        return torch.rand(batch, 30) < 0.5, *values

    assert_identical(f, *inputs(4))
    assert_matches(f, inputs(4), inputs(1), inputs(7), dynamic=[{0: "batch"}] * 3)
    first = lambda mask, a, b: torch.where(mask[..., None], a, b)
    assert "Gather" in op_types(assert_matches(first, inputs(4), inputs(0), dynamic=[{0: "batch"}] * 3))
