"""The algebra of sizes: formulas in a canonical form, and proofs about them.

A formula is a polynomial with whole coefficients. Its atoms are symbols, `max(f, 0)` and `f // g`, which
between them also say `min`, `max` and `%`. Formulas that are written alike are equal at every size:

    n + 1 - 1                  ->  n
    2 * n % 2                  ->  0
    max(max(n - 1, 0) - 1, 0)  ->  max(n - 2, 0)
"""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

_PROOF_DEPTH = 4
_LONGEST_FORMULA = 240
"""In characters. Without a limit, a loop could double a formula's length at each step."""


class Atom(str):
    """A factor of a term. Its text is its identity, which makes it quick to hash and to sort."""

    operands: tuple[Formula, ...] = ()


class Symbol(Atom):
    """A whole number that only the running model knows."""

    label: str
    least: float
    example: int | None = None


class Positive(Atom):
    """max(operand, 0)"""


class Quotient(Atom):
    """The first operand over the second, rounded down."""


Term: TypeAlias = tuple[Atom, ...]
Interval: TypeAlias = tuple[float, float]


class Formula:
    __slots__ = ("key", "terms")

    def __init__(self, terms: Mapping[Term, int]) -> None:
        self.terms = {term: factor for term, factor in terms.items() if factor}
        self.key = tuple(sorted(self.terms.items()))

    @staticmethod
    def of(given: Formula | Atom | int) -> Formula:
        if isinstance(given, Formula):
            return given
        return Formula({(given,): 1} if isinstance(given, Atom) else {(): given})

    @property
    def constant(self) -> int | None:
        """The number that it always is, if any."""
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def atoms(self) -> list[Atom]:
        return list(dict.fromkeys(atom for term, _ in self.key for atom in term))

    @property
    def symbols(self) -> list[Symbol]:
        found = (
            [a] if isinstance(a, Symbol) else [s for f in a.operands for s in f.symbols] for a in self.atoms
        )
        return list(dict.fromkeys(symbol for symbols in found for symbol in symbols))

    @property
    def is_manageable(self) -> bool:
        """Whether it is short, and far from overflowing."""
        length = sum(len(atom) + 4 for term in self.terms for atom in term)
        return length <= _LONGEST_FORMULA and all(abs(factor) < 2**53 for factor in self.terms.values())

    def in_example(self) -> int | None:
        """None if some symbol's example is not known."""

        def of_atom(atom: Any) -> Any:
            if not atom.operands:
                return atom.example
            a, *b = (operand.in_example() for operand in atom.operands)
            return a // b[0] if b else max(a, 0)

        try:
            return sum(math.prod(map(of_atom, term), start=factor) for term, factor in self.key)
        except (TypeError, ZeroDivisionError):
            return None

    def split(self, atom: Atom) -> tuple[int, Formula] | None:
        """The factor and the rest of `factor * atom + rest`, if `atom` is in no other term."""
        rest = {term: factor for term, factor in self.terms.items() if term != (atom,)}
        return None if any(atom in term for term in rest) else (self.terms[atom,], Formula(rest))

    def __add__(self, other: Formula | int) -> Formula:
        terms = dict(self.terms)
        for term, factor in other.terms.items() if isinstance(other, Formula) else [((), other)]:
            terms[term] = terms.get(term, 0) + factor
        return Formula(terms)

    def __mul__(self, other: Formula | int) -> Formula:
        if not isinstance(other, Formula):
            return Formula({term: factor * other for term, factor in self.terms.items()})
        terms: dict[Term, int] = {}
        for a, m in self.terms.items():
            for b, n in other.terms.items():
                term = tuple(sorted(a + b))
                terms[term] = terms.get(term, 0) + m * n
        return Formula(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Formula:
        return self * -1

    def __sub__(self, other: Formula | int) -> Formula:
        return self + other * -1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return _spell(self, str)

    def __str__(self) -> str:
        """As Python, with the symbols' labels."""
        for atom in self.atoms:
            if isinstance(atom, Positive) and (parts := self.split(atom)) and abs(parts[0]) == 1:
                (sign, rest), (operand,) = parts, atom.operands
                if len((other := rest + operand * sign).terms) <= len(operand.terms):
                    return f"{'max' if sign > 0 else 'min'}({other}, {rest})"
            if isinstance(atom, Quotient):
                above, below = atom.operands
                remainder = above - below * Formula.of(atom)
                if len((rest := self - remainder).terms) < len(self.terms) - 1:
                    return f"{_factor(str(above))} % {_factor(str(below))}" + f" + {rest}" * bool(rest.terms)
        return _spell(self, _label)


def _factor(text: str) -> str:
    return text if re.fullmatch(r"[\w.\[\]]+|\w+\([^()]*\)", text) else f"({text})"


def _label(atom: Atom) -> str:
    if isinstance(atom, Symbol):
        return atom.label
    if isinstance(atom, Positive):
        return f"max({atom.operands[0]}, 0)"
    return " // ".join(_factor(str(operand)) for operand in atom.operands)


def _spell(formula: Formula, name: Callable[[Atom], str]) -> str:
    text = ""
    for term, factor in sorted(formula.key, key=lambda item: (item[1] < 0, not item[0])):
        factors = [str(abs(factor))] * (abs(factor) != 1 or not term) + [*map(name, term)]
        is_alone = len(factors) == 1 and (factor > 0 or text)
        text += (" - " if factor < 0 else " + ") + "*".join(factors if is_alone else map(_factor, factors))
    return "-" + text[3:] if text.startswith(" -") else text[3:] or "0"


def symbol(serial: int, label: str, least: float = 0) -> Formula:
    """`serial` tells it from the others of one model."""
    atom = Symbol(f"s{serial}")
    atom.label, atom.least = label, least
    return Formula.of(atom)


def _derived(kind: type[Atom], *operands: Formula) -> Formula:
    atom = kind(f"{kind.__name__[0]}({','.join(map(repr, operands))})")
    atom.operands = operands
    return Formula.of(atom)


def exact_quotient(above: Formula, below: Formula) -> Formula | None:
    """By long division, if that leaves nothing over."""
    leading = lambda formula: max(formula.key, key=lambda item: (len(item[0]), item[0]))
    quotient = Formula({})
    while above.terms and below.terms:
        (term, factor), (divisor, by) = leading(above), leading(below)
        if factor % by or any(term.count(atom) < divisor.count(atom) for atom in divisor):
            return None
        left = list(term)
        for atom in divisor:
            left.remove(atom)
        step = Formula({tuple(left): factor // by})
        above, quotient = above - step * below, quotient + step
    return quotient if below.terms else None


def floor_divide(above: Formula, below: Formula) -> Formula:
    by = below.constant
    if by is None or by == 0:
        return exact_quotient(above, below) or _derived(Quotient, above, below)
    if by < 0:
        return floor_divide(-above, -below)
    whole = Formula({term: f // by for term, f in above.terms.items() if not term or f % by == 0})
    rest = above - whole * by
    if rest.constant is not None:
        return whole
    common = math.gcd(by, *(factor for term, factor in rest.terms.items() if term))
    if common > 1:
        reduced = Formula({term: factor // common for term, factor in rest.terms.items()})
        return whole + floor_divide(reduced, Formula.of(by // common))
    for atom in rest.atoms:  # (a // b + c) // d  ->  (a + b*c) // (b*d)
        if isinstance(atom, Quotient) and (inner := atom.operands[1].constant):
            factor, others = rest.split(atom) or (0, rest)
            if factor == 1:
                return whole + floor_divide(atom.operands[0] + others * inner, below * inner)
    return whole + _derived(Quotient, rest, below)


@dataclasses.dataclass(frozen=True, eq=False)
class Facts:
    """What is known of the symbols, and what follows. Learning something gives a new object."""

    bounds: Mapping[Atom, Interval] = dataclasses.field(default_factory=dict)
    equals: Mapping[Atom, Formula] = dataclasses.field(default_factory=dict)
    not_negative: tuple[Formula, ...] = ()
    not_zero: frozenset[Formula] = frozenset()

    def maximum(self, a: Formula, b: Formula) -> Formula:
        return b + self.positive(a - b)

    def minimum(self, a: Formula, b: Formula) -> Formula:
        return a - self.positive(a - b)

    def positive(self, formula: Formula) -> Formula:
        """max(formula, 0)"""
        if self.is_negative(formula) is False:
            return formula
        if self.is_negative(-formula) is False:
            return Formula({})
        for atom in formula.atoms:  # max(max(a, 0) + b, 0)  ->  max(a + b, 0), if b <= 0
            if isinstance(atom, Positive) and (parts := formula.split(atom)):
                factor, rest = parts
                if factor == 1 and self.is_negative(-rest) is False:
                    return self.positive(atom.operands[0] + rest)
        if formula.key[-1][1] < 0:  # one spelling for `f` and `-f`
            return formula + _derived(Positive, -formula)
        return _derived(Positive, formula)

    def substitute(self, formula: Formula, values: Mapping[Atom, Formula]) -> Formula:
        def of_atom(atom: Atom) -> Formula:
            operands = [self.substitute(operand, values) for operand in atom.operands]
            if atom in values or tuple(operands) == atom.operands:
                return values.get(atom) or Formula.of(atom)
            return self.positive(*operands) if isinstance(atom, Positive) else floor_divide(*operands)

        terms = (math.prod(map(of_atom, term), start=Formula.of(factor)) for term, factor in formula.key)
        return sum(terms, Formula({}))

    def reduce(self, formula: Formula) -> Formula:
        """Without the atoms that are known to equal something else."""
        if self.equals and formula not in self._reduced:
            self._reduced[formula] = Facts().substitute(formula, self.equals)
        return self._reduced.get(formula, formula)

    def is_negative(self, formula: Formula) -> bool | None:
        """None if it can't be told."""
        if formula not in self._signs:
            reduced = self.reduce(formula)
            proofs = ((False, reduced), (True, -reduced - 1))
            self._signs[formula] = next((sign for sign, f in proofs if self._proves(f, _PROOF_DEPTH)), None)
        return self._signs[formula]

    def is_zero(self, formula: Formula) -> bool | None:
        reduced = self.reduce(formula)
        common = math.gcd(*(factor for term, factor in reduced.terms.items() if term))
        if (common and reduced.terms.get((), 0) % common) or {reduced, -reduced} & self.not_zero:
            return False
        below, above = self.is_negative(reduced), self.is_negative(-reduced)
        return False if below or above else True if below is False and above is False else None

    @functools.cached_property
    def _signs(self) -> dict[Formula, bool | None]:
        return {}

    @functools.cached_property
    def _reduced(self) -> dict[Formula, Formula]:
        return {}

    @functools.cached_property
    def _intervals(self) -> dict[Atom, Interval]:
        return {}

    @functools.cached_property
    def _proofs(self) -> dict[tuple[Formula, int], bool]:
        return {}

    def _proves(self, formula: Formula, depth: int) -> bool:
        if (formula, depth) not in self._proofs:
            self._proofs[formula, depth] = self._search_proof(formula, depth)
        return self._proofs[formula, depth]

    def _search_proof(self, formula: Formula, depth: int) -> bool:
        """Whether `formula >= 0`. Each step puts a bound of an atom in its place."""
        if self.interval(formula)[0] >= 0 or any(
            self.interval(formula - f)[0] >= 0 for f in self.not_negative
        ):
            return True
        for atom in sorted(formula.atoms, key=len, reverse=True) if depth else ():
            if not atom.operands or not (parts := formula.split(atom)):
                continue
            (factor, rest), operand = parts, atom.operands[0]
            if isinstance(atom, Positive):
                cases = (self._proves(case, depth - 1) for case in (rest, rest + operand * factor))
                return any(cases) if factor > 0 else all(cases)
            if by := atom.operands[1].constant:
                bound = operand - (by - 1) if factor > 0 else operand
                return self._proves(rest * by + bound * factor + (by - 1), depth - 1)
        return False

    def interval(self, formula: Formula) -> Interval:
        low = high = 0.0
        for term, factor in formula.key:
            ends: Interval = factor, factor
            for atom in term:
                products = [a * b if a and b else 0 for a in ends for b in self._interval_of(atom)]
                ends = min(products), max(products)
            low, high = low + ends[0], high + ends[1]
        return low, high

    def _interval_of(self, atom: Atom) -> Interval:
        if atom not in self._intervals:
            self._intervals[atom] = self._search_interval(atom)
        return self._intervals[atom]

    def _search_interval(self, atom: Atom) -> Interval:
        low, high = self.interval(atom.operands[0]) if atom.operands else (-math.inf, math.inf)
        if isinstance(atom, Symbol):
            low = atom.least
        elif isinstance(atom, Positive):
            low, high = max(low, 0), max(high, 0)
        elif by := atom.operands[1].constant:
            low, high = (end if math.isinf(end) else end // by for end in (low, high))
        else:
            is_plain = low >= 0 and self.interval(atom.operands[1])[0] >= 0
            low, high = (0, high) if is_plain else (-math.inf, math.inf)
        least, most = self.bounds.get(atom, (low, high))
        return max(low, least), min(high, most)

    def with_not_negative(self, formula: Formula) -> Facts:
        formula = self.reduce(formula)
        if self.is_negative(formula) is not None:
            return self
        if self.is_negative(-formula) is False:
            return self.with_zero(formula)
        if len(atoms := formula.atoms) == 1 and (parts := formula.split(atom := atoms[0])):
            factor, offset = parts[0], parts[1].terms.get((), 0)
            low, high = self._interval_of(atom)
            bounds = (-(offset // factor), high) if factor > 0 else (low, offset // -factor)
            narrowed = dataclasses.replace(self, bounds={**self.bounds, atom: bounds})
            return narrowed.with_zero(Formula.of(atom) - int(bounds[0])) if len({*bounds}) == 1 else narrowed
        return dataclasses.replace(self, not_negative=(*self.not_negative[-15:], formula))

    def with_zero(self, formula: Formula) -> Facts:
        formula = self.reduce(formula)
        # The latest symbol gives way, so that sizes are spelled by those of the first inputs.
        for atom in sorted(formula.atoms, key=lambda atom: (len(atom), atom), reverse=True):
            factor, rest = formula.split(atom) or (0, formula)
            value = exact_quotient(rest, Formula.of(-factor))
            if value is not None and not any(_contains(other, atom) for other in rest.atoms):
                known = {key: self.substitute(f, {atom: value}) for key, f in self.equals.items()}
                return dataclasses.replace(self, equals={**known, atom: value})
        return dataclasses.replace(self, not_negative=(*self.not_negative[-14:], formula, -formula))

    def with_not_zero(self, formula: Formula) -> Facts:
        formula = self.reduce(formula)
        for signed in (formula, -formula):
            if self.is_negative(signed) is False:
                return self.with_not_negative(signed - 1)
        return dataclasses.replace(self, not_zero=self.not_zero | {formula})

    def solutions(self, formula: Formula, values: Iterable[int]) -> list[tuple[Symbol, int]] | None:
        """The ways in which `formula` can be one of `values`, if each is one symbol having one size."""
        found = []
        for value in values:
            rest = self.reduce(formula) - value
            offset, varying = rest.terms.get((), 0), [item for item in rest.key if item[0]]
            symbols = [atom for atom in rest.atoms if isinstance(atom, Symbol)]
            if len(varying) != 1 or symbols != rest.atoms or (offset and len(varying[0][0]) > 1):
                return None
            factor = varying[0][1]
            found += [(atom, -offset // factor) for atom in symbols if offset % factor == 0]
        return [(atom, size) for atom, size in found if self.is_zero(Formula.of(atom) - size) is not False]


def _contains(atom: Atom, part: Atom) -> bool:
    return atom == part or any(_contains(inner, part) for operand in atom.operands for inner in operand.atoms)
