"""Sums of products over labelled axes, as MatMul. ONNX Runtime's Einsum copies more and cannot be fused."""

import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from torchlib.authoring import Value, aten, is_static, known, op, reshape, sum_over

Labels = Sequence[Hashable]

_TINY_MATRIX = 16
_UNKNOWN_SIZE = 64
"""Stands in for a size with no example when costs are compared."""


@dataclasses.dataclass(eq=False)
class Term:
    """A tensor with a label for each axis."""

    value: Value
    labels: Labels

    def size(self, label: Hashable) -> Any:
        return self.value.size(self.labels.index(label))

    def arranged(self, order: Labels) -> Value:
        """The axes in that order, with one of size 1 for each label that this term lacks."""
        present = op.Transpose(self.value, perm=[self.labels.index(x) for x in order if x in self.labels])
        return op.Unsqueeze(present, [at for at, x in enumerate(order) if x not in self.labels])

    def summed(self, kept: Labels) -> "Term":
        axes = [at for at, x in enumerate(self.labels) if x not in kept]
        return Term(sum_over(self.value, axes), _among(self.labels, kept)) if axes else self

    def matrices(self, stack: Labels, rows: Labels, columns: Labels) -> Value:
        """One axis for the rows and one for the columns, after those of the stack."""
        stack = list(itertools.dropwhile(lambda x: x not in self.labels, stack))
        if rows and columns and list(self.labels) == [*_among(stack, self.labels), *columns, *rows]:
            return self.matrices(stack, columns, rows).mT  # runtimes fold this into the product
        x = self.arranged([*stack, *rows, *columns])
        return reshape(x, [*x.shape[: len(stack)], *(math.prod(map(self.size, g)) for g in (rows, columns))])


def contract(terms: Sequence[Term], output: Labels) -> Value:
    """Multiply the terms and sum over each label that the output lacks. Sizes of 1 broadcast."""
    terms = _broadcast([_diagonal(term) for term in terms])

    def needed(*excluded: Term) -> Labels:
        return _union(output, *(term.labels for term in terms if term not in excluded))

    def cost(pair: tuple[Term, Term]) -> tuple[bool, int]:
        a, b = pair
        return not _among(a.labels, b.labels), _volume(_union(a.labels, b.labels), a, b)

    terms = [term.summed(needed(term)) for term in terms]
    while len(terms) > 1:
        a, b = min(itertools.combinations(terms, 2), key=cost)
        product = _multiply(a, b, _among(needed(a, b), [*a.labels, *b.labels]))
        terms = [product, *(term for term in terms if term not in (a, b))]
    return terms[0].arranged(output)


def _among(labels: Iterable[Hashable], others: Labels) -> list[Hashable]:
    return [x for x in labels if x in others]


def _without(labels: Iterable[Hashable], others: Labels) -> list[Hashable]:
    return [x for x in labels if x not in others]


def _union(*groups: Labels) -> list[Hashable]:
    return list(dict.fromkeys(itertools.chain(*groups)))


def _volume(labels: Labels, *terms: Term) -> int:
    """About how many elements these axes span."""
    sizes = (next(term.size(x) for term in terms if x in term.labels) for x in labels)
    return math.prod(size if isinstance(size, int) else size.hint or _UNKNOWN_SIZE for size in sizes)


def _diagonal(term: Term) -> Term:
    """With each label once."""
    for first, second in itertools.combinations(range(len(term.labels)), 2):
        if term.labels[first] == term.labels[second]:
            others = [x for at, x in enumerate(term.labels) if at not in (first, second)]
            return _diagonal(Term(aten.diagonal(term.value, 0, first, second), [*others, term.labels[first]]))
    return term


def _broadcast(terms: Sequence[Term]) -> list[Term]:
    """With one size for each label. An axis that is known to broadcast is dropped rather than expanded."""
    sizes: dict[Hashable, Any] = {}
    for term in terms:
        for label, size in zip(term.labels, term.value.shape):
            seen = sizes.get(label, 1)
            if known(seen == 1) or (isinstance(size, int) and size != 1):
                sizes[label] = size
            elif isinstance(seen, Value) and isinstance(size, Value) and seen is not size:
                sizes[label] = op.Where(size == 1, seen, size)

    def fitted(term: Term) -> Term:
        dropped = [x for x in term.labels if known(term.size(x) == 1) and not known(sizes[x] == 1)]
        kept = _without(term.labels, dropped)
        squeezed = op.Squeeze(term.value, [term.labels.index(x) for x in dropped])
        return Term(op.Expand(squeezed, [sizes[x] for x in kept]), kept)

    return [fitted(term) for term in terms]


@dataclasses.dataclass
class _Layout:
    """One way to write a product of two terms as a stack of matrix products."""

    left: Term
    right: Term
    stack: Labels
    inner: Labels

    def outer(self, term: Term) -> Labels:
        return _without(term.labels, [*self.stack, *self.inner])

    @property
    def labels(self) -> Labels:
        return [*self.stack, *self.outer(self.left), *self.outer(self.right)]

    def copied(self, wanted: Labels) -> int:
        """How many elements have to be transposed. Runtimes transpose a weight once, as they load it."""
        total = 0 if self.labels == wanted else _volume(wanted, self.left, self.right)
        for term in (self.left, self.right):
            stack, outer = _among(self.stack, term.labels), self.outer(term)
            in_place = [*stack, *outer, *self.inner], [*stack, *self.inner, *outer]
            if term.value.weight is None and list(term.labels) not in in_place:
                total += _volume(term.labels, term)
        return total

    def product(self) -> Term:
        rows, columns = self.outer(self.left), self.outer(self.right)
        result = self.left.matrices(self.stack, rows, self.inner) @ self.right.matrices(
            self.stack, self.inner, columns
        )
        shape = [(self.left if x in self.left.labels else self.right).size(x) for x in self.labels]
        return Term(reshape(result, shape), self.labels)


def _is_stack_of_tiny(a: Term, b: Term, inner: Labels) -> bool:
    """Whether these are products of matrices and vectors that cost less than the call of a kernel."""
    vectors, matrices = sorted((a, b), key=lambda term: len(term.labels))
    stack = _without(vectors.labels, inner)
    sizes = [matrices.size(x) for x in _without(matrices.labels, stack)]
    is_stacked = bool(stack) and not _without(stack, matrices.labels)
    return is_stacked and is_static(*sizes) and math.prod(sizes) <= _TINY_MATRIX


def _multiply(a: Term, b: Term, wanted: Labels) -> Term:
    """`wanted` holds the labels to keep, in the order that would save a transposition."""
    shared = _among(a.labels, b.labels)
    inner = _without(shared, wanted)
    if not inner or len(shared) == len(a.labels) == len(b.labels) or _is_stack_of_tiny(a, b, inner):
        order = max(a.labels, b.labels, key=len) if inner else wanted
        return Term(a.arranged(order) * b.arranged(order), order).summed(wanted)
    layouts = []
    for left, right in ((a, b), (b, a)):
        for model in (left, right):
            summed = _among(model.labels, inner)
            layouts.append(_Layout(left, right, _without(_among(model.labels, shared), inner), summed))
        # As in "oi,bihw->bohw", axes of one term alone can join the stack, along which the other broadcasts.
        before = list(itertools.takewhile(lambda x: x not in inner, right.labels))
        if right.labels[-1] not in inner and not _without(shared, [*before, *inner]):
            layouts.append(_Layout(left, right, before, _among(right.labels, inner)))
    return min(layouts, key=lambda layout: layout.copied(wanted)).product()
