"""Formulas of sizes mean what Python's arithmetic means, and whatever is proved of them is true."""

import itertools
import operator
import random

import pytest

from torchlib.graph.algebra import Facts, Formula, floor_divide, symbol

SYMBOLS = [symbol(0, "m"), symbol(1, "n")]
POINTS = [*itertools.product([0, 1, 2, 3, 5, 8, 13], repeat=2)]


def expression(rng, facts, depth=3):
    """A formula, and its value at each point by plain arithmetic."""
    if not depth or rng.random() < 0.2:
        at, number = rng.randrange(3), rng.randint(-3, 6)
        return (
            (SYMBOLS[at], [p[at] for p in POINTS]) if at < 2 else (Formula.of(number), [number] * len(POINTS))
        )
    (a, left), (b, right) = (expression(rng, facts, depth - 1) for _ in range(2))
    divisor = rng.randint(1, 4)
    on_formulas, on_numbers = rng.choice(
        [
            *((f, f) for f in (operator.add, operator.sub, operator.mul)),
            (facts.maximum, max),
            (facts.minimum, min),
            (lambda x, _: floor_divide(x, Formula.of(divisor)), lambda x, _: x // divisor),
        ]
    )
    return on_formulas(a, b), [*map(on_numbers, left, right)]


def value_at(formula, point):
    return Facts().substitute(formula, {s.atoms[0]: Formula.of(n) for s, n in zip(SYMBOLS, point)}).constant


@pytest.mark.parametrize("seed", range(5))
def test_what_follows_from_a_fact_holds_wherever_the_fact_does(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(60):
        known, known_values = expression(rng, Facts(), 2)
        learn, holds = rng.choice(
            [
                (Facts.with_not_negative, operator.ge),
                (Facts.with_zero, operator.eq),
                (Facts.with_not_zero, operator.ne),
            ]
        )
        if not (allowed := [at for at, value in enumerate(known_values) if holds(value, 0)]):
            continue
        facts = learn(Facts(), known)
        formula, values = expression(rng, facts)
        least, most = facts.interval(facts.reduce(formula))
        for at in allowed:
            assert value_at(facts.reduce(formula), POINTS[at]) == values[at]
            assert least <= values[at] <= most
            assert facts.is_negative(formula) in (None, values[at] < 0)
            assert facts.is_zero(formula) in (None, values[at] == 0)
        proved += facts.is_negative(formula) is not None
    assert proved > 10


def test_chained_cuts_stay_one_short_formula():
    facts, length = Facts(), SYMBOLS[0]
    for _ in range(30):
        length = facts.positive(length - 1)
    assert length == facts.positive(SYMBOLS[0] - 30)
