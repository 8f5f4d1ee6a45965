"""What the factorisations share. A matrix is the last two axes of a value, and a vector is one row."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import torch

from torchlib.authoring import (
    INT64_MAX,
    Dtypes,
    Value,
    anywhere,
    aten,
    branch,
    broadcast_shape,
    cast,
    dtypes,
    full,
    iota,
    known,
    make_complex,
    move_axis,
    native,
    op,
    require,
    reshape,
    torch_op,
)

TMatrix = Annotated[Value, Dtypes(dtypes.WIDE_FLOATS | {torch.complex64, torch.complex128}, "TMatrix")]

EPSILON = torch.finfo(torch.float64).eps


def widen(x: Value) -> Value:
    return cast(x, torch.complex128 if x.dtype.is_complex else torch.float64)


def narrow(x: Value, like: Value) -> Value:
    """`x` at the precision of `like`. It stays real, complex or an integer."""
    real = like.dtype.to_real()
    return cast(x, real.to_complex() if x.dtype.is_complex else real) if _is_inexact(x) else x


def _is_inexact(x: Any) -> bool:
    return isinstance(x, Value) and (x.dtype.is_floating_point or x.dtype.is_complex)


def in_double(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compute an op in double precision and round once. That is nearly free: nodes cost more than bytes."""

    @functools.wraps(function)
    def widened(**arguments: Any) -> Any:
        like = next(filter(_is_inexact, arguments.values()))
        result = function(**{name: widen(x) if _is_inexact(x) else x for name, x in arguments.items()})
        return narrow(result, like) if isinstance(result, Value) else [narrow(y, like) for y in result]

    return widened


def unless_empty(x: Value, compute: Callable[[], Sequence[Value]], *trivial: Value) -> Sequence[Value]:
    """`compute()`, or `trivial` if `x` has no elements. The results have the shapes of `trivial`."""
    if any(known(size == 0) for size in x.shape):
        return trivial
    shaped = lambda: [reshape(y, like.shape) for y, like in zip(compute(), trivial, strict=True)]
    return branch(x.numel == 0, lambda: trivial, shaped)


def zeros(like: Value, *sizes: Any, dtype: torch.dtype | None = None) -> Value:
    """Zeros of shape `sizes` for each matrix of `like`."""
    return full([*like.shape[:-2], *sizes], 0, dtype or like.dtype)


def nothing(dtype: torch.dtype) -> Value:
    """What PyTorch returns for a result that was not asked for."""
    return full([0], 0, dtype)


def identity(like: Value, rows: Any, columns: Any) -> Value:
    ones = cast(iota(rows)[:, None] == iota(columns), like.dtype)
    return op.Expand(ones, [*like.shape[:-2], rows, columns])


def row_numbers(a: Value) -> Value:
    """0, 1, ... as a column for each matrix."""
    return op.Expand(iota(a.size(-2))[:, None], [*a.shape[:-1], 1])


def broadcast_batches(*matrices: Value) -> list[Value]:
    batch = broadcast_shape(*(zeros(a) for a in matrices))
    return [op.Expand(a, [*batch, *a.shape[-2:]]) for a in matrices]


def adjoint(a: Value) -> Value:
    return a.mT.conj()


def diagonal(a: Value) -> Value:
    return aten.diagonal(a, 0, -2, -1)


def triu(a: Value, offset: int = 0) -> Value:
    return op.Trilu(a, offset, upper=1)


def tril(a: Value, offset: int = 0) -> Value:
    return op.Trilu(a, offset, upper=0)


def upper_with_real_diagonal(a: Value) -> Value:
    return make_complex(triu(a.real), triu(a.imag, 1)) if a.dtype.is_complex else triu(a)


def corner(a: Value) -> Value:
    """a[..., :1, :1] in one node."""
    return op.Slice(a, [0, 0], [1, 1], [-2, -1])


def minor(a: Value) -> Value:
    """a[..., 1:, 1:] in one node."""
    return op.Slice(a, [1, 1], [INT64_MAX, INT64_MAX], [-2, -1])


def row(a: Value, at: Any) -> Value:
    return op.Gather(a, [at], axis=-2)


def column(a: Value, at: Any) -> Value:
    return op.Gather(a, [at], axis=-1)


def take_rows(a: Value, numbers: Value) -> Value:
    """The rows of each matrix that its column of `numbers` names."""
    rows = op.GatherND(a, numbers, batch_dims=a.rank - 2)
    rows.dims = rows.dims or (None,) * a.rank  # in a loop, inference cannot see that `numbers` is a column
    return rows


def exchange(numbers: Value, i: Any, j: Any) -> Value:
    """`numbers` with i in the place of j, and j in the place of i."""
    return numbers + (cast(numbers == i, torch.int64) - cast(numbers == j, torch.int64)) * (j - i)


def pad(x: Value, before: Any, after: Any = 0) -> Value:
    """Zeros around the last axis."""
    return op.Pad(x, [before, after], None, [-1])


def border(a: Value) -> Value:
    """One more row and column of zeros, so that the last step of a reduction is like the others."""
    return op.Pad(a, [0, 0, 1, 1], None, [-2, -1])


def stacked(rows: Value) -> Value:
    """The matrix of the rows that a loop gave, one a step."""
    return move_axis(op.Squeeze(rows, [-2]), 0, -2)


def listed(entries: Value) -> Value:
    """The same for 1x1 matrices, which become one axis."""
    return move_axis(op.Squeeze(entries, [-2, -1]), 0, -1)


def total(x: Value, axis: int = -1) -> Value:
    return op.ReduceSum(x, [axis])


def largest(x: Value, *axes: int) -> Value:
    """It may overlook NaN, which the arithmetic that follows spreads anyway."""
    return native("ReduceMax", x, list(axes))


def greatest(norms: Value) -> Value:
    """The maximum along the last axis, which it drops. It keeps NaN, and is 0 if there is nothing."""
    return aten.amax(pad(norms, 1), [-1])


def position_of_largest(x: Value, axis: int) -> Value:
    return native("ArgMax", x, axis=axis)


def magnitude(x: Value) -> Value:
    """|re| + |im|, by which LAPACK chooses pivots."""
    return op.Abs(x.real) + op.Abs(x.imag) if x.dtype.is_complex else op.Abs(x)


def indicator(mask: Value) -> Value:
    """Multiplying by it is ten times faster than Where."""
    return cast(mask, torch.float64)


def nonzero(x: Value) -> Value:
    """A divisor: 1 in the place of 0."""
    return x + indicator(x == 0)


def log2(x: Value) -> Value:
    return op.Log(x) * (1 / math.log(2))


def scale_of(x: Value, *axes: int) -> Value:
    """A power of two near the largest entry, so that dividing by it is exact."""
    return 2.0 ** op.Clip(op.Ceil(log2(largest(magnitude(x), *axes))), -1022.0, 1022.0)


def first_failure(failed: Value) -> Value:
    """LAPACK's `info`: the first true position along the last axis, counted from 1, or else 0."""
    info = native("ArgMax", pad(cast(failed, torch.int32), 1), axis=-1, keepdims=0)
    return cast(info, torch.int32)


def check(info: Value, message: str) -> None:
    require(~anywhere(info != 0), message)


@torch_op("aten::_linalg_check_errors", trace_only=True)
def aten_linalg_check_errors(info: Value, api_name: str, is_matrix: bool) -> None:
    check(info, f"{api_name} could not factorise its input")
