"""einsum, and the products that are special cases of it."""

import collections
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from torchlib.authoring import COMMON, TAny, TNumber, cast, dtypes, op, require, torch_op
from torchlib.ops.products.contraction import Term, contract


def _labels(subscripts: str, rank: int) -> list[Hashable]:
    """The axes under an ellipsis get negative numbers, so that they line up from the right."""
    before, _, after = subscripts.partition("...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]


@torch_op("aten::einsum", trace_only=True, promote=COMMON, keeps_half=True)
def aten_einsum(equation: str, tensors: Sequence[TAny], path: Sequence[int] | None = None) -> TAny:
    """`path` only suggests an order, and `contract` chooses its own."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms = [Term(x, _labels(subscripts, x.rank)) for subscripts, x in zip(inputs.split(","), tensors)]
    counts = collections.Counter(label for term in terms for label in term.labels)
    if not arrow:
        result = "..." + "".join(sorted(x for x, n in counts.items() if isinstance(x, str) and n == 1))
    hidden = sum(isinstance(x, int) for x in counts) if "..." in result else 0
    output = _labels(result, len(result.replace("...", "")) + hidden)
    summed = [label for label in counts if label not in output]
    if summed and tensors[0].dtype in (dtypes.INTS | dtypes.BOOL) - {torch.int64}:
        sizes = [[term.size(label) for term in terms if label in term.labels] for label in summed]
        if len(terms) == 1 or _is_widened(sizes):
            terms = [Term(cast(term.value, torch.int64), term.labels) for term in terms]
    return contract(terms, output)


def _is_widened(sizes: Sequence[Sequence[Any]]) -> bool:
    """PyTorch removes a label that only one term spans with `sum`, which counts in int64."""
    in_example = any(sum(getattr(n, "hint", n) != 1 for n in group) == 1 for group in sizes)
    spans = (sum(cast(n != 1, torch.int64) for n in group) == 1 for group in sizes)
    now = functools.reduce(op.Or, spans)
    require(now if in_example else ~now, "einsum has another dtype at these sizes")
    return in_example


@torch_op("aten::tensordot", trace_only=True, promote=COMMON, keeps_half=True)
def aten_tensordot(
    self: TNumber, other: TNumber, dims_self: Sequence[int], dims_other: Sequence[int]
) -> TNumber:
    left, right = list(range(self.rank)), list(range(self.rank, self.rank + other.rank))
    for mine, theirs in zip(dims_self, dims_other):
        right[theirs] = left[mine]
    return contract([Term(self, left), Term(other, right)], sorted(set(left) ^ set(right)))


@torch_op("aten::inner", trace_only=True, promote=COMMON, keeps_half=True)
def aten_inner(self: TAny, other: TAny) -> TAny:
    return aten_tensordot(self, other, [-1], [-1]) if self.rank and other.rank else self * other


@torch_op("aten::linalg_multi_dot", trace_only=True, promote=COMMON, keeps_half=True)
def aten_linalg_multi_dot(tensors: Sequence[TNumber]) -> TNumber:
    """The first and the last may be vectors."""
    first, *rest = tensors
    terms = [Term(first, [0, 1][-first.rank :])]
    terms += [Term(x, [at, at + 1][: x.rank]) for at, x in enumerate(rest, 1)]
    return contract(terms, [end for end in (0, len(terms)) if any(end in term.labels for term in terms)])


@torch_op("aten::chain_matmul", trace_only=True, promote=COMMON, keeps_half=True)
def aten_chain_matmul(matrices: Sequence[TNumber]) -> TNumber:
    return aten_linalg_multi_dot(matrices)


@torch_op("aten::bilinear", trace_only=True, promote=COMMON, keeps_half=True)
def aten_bilinear(input1: TNumber, input2: TNumber, weight: TNumber, bias: TNumber | None = None) -> TNumber:
    product = aten_einsum("...j,...jo->...o", [input2, aten_einsum("...i,oij->...jo", [input1, weight])])
    return product if bias is None else product + bias


@torch_op("aten::_trilinear", trace_only=True, promote=COMMON, keeps_half=True)
def aten_trilinear(
    i1: TNumber,
    i2: TNumber,
    i3: TNumber,
    expand1: Sequence[int],
    expand2: Sequence[int],
    expand3: Sequence[int],
    sumdim: Sequence[int],
    unroll_dim: int = 1,
) -> TNumber:
    rank = i1.rank + len(expand1)

    def others(axes: Sequence[int]) -> list[int]:
        return sorted(set(range(rank)) - {axis % rank for axis in axes})

    terms = [Term(x, others(new)) for x, new in ((i1, expand1), (i2, expand2), (i3, expand3))]
    return contract(terms, others(sumdim))
