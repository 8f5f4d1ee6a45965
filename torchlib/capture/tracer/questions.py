"""What Python and C++ ask of dynamic sizes and values.

Each question is proved, found not to matter, turned into a run-time check, or refused.
"""

import dataclasses
import traceback
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal

from torchlib._torch import untraced
from torchlib.capture.origin import asking_frame
from torchlib.capture.rewriting.sites import NeedsRewriting, request, tests_identity
from torchlib.capture.tracer import lookahead
from torchlib.capture.tracer.numbers import SYMBOLIC, Depends, Number
from torchlib.capture.tracer.regions import varies_in_a_loop
from torchlib.capture.tracer.tensor import Traced
from torchlib.errors import UnsupportedError
from torchlib.graph import scopes, sizes
from torchlib.graph.algebra import Facts, Formula, Symbol
from torchlib.graph.context import builder, op
from torchlib.graph.control import condition_of, require
from torchlib.graph.tensors import known
from torchlib.graph.value import Value

if TYPE_CHECKING:
    from torchlib.capture.tracer.tracer import Tracer

Spelling = Literal["example", "symbol", "fixed"]
"""What a size looks like in a string."""

BRANCH = "the model branches on it"
SQUEEZE = "squeeze gives another rank otherwise"
_PLAIN_NUMBER = "the model needs it as a plain Python number"
_ASSERTION = "the model asserts it"


@dataclasses.dataclass(eq=False)
class Dimension:
    """A dynamic size of the inputs, as the caller declared it."""

    size: Value
    may_be_fixed: bool = False
    """True for `Dim.AUTO`."""
    least: int = 0
    most: int | None = None


class Fork(BaseException):  # not an Exception, which the model might catch
    """The rest of the model is to be traced for both outcomes of a condition."""

    def __init__(self, condition: Number) -> None:
        self.condition = condition


class Questions:
    def __init__(self, tracer: "Tracer") -> None:
        self.tracer = tracer
        self.dimensions: list[Dimension] = []
        self.takes_shortcuts = False
        self.is_trying_out = False
        """Set while `lookahead` runs an arm, which must leave nothing on record."""
        self.spelling: Spelling = "example"
        self.has_spelled = self.has_held_weights = False
        self.may_fork: Callable[[Number], bool] = lambda _: False
        self._pending: NeedsRewriting | None = None
        self._seen: set[int] = set()
        self._examined: Facts | None = None

    def answer(self, number: Number, reason: str = _PLAIN_NUMBER, cannot_keep: str = "") -> Any:
        """What the number is in the example, which the model is then held to.

        `cannot_keep` tells why a branch or a loop on it has not stayed in the graph.
        """
        if number.is_bool():
            return self.test(number, reason=BRANCH if reason is _PLAIN_NUMBER else reason)
        if (
            number.is_float() and number.recipe and number.depends == Depends.SIZES
        ):  # `math.sqrt(n / 2)` fixes `n`
            for operand in filter(Number.is_symbolic, number.recipe[1]):
                self.answer(operand, reason)
        elif not self._is_settled(number, cannot_keep):
            if self.tracer.is_off_example():
                reason = f"an arm that the example does not take needs {number} as a plain number"
                self.tracer.refuse(reason, "Export with an example that takes it, or use tensor ops there.")
            hint = number.hint
            with untraced():
                self.assume(number.value == hint if hint == hint else op.IsNaN(number.value), reason)
        return number.hint

    def test(
        self, condition: Number, tested: Any = None, reason: str = BRANCH, cannot_keep: str = ""
    ) -> bool:
        """The outcome of a condition. `tested` is the object whose `__bool__` was called, if one was."""
        if not condition.is_symbolic():
            return condition.value
        if (outcome := self.decided(condition)) is not None:
            return outcome
        if tested is not None and not self.is_trying_out:
            frame = asking_frame()
            for outcome in (True, False) if condition.depends > Depends.NOTHING else ():
                message = lookahead.only_raises(frame, not outcome)
                if message is not None and (
                    condition.known_hint in (None, outcome) or self.tracer.is_off_example()
                ):
                    self.hold(condition, outcome, _ASSERTION, message)
                    return outcome
            if (general := self._general_outcome(condition, frame, tested)) is not None:
                return general
        if condition.depends == Depends.WEIGHTS < self.tracer.rewriting.least_kept and not self.is_trying_out:
            self.has_held_weights = True
            self.hold(condition, condition.hint, reason)
            return bool(condition.hint)
        is_kept = condition.depends >= self.tracer.rewriting.least_kept
        is_the_model_s = (
            tested is not None or cannot_keep or reason == SQUEEZE or not self.tracer.gives_cpp_sizes
        )
        if is_the_model_s and reason.startswith((BRANCH, SQUEEZE)) and is_kept:
            if reason != SQUEEZE:
                self.ask_for_rewriting()
            if not self.is_trying_out and self.may_fork(condition):
                raise Fork(condition)
        if not self._is_settled(condition, cannot_keep):
            self.hold(condition, condition.hint, reason)
        return bool(condition.hint)

    def decided(self, condition: Number) -> bool | None:
        """The outcome that earlier checks and branches prove, or that the declared ranges call for."""
        outcome = scopes.outcome_of(condition.value)
        if outcome is None and any(d.least or d.most for d in self.dimensions):
            facts = self._with_declared_ranges(sizes.facts())
            if sizes.follows(facts, condition.value, bool(condition.known_hint)):
                self.hold(condition, outcome := bool(condition.known_hint), BRANCH)
        return outcome

    def hold(self, condition: Number, outcome: bool, reason: str, message: str = "") -> None:
        with untraced():
            self.assume(condition.value if outcome else ~condition.value, reason, message=message)

    def ask_for_rewriting(self) -> None:
        if self.tracer.may_rewrite and not self.is_trying_out:
            try:
                request(asking_frame(), self.tracer.rewriting.codes)
            except NeedsRewriting as need:
                self._pending = need
                raise

    def reconsider(self, error: Exception) -> None:
        """C++ may have made an error of a request to trace again, or have refused a symbolic flag."""
        if self._pending:
            raise self._pending
        if self.tracer.may_rewrite and isinstance(error, TypeError) and "Bool" in str(error):
            request([*traceback.walk_tb(error.__traceback__)][-1][0], self.tracer.rewriting.codes)

    def note_symbolic(self) -> None:
        """Python is given a symbolic number, which `type(n) is int` and `flag is True` would misjudge."""
        if self.tracer.may_rewrite and id(code := asking_frame().f_code) not in self._seen:
            self._seen.add(id(code))
            if tests_identity(code):
                self.ask_for_rewriting()

    def expect(self, condition: Number) -> bool:
        """`torch._check`. The example's values are not computed just to see whether it holds for them."""
        if condition.known_hint is False and not self.tracer.is_off_example():
            return False
        self.assume(condition.value, _ASSERTION)
        return True

    def shortcut(self, condition: Number, general: bool) -> bool:
        """PyTorch asks whether it can take a special path, and names the answer that suits all sizes.

        A size of 1 that broadcasts makes the general path fail. Then the example's answers are on record.
        """
        if self.takes_shortcuts and condition.known_hint not in (general, None):
            return self.test(condition, reason="PyTorch's decomposition depends on it")
        return general

    def text(self, number: Number, specification: str = "") -> str:
        """A number in a string. Most are for messages, so a second trace finds out if the text matters."""
        self.has_spelled = True
        if self.spelling == "fixed":
            return format(self.answer(number, "the model turns it into text"), specification)
        is_known = self.spelling == "example" and number.known_hint is not None
        return format(number.known_hint, specification) if is_known else f"<{number} in this export>"

    def fix(self, x: Value, reason: str) -> None:
        """Hold every size of a tensor at the example's."""
        for size in x.shape:
            if isinstance(size, Value):
                self.answer(Number(size, size.hint, Depends.SIZES), reason)

    def assume(self, condition: Any, reason: str, wording: str = "", message: str = "") -> None:
        """Have the model check a condition, and rely on it from here on."""
        if known(condition) or (isinstance(condition, Value) and scopes.outcome_of(condition)):
            return
        if self.is_trying_out:
            raise lookahead.GiveUp
        scope, before = builder().scope, builder().origin
        builder().origin = self.tracer.locate()
        is_declared = sizes.follows(self._with_declared_ranges(scope.facts), condition)
        with untraced():
            require(
                condition,
                f"the model was exported for {wording or sizes.spell(condition)}"
                + f" ({message})" * bool(message),
                None if is_declared else reason,
            )
        scopes.suppose(condition, True)
        builder().origin = before
        self.refuse_fixed_dimensions(reason)

    def learn_from(self, check: Value, reason: str) -> None:
        """Rely on what a translation has required."""
        if (condition := condition_of(check)) is not None:
            builder().scope.facts = sizes.assuming(sizes.facts(), condition)
            self.refuse_fixed_dimensions(reason)

    def refuse_fixed_dimensions(self, reason: str) -> None:
        regions = self.tracer.regions
        facts, given = (
            (regions[-1].scope.facts, regions[-1].first_facts) if regions else (builder().root.facts, Facts())
        )
        if facts is self._examined or not facts.equals or self.tracer.is_decomposing:
            return
        self._examined = facts
        for dimension in [d for d in self.dimensions if not d.may_be_fixed]:
            formula: Any = dimension.size.formula
            if (fixed := facts.reduce(formula).constant) is not None and given.reduce(
                formula
            ).constant is None:
                self.dimensions = [d for d in self.dimensions if d is not dimension or regions]
                self.tracer.block(
                    f"the dynamic dimension {dimension.size.symbol} can only be {fixed}, because {reason}",
                    "Make it static, or use tensor ops there, which keep it a size.",
                )

    def _is_settled(self, number: Number, cannot_keep: str) -> bool:
        """Whether it is the same for all inputs. It is refused if their values decide it."""
        if number.depends == Depends.NOTHING:
            return True
        if self.is_trying_out:
            raise lookahead.GiveUp
        self.ask_for_rewriting()
        self.has_held_weights |= number.depends == Depends.WEIGHTS
        if self.tracer.is_decomposing and (number.depends == Depends.VALUES or number.known_hint is None):
            raise UnsupportedError("it depends on the values of a tensor")
        with untraced():
            varies = varies_in_a_loop(self.tracer.regions, number.value)
        if cannot_keep and (varies or number.depends == Depends.VALUES):
            self.tracer.refuse(
                f"a branch or a loop on the inputs' values cannot be kept, because {cannot_keep}",
                "Let every path leave tensors of one dtype and rank, and make other objects outside it.",
            )
        if varies:
            self.tracer.refuse(
                "Python asks for a number that differs from one round of a loop to the next",
                "Use it only in arithmetic, in tests, and to index tensors and lists.",
            )
        if number.depends == Depends.VALUES:
            self.tracer.refuse(
                "Python asks for a value that depends on the inputs' values",
                "Use it with tensor ops, or in the `if` or the loop of a function whose source file exists.",
            )
        return False

    def _with_declared_ranges(self, facts: Facts) -> Facts:
        for dimension in self.dimensions:
            formula: Any = dimension.size.formula
            facts = facts.with_not_negative(formula - dimension.least) if dimension.least else facts
            facts = facts if dimension.most is None else facts.with_not_negative(-formula + dimension.most)
        return facts

    def _general_outcome(self, condition: Number, frame: FrameType, tested: Any) -> bool | None:
        """An outcome whose arm is right for the other one too.

        `if n != 1: x = x.expand(n, -1)` has the general outcome True: at n = 1 its arm changes nothing.
        """
        pairs = self._try_out(frame, tested)
        if not pairs:
            return None if pairs is None else True
        for general in (True, False):
            cases = _cases(condition.value, not general) or []
            compared = [pair if general else pair[::-1] for pair in pairs]
            left = [case for case in cases if not all(_agree(*pair, *case) for pair in compared)]
            if len(left) < len(cases) and all(symbol.example not in (None, size) for symbol, size in left):
                for symbol, size in left:
                    self.assume(sizes.find_size(Formula.of(symbol)) != size, BRANCH)
                return general
        return None

    def _try_out(self, frame: FrameType, tested: Any) -> list[tuple[Any, Any]] | None:
        scope, blockers, steps = builder().scope, self.tracer.blockers, self.tracer.steps
        before, self.is_trying_out = (len(scope.checks), len(blockers), scope.facts), True
        try:
            with builder().attempt():
                count, pairs = len(steps), lookahead.differences(frame, tested)
                if pairs is None or before != (len(scope.checks), len(blockers), scope.facts):
                    raise lookahead.GiveUp
                return pairs
        except lookahead.GiveUp:
            del blockers[before[1] :]
            return None
        finally:
            self.tracer.forget_steps(count)
            self.is_trying_out = False


def _cases(condition: Value, outcome: bool) -> list[tuple[Symbol, int]] | None:
    """Each size at which a condition has this outcome, if there are only a few."""
    kind, formula = sizes.relation(condition, outcome) or ("!=", Formula({}))
    most = 0 if kind == "==" else sizes.facts().interval(formula)[1]
    return None if kind == "!=" or most > 2 else sizes.facts().solutions(formula, range(int(most) + 1))


def _agree(general: Any, special: Any, symbol: Symbol, size: int) -> bool:
    """Whether the results of two arms are the same when `symbol` has that size."""

    def are_equal(*pair: Any) -> bool:
        a, b = map(sizes.formula_of, pair)
        if a is None or b is None:
            return False
        return sizes.facts().substitute(sizes.facts().reduce(a - b), {symbol: Formula.of(size)}).constant == 0

    if isinstance(general, Traced) and isinstance(special, Traced) and general.cell.base is special.cell.base:
        a, b = general.cell.read(), special.cell.read()
        source = node.inputs[0] if (node := a.made_by("Expand")) and a is not b else a
        return source is b and a.rank == b.rank and all(map(are_equal, a.shape, b.shape))
    numbers = [x.node.value if isinstance(x, SYMBOLIC) else x for x in (general, special)]
    return all(isinstance(x, int) and not isinstance(x, bool) for x in (general, special)) and are_equal(
        *numbers
    )
