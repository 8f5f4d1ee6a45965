"""Derive the coefficients of the special functions.

python tools/special_tables.py > torchlib/ops/special/tables.py
"""

import functools
import textwrap
from collections.abc import Callable, Iterable, Sequence

import mpmath as mp

mp.mp.dps = 40
NODES = 64
NEGLIGIBLE = 2.0**-54
TEMME_LEAST_A, TEMME_LARGEST_ETA = 20, 0.37

Function = Callable[[mp.mpf], mp.mpf]


def listed(numbers: Iterable[mp.mpf], indent: int = 4) -> str:
    text = " ".join(f"{float(number)!r}," for number in numbers)
    return textwrap.indent(textwrap.fill(text, 110 - indent, break_on_hyphens=False), " " * indent)


def trimmed(coefficients: Sequence[mp.mpf], weights: Iterable[mp.mpf]) -> Sequence[mp.mpf]:
    """Without the last coefficients, which are negligible once they are weighted."""
    needed = [at for at, (c, weight) in enumerate(zip(coefficients, weights)) if abs(c * weight) > NEGLIGIBLE]
    return coefficients[: max(needed, default=-1) + 1]


def series(low: float, high: float, function: Function) -> str:
    """The Chebyshev interpolant, which is within a bit or two of the best polynomial."""
    angles = [mp.pi * (at + 0.5) / NODES for at in range(NODES)]
    values = [function(low + (mp.mpf(high) - low) * (1 + mp.cos(angle)) / 2) for angle in angles]
    terms = [mp.fdot(values, [mp.cos(k * angle) for angle in angles]) * 2 / NODES for k in range(NODES)]
    terms[0] /= 2
    return f"Series({low}, {high}, (\n{listed(trimmed(terms, [1 / terms[0]] * NODES))}\n))"


def half_line(middle: int, function: Function) -> str:
    return series(0, 1 / middle, lambda v: function(1 / v - middle))


def erfinv_ratio(w: mp.mpf) -> mp.mpf:
    """erfinv(x) / x where 1 - x * x = exp(-w). Solved in logarithms, since x can be 1 - 1e-323."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.findroot(lambda y: mp.log(mp.erfc(y) * (1 + x)) + w, mp.sqrt(w)) / x


def erfinv_tail(v: mp.mpf) -> mp.mpf:
    return erfinv_ratio(mp.exp(v)) / mp.exp(v / 2)


def small_argument(function: Function) -> str:
    return series(0, 4, lambda square: function(mp.sqrt(square)))


def scaled_k(order: int, v: mp.mpf) -> mp.mpf:
    return mp.besselk(order, 1 / v) * mp.exp(1 / v) / mp.sqrt(v)


def temme(length: int = 48) -> str:
    """Row k is the Taylor series of c_k(eta) in Temme's uniform expansion (DLMF 8.12)."""
    # m(eta) = x / a - 1 satisfies m * m' = eta * (1 + m).
    m = [mp.mpf(0), mp.mpf(1)]
    for n in range(2, length + 2):
        m.append((m[n - 1] - mp.fsum(j * m[j] * m[n + 1 - j] for j in range(2, n))) / (n + 1))
    inverse = [mp.mpf(1)]  # of m / eta
    for n in range(1, length + 1):
        inverse.append(-mp.fsum(m[j + 1] * inverse[n - j] for j in range(1, n + 1)))
    row = first = inverse[1:]
    rows: list[str] = []
    while kept := trimmed(
        row, (TEMME_LARGEST_ETA**n / TEMME_LEAST_A ** (len(rows) + 1) for n in range(length))
    ):
        rows.append(f"    (\n{listed(kept, 8)}\n    ),\n")
        row = [(n + 2) * row[n + 2] - row[1] * first[n] for n in range(len(row) - 2)]
    return f"(\n{''.join(rows)})"


def tables() -> dict[str, tuple[str, str]]:
    i, k = mp.besseli, mp.besselk
    return {
        "LGAMMA": (
            "lgamma(x) / ((x - 1) (x - 2)), in log(x)",
            series(0, 2.08, lambda v: mp.loggamma(mp.exp(v)) / (mp.exp(v) - 1) / (mp.exp(v) - 2)),
        ),
        "STIRLING": (
            "lgamma(x) - (x - 1/2) (log(x) - 1), in 1 / x",
            series(0, 0.125, lambda v: mp.loggamma(1 / v) + (1 / v - 0.5) * (mp.log(v) + 1)),
        ),
        "DIGAMMA": (
            "digamma(x + 1) - log(x + 1), on the half line",
            half_line(2, lambda x: mp.digamma(x + 1) - mp.log(x + 1)),
        ),
        "ERFINV": ("erfinv(x) / x, in w = -log(1 - x^2)", series(0, 5, erfinv_ratio)),
        "ERFINV_TAIL": ("erfinv(x) / (x sqrt(w)), in log(w)", series(1.6, 3.6, erfinv_tail)),
        "ERFINV_FAR_TAIL": ("The same, until 1 - x is the smallest float64", series(3.6, 6.62, erfinv_tail)),
        "I0": (
            "I0(x) exp(-x) sqrt(x + 3), on the half line",
            half_line(8, lambda x: i(0, x) * mp.exp(-x) * mp.sqrt(x + 3)),
        ),
        "I1": (
            "I1(x) exp(-x) (x + 3)^(3/2) / x, on the half line",
            half_line(8, lambda x: i(1, x) * mp.exp(-x) * (x + 3) ** 1.5 / x),
        ),
        "I0_NEAR": ("I0(x), in x^2", small_argument(functools.partial(i, 0))),
        "I1_NEAR": ("I1(x) / x, in x^2", small_argument(lambda x: i(1, x) / x)),
        "K0_NEAR": (
            "K0(x) + log(x / 2) I0(x), in x^2",
            small_argument(lambda x: k(0, x) + mp.log(x / 2) * i(0, x)),
        ),
        "K1_NEAR": (
            "x (K1(x) - log(x / 2) I1(x)), in x^2",
            small_argument(lambda x: x * (k(1, x) - mp.log(x / 2) * i(1, x))),
        ),
        "K0_FAR": ("K0(x) exp(x) sqrt(x), in 1 / x", series(0, 0.5, functools.partial(scaled_k, 0))),
        "K1_FAR": ("K1(x) exp(x) sqrt(x), in 1 / x", series(0, 0.5, functools.partial(scaled_k, 1))),
        "EULER_MACLAURIN": (
            "B(2k) / (2k)! for k from 1",
            f"(\n{listed(mp.bernoulli(n) / mp.factorial(n) for n in range(2, 26, 2))}\n)",
        ),
        "TEMME": ("The coefficient of eta^n / a^k in Temme's expansion is TEMME[k][n]", temme()),
    }


if __name__ == "__main__":
    print('"""Generated by tools/special_tables.py."""\n')
    print("from torchlib.ops.special.approximation import Series\n\n# fmt: off")
    for name, (meaning, source) in tables().items():
        print(f"\n# {meaning}\n{name} = {source}")
