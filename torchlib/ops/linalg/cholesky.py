"""The Cholesky factorisation, and solving with it."""

import torch

from torchlib.authoring import Value, anywhere, branch, loop, op, require, torch_op
from torchlib.ops.linalg.matrices import (
    TMatrix,
    adjoint,
    check,
    column,
    diagonal,
    first_failure,
    identity,
    in_double,
    stacked,
    unless_empty,
    upper_with_real_diagonal,
    zeros,
)
from torchlib.ops.linalg.triangular import by_blocks, solve_triangular

_INDEFINITE = "linalg.cholesky: the input is not positive-definite"


def _upper_factor(a: Value) -> list[Value]:
    """From the upper triangle alone. What gathers below the diagonal never reaches the rest."""

    def next_rows(start: Value, stop: Value, above: Value) -> Value:
        def step(i: Value, rest: Value) -> list[Value]:
            first = rest[..., :1, :]
            first = first / op.Sqrt(column(first.real, start + i))
            return [rest[..., 1:, :] - adjoint(first[..., start + i + 1 : stop]) * first, first]

        panel = a[..., start:stop, :] - adjoint(above[..., start:stop]) @ above
        return stacked(loop(panel.size(-2), step, [panel], resizes=True)[-1])

    u = by_blocks(a, next_rows)
    failed = op.IsNaN(diagonal(u.real))  # a pivot that is not positive, over its square root
    # PyTorch leaves finite numbers in a factor that failed, so that a caller can multiply them away.
    u = branch(anywhere(failed), lambda: op.Where(op.IsNaN(u) | op.IsInf(u), a, u), lambda: u)
    return [upper_with_real_diagonal(u), first_failure(failed)]


def cholesky(a: Value, upper: bool) -> tuple[Value, Value]:
    """The factor and LAPACK's `info`."""
    a = a if upper else adjoint(a)
    u, info = unless_empty(a, lambda: _upper_factor(a), a, zeros(a, dtype=torch.int32))
    return u if upper else adjoint(u), info


def _solve(factor: Value, b: Value, upper: bool) -> Value:
    u = factor if upper else adjoint(factor)
    return solve_triangular(u, solve_triangular(adjoint(u), b, upper=False), upper=True)


@torch_op("aten::linalg_cholesky_ex", trace_only=True)
@in_double
def aten_linalg_cholesky_ex(
    self: TMatrix, upper: bool = False, check_errors: bool = False
) -> tuple[TMatrix, Value]:
    factor, info = cholesky(self, upper)
    if check_errors:
        check(info, _INDEFINITE)
    return factor, info


@torch_op("aten::cholesky", trace_only=True)  # apart, since later releases of PyTorch drop it
@torch_op("aten::linalg_cholesky", trace_only=True)
def aten_linalg_cholesky(self: TMatrix, upper: bool = False) -> TMatrix:
    return aten_linalg_cholesky_ex(self=self, upper=upper, check_errors=True)[0]


@torch_op("aten::cholesky_solve", trace_only=True)
@in_double
def aten_cholesky_solve(self: TMatrix, input2: TMatrix, upper: bool = False) -> TMatrix:
    return _solve(input2, self, upper)


@torch_op("aten::cholesky_inverse", trace_only=True)
@in_double
def aten_cholesky_inverse(self: TMatrix, upper: bool = False) -> TMatrix:
    require(~anywhere(diagonal(self) == 0), "cholesky_inverse: the input is singular")
    return _solve(self, identity(self, *self.shape[-2:]), upper)
