"""Print the tables of `torchlib/graph/compositions/error_function.py`.

For x >= 0, (1 + 2x) exp(x^2) erfc(x) is smooth and near 1 as a function of t = (x - K) / (x + K) on
[-1, 1], so one polynomial in t serves the whole half line. The substitution is Shepherd and Laframboise's
(Mathematics of Computation 36, 1981).
"""

import mpmath

CENTRE = mpmath.mpf(3)
TERMS = {"float32": 11, "float64": 25}


def scaled_erfc(t):
    x = CENTRE * (1 + t) / (1 - t)
    return (1 + 2 * x) * mpmath.exp(x * x) * mpmath.erfc(x)


if __name__ == "__main__":
    mpmath.mp.dps = 40
    for dtype, terms in TERMS.items():
        coefficients, error = mpmath.chebyfit(scaled_erfc, [-1, 1 - mpmath.mpf("1e-9")], terms, error=True)
        print(f"    torch.{dtype}: (  # within {float(error):.0e}")
        numbers = [repr(float(c)) for c in reversed(coefficients)]
        for at in range(0, terms, 4):
            print(f"        {', '.join(numbers[at : at + 4])},")
        print("    ),")
