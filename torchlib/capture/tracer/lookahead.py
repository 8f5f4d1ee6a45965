"""Whether the outcome of a test matters, found by running both of its arms until they meet.

    is_causal = length > 1 and mask is None     # with a mask, False either way

The arms are the function's own instructions, run on a copy of its variables. Only instructions without side
effects are known here. At any other the comparison is given up, and the test becomes a run-time check.
"""

import dis
import functools
import operator
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

_IGNORED = {"NOP", "RESUME", "PRECALL", "EXTENDED_ARG", "NOT_TAKEN", "PUSH_NULL", "COPY_FREE_VARS"}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne, ">": operator.gt},
    **{">=": operator.ge, "+": operator.add, "-": operator.sub, "*": operator.mul},
}
_PLAIN = (bool, int, float, str, tuple, list, dict, type(None))
_RETURNED = sys.maxsize


class GiveUp(Exception):
    """An arm does something that can't be tried out."""


@functools.lru_cache(maxsize=1024)
def _instructions(code: CodeType) -> tuple[list[dis.Instruction], dict[int, int]]:
    """With the position of each in the list, by its offset."""
    listed = list(dis.get_instructions(code))
    return listed, {instruction.offset: at for at, instruction in enumerate(listed)}


def _is_test(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("TO_BOOL", "UNARY_NOT") or any(
        word in instruction.opname for word in ("IF_TRUE", "IF_FALSE")
    )


class _Arm:
    def __init__(
        self, code: CodeType, variables: Mapping[str, Any], names: Mapping[str, Any], at: int = 0
    ) -> None:
        self.code, self.variables, self.names, self.at = code, variables, names, at
        self.listed, self.positions = _instructions(code)
        self.stack: list[Any] = []
        self.assigned: dict[str, Any] = {}

    def load(self, name: str) -> Any:
        return self.assigned[name] if name in self.assigned else self.variables[name]

    def step(self) -> None:
        instruction, stack = self.listed[self.at], self.stack
        name, argument = instruction.opname, instruction.argval
        self.at += 1
        if name in _IGNORED:
            return
        if "JUMP" in name:
            self._jump(name, self.positions[argument])
        elif "_FAST" in name and "CLEAR" not in name and "DELETE" not in name:  # one access, or two in one
            accesses = [word for word in name.split("_") if word in ("LOAD", "STORE")]
            for access, variable in zip(accesses, argument if len(accesses) > 1 else [argument]):
                if access == "LOAD":
                    stack.append(self.load(variable))
                else:
                    self.assigned[variable] = stack.pop()
        elif name in ("RETURN_VALUE", "RETURN_CONST"):
            self.stack, self.assigned = [stack.pop() if name == "RETURN_VALUE" else argument], {}
            self.at = _RETURNED
        elif name == "POP_TOP":
            stack.pop()
        else:
            stack.append(self._evaluate(name, argument, instruction.argrepr))

    def _jump(self, name: str, target: int) -> None:
        if target < self.at or "EXC" in name:
            raise GiveUp
        if "IF" not in name:
            self.at = target
            return
        tested = self.stack.pop()
        holds = tested is None if "NONE" in name else _truth(tested)
        if holds != ("FALSE" in name or "NOT_NONE" in name):
            self.at = target
            self.stack += [tested] * name.endswith("OR_POP")

    def _evaluate(self, name: str, argument: Any, text: str) -> Any:
        pop = self.stack.pop
        match name:
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                return argument
            case "LOAD_DEREF":
                return self.load(argument)
            case "LOAD_GLOBAL":
                return self.names[argument]
            case "LOAD_ATTR" | "LOAD_METHOD":
                return getattr(pop(), argument)
            case "IMPORT_NAME" if (pop(), pop()) == (None, 0):
                return sys.modules[argument.partition(".")[0]]
            case "COPY":
                return self.stack[-argument]
            case "TO_BOOL" | "UNARY_NOT":
                return _truth(pop()) != (name == "UNARY_NOT")
            case "IS_OP":
                return (pop() is pop()) != bool(argument)
            case "BINARY_SUBSCR" | "BINARY_OP" if text in ("", "[]") and isinstance(
                self.stack[-2], tuple | list
            ):
                index = pop()
                return pop()[index]
            case "COMPARE_OP" | "BINARY_OP" if all(isinstance(x, int | float) for x in self.stack[-2:]):
                right = pop()
                return _ON_NUMBERS[argument if name == "COMPARE_OP" else text](pop(), right)
            case "CALL":
                arguments = [pop() for _ in range(argument)][::-1]
                return _call(pop(), arguments)
        raise GiveUp


def _truth(x: Any) -> bool:
    if type(x) not in _PLAIN:
        raise GiveUp
    return bool(x)


def _call(function: Any, arguments: list[Any]) -> Any:
    """A tensor's method that writes nothing, or a query without arguments, such as `is_compiling()`."""
    if isinstance(getattr(function, "__self__", None), torch.Tensor):
        if function.__name__.endswith("_") or not hasattr(torch.ops.aten, function.__name__):
            raise GiveUp
        return function(*arguments)
    if not isinstance(function, FunctionType) or arguments:
        raise GiveUp
    if function.__name__.startswith("is_") and function.__module__.partition(".")[0] == "torch":
        return function()  # PyTorch's own may ask C++
    callee = _Arm(function.__code__, {}, function.__globals__)
    while callee.at != _RETURNED:
        callee.step()
    return callee.stack[0]


def _ends_in_a_number(listed: list[dis.Instruction], variables: Mapping[str, Any]) -> bool:
    """Whether the last value that they push is a literal, a variable or a size such as `x.shape[0]`."""
    *earlier, last = listed
    if "LOAD_FAST" in last.opname:
        return isinstance(variables[last.argval if isinstance(last.argval, str) else last.argval[-1]], int)
    if last.opname == "BINARY_SUBSCR" or last.argrepr == "[]":
        return earlier[-2].argval == "shape" and _ends_in_a_number(earlier, variables)
    return last.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and isinstance(last.argval, int | float)


def _arm(frame: FrameType, tested: Any, outcome: bool) -> _Arm:
    """What follows the test that `frame` is making."""
    listed, positions = _instructions(frame.f_code)
    at = positions[frame.f_lasti]
    # From Python 3.13 a comparison takes its own truth. One of tuples takes that of each pair of items.
    at += listed[at].argrepr.startswith("bool(") and _ends_in_a_number(listed[:at], frame.f_locals)
    if not _is_test(listed[at]):  # then it is a function such as `max` that asks
        raise GiveUp
    arm = _Arm(frame.f_code, frame.f_locals, frame.f_globals, at)
    kept = outcome if isinstance(tested, bool | torch.SymBool) else tested  # `a and b` can be `a` itself
    arm.stack = [kept] * (listed[at - 1][:1] == ("COPY",) and listed[at - 1].arg == 1) + [outcome]
    arm.step()
    if arm.stack and listed[at].opname.endswith("OR_POP"):
        arm.stack = [kept]
    return arm


def differences(frame: FrameType, tested: Any) -> list[tuple[Any, Any]] | None:
    """What the arms for True and for False leave different, in pairs. None if that can't be told."""
    try:
        arms = yes, no = _arm(frame, tested, True), _arm(frame, tested, False)
        while yes.at != no.at or _is_undecided(yes, no):
            min(arms, key=lambda arm: arm.at).step()
        pairs = [(yes.load(name), no.load(name)) for name in yes.assigned | no.assigned]
        return [(a, b) for a, b in [*pairs, *zip(yes.stack, no.stack, strict=True)] if not _is_same(a, b)]
    except Exception:  # an arm that the example did not take may fail in any way
        return None


def _is_undecided(yes: _Arm, no: _Arm) -> bool:
    """Whether both have yet to jump on the outcome, as after the `not` of `not a and b`."""
    return (
        yes.at != _RETURNED
        and _is_test(yes.listed[yes.at])
        and bool(yes.stack)
        and yes.stack[-1] is not no.stack[-1]
    )


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, float, str) and repr(a) == repr(b))


def only_raises(frame: FrameType, outcome: bool) -> str | None:
    """The message's words, if that outcome leads straight to a `raise` that the function does not catch."""
    try:
        arm = _arm(frame, True, outcome)
        while arm.stack and _is_test(arm.listed[arm.at]):
            arm.step()
    except (GiveUp, KeyError):
        return None
    ends = ("JUMP", "RETURN", "YIELD", "FOR_ITER", "RAISE_VARARGS")
    last = next(i for i in arm.listed[arm.at :] if any(word in i.opname for word in ends))
    handlers = dis.Bytecode(frame.f_code).exception_entries  # type: ignore[attr-defined]
    is_caught = any(h.start <= last.offset < h.end and not h.lasti for h in handlers)
    loaded = (i.argval for i in arm.listed[arm.at : arm.positions[last.offset]] if i.opname == "LOAD_CONST")
    words = "...".join(text for text in loaded if isinstance(text, str))
    return words if last.opname == "RAISE_VARARGS" and not is_caught else None
