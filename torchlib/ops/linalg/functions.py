"""Powers and the exponential of a matrix, and matrices of powers."""

import functools
import math
import operator

from torchlib.authoring import ACCUMULATE, Size, TInexact, TNumber, Value, aten, iota, loop, op, torch_op
from torchlib.ops.linalg.matrices import (
    identity,
    in_double,
    largest,
    log2,
    magnitude,
    total,
    unless_empty,
)

_STRIDE, _DEGREE = 4, 19
"""At a norm of 1, the Taylor series beyond this degree is below a rounding."""


@torch_op(("aten::linalg_matrix_power", "aten::matrix_power"), trace_only=True)
def aten_linalg_matrix_power(self: TNumber, n: int) -> TNumber:
    if n == 0:
        return identity(self, *self.shape[-2:])
    squares = [self if n > 0 else aten.linalg_inv(self)]
    while 1 << len(squares) <= abs(n):
        squares.append(aten.matmul(squares[-1], squares[-1]))
    return functools.reduce(aten.matmul, [square for bit, square in enumerate(squares) if abs(n) >> bit & 1])


@torch_op("aten::vander", trace_only=True, promote=ACCUMULATE)
def aten_vander(x: TNumber, N: Size | None = None, increasing: bool = False) -> TNumber:
    count = x.size(-1) if N is None else N
    powers = aten.cumprod(op.Where(iota(count) == 0, 1, x[..., None]), -1)
    return powers if increasing else powers[..., ::-1]


@torch_op("aten::linalg_vander", trace_only=True, promote=ACCUMULATE)
def aten_linalg_vander(x: TNumber, N: Size | None = None) -> TNumber:
    return aten_vander(x if x.rank else x[None], N, increasing=True)


def _taylor(a: Value) -> Value:
    """Horner's rule in a ** _STRIDE (Paterson and Stockmeyer), which takes seven products."""
    powers = [identity(a, *a.shape[-2:]), a]
    while len(powers) <= _STRIDE:
        powers.append(powers[-1] @ a)
    *low, stride = powers
    groups = [
        functools.reduce(operator.add, [x * (1 / math.factorial(k)) for k, x in enumerate(low, first)])
        for first in range(0, _DEGREE, _STRIDE)
    ]
    return functools.reduce(lambda rest, group: rest @ stride + group, reversed(groups))


@torch_op(("aten::linalg_matrix_exp", "aten::matrix_exp"), trace_only=True)
@in_double
def aten_linalg_matrix_exp(self: TInexact) -> TInexact:
    """Halve each matrix until its norm is at most 1, and square the exponential of that as often."""

    def exponential() -> tuple[Value, ...]:
        exponent = op.Ceil(log2(largest(total(magnitude(self)), -2)))
        halvings = op.Where((exponent > 0) & (exponent < math.inf), exponent, 0.0)

        def square(i: Value, x: Value) -> list[Value]:
            return [x @ x if self.rank == 2 else op.Where(op.CastLike(i, halvings) < halvings, x @ x, x)]

        return loop(op.ReduceMax(halvings, keepdims=0), square, [_taylor(self * 0.5**halvings)])

    return unless_empty(self, exponential, self)[0]
