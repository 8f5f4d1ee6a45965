"""Matrix norms and condition numbers."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from torchlib.authoring import TInexact, Value, aten, cast, op, torch_op
from torchlib.ops.linalg.matrices import TMatrix, greatest, narrow, unless_empty, widen, zeros
from torchlib.ops.linalg.solve import inverse
from torchlib.ops.linalg.svd import singular_values


def _norm(a: Value, ord: Any) -> Value:
    """Over the last two axes."""
    if ord == "fro":
        return aten.linalg_vector_norm(a, 2, [-2, -1])
    if ord in ("nuc", 2, -2):
        s = singular_values(a)
        return narrow(aten.sum.dim_IntList({"nuc": s, 2: s[..., :1], -2: s[..., -1:]}[ord], [-1]), a)
    sums = aten.linalg_vector_norm(a, 1, [-2 if abs(ord) == 1 else -1])
    return greatest(sums) if ord > 0 else aten.amin(sums, [-1])


@torch_op(("aten::linalg_matrix_norm", "aten::linalg_matrix_norm.str_ord"), trace_only=True)
def aten_linalg_matrix_norm(
    self: TInexact, ord: Any, dim: Sequence[int], keepdim: bool = False, dtype: torch.dtype | None = None
) -> Value:
    axes = [axis % self.rank for axis in dim]
    others = [axis for axis in range(self.rank) if axis not in axes]
    norm = _norm(op.Transpose(cast(self, dtype or self.dtype), perm=others + axes), ord)
    return op.Unsqueeze(norm, sorted(axes)) if keepdim else norm


@torch_op(("aten::linalg_norm", "aten::linalg_norm.ord_str"), trace_only=True)
def aten_linalg_norm(
    self: TInexact,
    ord: Any = None,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Value:
    if ord in (None, "fro"):
        return aten.linalg_vector_norm(self, 2, dim, keepdim, dtype=dtype)
    if (self.rank if dim is None else len(dim)) == 2:
        return aten_linalg_matrix_norm(self, ord, dim or [0, 1], keepdim, dtype)
    return aten.linalg_vector_norm(self, ord, dim, keepdim, dtype=dtype)


@torch_op(("aten::linalg_cond", "aten::linalg_cond.p_str"), trace_only=True)
def aten_linalg_cond(self: TMatrix, p: Any = None) -> Value:
    def condition() -> Value:
        if p in (None, 2, -2, "nuc"):
            s = singular_values(self)
            if p == "nuc":
                return aten.sum.dim_IntList(s, [-1]) * aten.sum.dim_IntList(1 / s, [-1])
            return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        inverted, info = inverse(widen(self))
        product = _norm(widen(self), p) * _norm(inverted, p)
        return op.Where((info != 0) | op.IsNaN(product), math.inf, product)

    return unless_empty(self, lambda: [narrow(condition(), self)], zeros(self.real))[0]
