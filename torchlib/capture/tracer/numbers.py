"""Sizes and values as the model's Python sees them.

Arithmetic on them stays in the graph. Whatever needs a plain number is a question for `questions.py`.
"""

from __future__ import annotations

import contextvars
import enum
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torchlib._torch import untraced
from torchlib.authoring.dispatcher import dispatch
from torchlib.authoring.types import Weak
from torchlib.errors import CaptureError
from torchlib.graph.sizes import UNSPELLED, facts, name_size, spell
from torchlib.graph.tensors import cast
from torchlib.graph.value import Value

if TYPE_CHECKING:
    from torchlib.capture.tracer.tracer import Tracer

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
ACTIVE: contextvars.ContextVar[Tracer | None] = contextvars.ContextVar("tracer", default=None)


def active() -> Tracer:
    if (tracer := ACTIVE.get()) is None:
        raise CaptureError("a traced tensor or size was used on another thread, or after its export")
    return tracer


class Depends(enum.IntEnum):
    """What can change a number or a tensor. Each includes those before it."""

    NOTHING = 0
    WEIGHTS = 1
    SIZES = 2
    VALUES = 3


class Number:
    """What `torch.SymInt` and its kin wrap: a value of the graph, and how to find it for given inputs.

    Its methods are those that PyTorch's C++ and its own SymInt call. Only they make constant ones.
    """

    __slots__ = ("_hint", "depends", "kind", "recipe", "value")

    def __init__(
        self, value: Any, hint: Any = None, depends: int = Depends.NOTHING, recipe: Any = None
    ) -> None:
        self.value, self.depends, self.recipe = value, depends, recipe
        """`recipe` is a function and its arguments. A number that an op gives has none."""
        self._hint = hint if isinstance(value, Value) else value
        self.kind = _KINDS[value.dtype] if isinstance(value, Value) else type(value)

    @property
    def hint(self) -> Any:
        """What it is in the example. For the value of a tensor, that takes running the model so far."""
        if self._hint is None:
            self._hint = _in_example(self.kind, active().real, self)
            if self.kind is int:
                self.value.hint = self._hint
        return self._hint

    @property
    def known_hint(self) -> Any:
        return self._hint

    def is_int(self) -> bool:
        return self.kind is int

    def is_float(self) -> bool:
        return self.kind is float

    def is_bool(self) -> bool:
        return self.kind is bool

    def is_symbolic(self) -> bool:
        return isinstance(self.value, Value)

    def is_constant(self) -> bool:
        return not self.is_symbolic()

    def maybe_as_int(self) -> Any:
        return None if self.is_symbolic() else self.value

    def is_nested_int(self) -> bool:
        return False

    has_hint = is_nested_int  # or C++ would settle questions of layout by the example

    def nested_int(self) -> None:
        return None

    def clone(self) -> Number:
        return self

    def wrap_int(self, constant: Any) -> Number:
        return Number(constant)

    wrap_float = wrap_bool = wrap_int

    def guard_int(self, *_: Any) -> Any:
        return active().questions.answer(self) if self.is_symbolic() else self.value

    int_ = guard_float = guard_bool = bool_ = guard_int

    def expect_true(self, *_: Any) -> bool:
        return active().questions.expect(self) if self.is_symbolic() else self.value

    def guard_or_false(self, *_: Any) -> bool:
        return active().questions.shortcut(self, False) if self.is_symbolic() else self.value

    def guard_or_true(self, *_: Any) -> bool:
        return active().questions.shortcut(self, True) if self.is_symbolic() else self.value

    def statically_known_true(self, *_: Any) -> bool:
        return not self.is_symbolic() and self.value

    guard_size_oblivious = guard_bool

    # PyTorch's Python puts the same questions to a node's `shape_env`, about its `expr`.
    shape_env = expr = property(clone)

    def evaluate_sym_node(self, _node: Any, fallback_value: bool, **_: Any) -> bool:
        return self.guard_or_true() if fallback_value else self.guard_or_false()

    def _maybe_evaluate_static(self, _expression: Any) -> Any:
        return self.maybe_as_int()

    def sym_sum(self, terms: Any) -> Number:
        return node_of(sum(map(wrap, terms)))

    def __str__(self) -> str:
        return spell(self.value)

    _graph_repr = str = __str__


def node_of(x: Any) -> Number:
    return x.node if isinstance(x, SYMBOLIC) else x if isinstance(x, Number) else Number(x)


def wrap(number: Number) -> Any:
    """As the model sees it: a plain number where it can only be one."""
    value = number.value
    if not isinstance(value, Value):
        return value
    if value.const is not None:
        return value.const.item()
    if number.kind is int:
        if value.formula is None:
            text = spell(value)
            name_size(value, None if UNSPELLED in text else f"int({text})").hint = number.known_hint
        elif facts().equals and (fixed := facts().reduce(value.formula).constant) is not None:
            return fixed
    return _WRAPPERS[number.kind](number)


def compute(op_name: str, function: Callable[..., Any], *operands: Any) -> Any:
    """Python's `function` of some numbers, in the graph."""
    nodes = [*map(node_of, operands)]
    hints = [node.known_hint for node in nodes]
    if not any(node.is_symbolic() for node in nodes):
        return function(*hints)
    values = [node.value for node in nodes]
    with untraced():
        if op_name not in _ON_FLAGS or any(node.kind is not bool for node in nodes[op_name == _CHOICE :]):
            for at in range(op_name == _CHOICE, len(values)):  # True + 1 is 2
                values[at] = cast(values[at], torch.int64) if nodes[at].kind is bool else values[at]
        value = dispatch(op_name, [Weak(x) if isinstance(x, Value) else x for x in values], {})
    return _result(value, function, nodes)


def of_floats(op_name: str, function: Callable[..., Any], *operands: Any) -> Any:
    """A function such as `math.log`, by the ATen op that computes it."""
    nodes = [*map(node_of, operands)]
    with untraced():
        value = dispatch(op_name, [cast(node.value, torch.float64) for node in nodes], {})
    return _result(value, function, nodes)


def as_float(x: Any) -> Any:
    return x.__sym_float__() if isinstance(x, SYMBOLIC) else float(x)


def _result(value: Any, function: Callable[..., Any], nodes: list[Number]) -> Any:
    number = Number(value, None, max(node.depends for node in nodes), (function, nodes))
    if number.is_bool():
        active().questions.note_symbolic()
    if number.is_symbolic() and None not in (hints := [node.known_hint for node in nodes]):
        number._hint = _in_example(number.kind, function, *hints)
    return wrap(number)


def _in_example(kind: type, function: Callable[..., Any], *args: Any) -> Any:
    """Any number will do in an arm that the example does not take, and that may be there to avoid `1 / 0`."""
    try:
        return function(*args)
    except Exception:
        if not active().is_off_example():
            raise
        return kind(1)


_CHOICE = "torch::sym_ite"
_ON_FLAGS = {"operator::and_", "operator::or_", "operator::xor", "torch::sym_not", _CHOICE}
_KINDS = {torch.int64: int, torch.float64: float, torch.bool: bool}


def _plain(x: Any) -> Any:
    return x.node.guard_int() if isinstance(x, SYMBOLIC) else x


class _Symbolic:
    """The ways in which Python gets a plain number out of one."""

    node: Number

    def __bool__(self) -> bool:
        return active().questions.test(self.node if self.node.is_bool() else node_of(self != 0), self)

    def __int__(self) -> int:
        return _plain(math.trunc(self))  # type: ignore[arg-type]

    def __float__(self) -> float:
        return float(_plain(self))

    def __hash__(self) -> int:
        return hash(_plain(self))

    def __repr__(self) -> str:
        return format(self)

    def __format__(self, specification: str) -> str:
        tracer = ACTIVE.get()
        return str(self.node) if tracer is None else tracer.questions.text(self.node, specification)

    def __reduce__(self) -> Any:
        return self.node.kind, (_plain(self),)

    def __deepcopy__(self, _memo: Any = None) -> Any:
        return self

    __copy__ = __pos__ = __deepcopy__

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(_plain(self), dtype)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __round__(self, digits: int | None = None) -> Any:
        return compute("builtins::round", round, self, *([] if digits is None else [digits]))


class Int(_Symbolic, torch.SymInt):
    __class__ = property(lambda _: int)  # type: ignore[assignment]
    """`isinstance(x.shape[0], int)` holds, as it does in eager mode."""
    __index__ = _plain

    def bit_length(self) -> Any:
        exponent = math.ceil(of_floats("aten::log2", math.log2, abs(self) + 1))
        return exponent + (abs(self) >= 2**exponent)  # the logarithm of a large number is rounded


class Float(_Symbolic, torch.SymFloat):
    __class__ = property(lambda _: float)  # type: ignore[assignment]

    def is_integer(self) -> Any:
        return self == math.floor(self)


class Bool(_Symbolic, torch.SymBool):
    """It does not pass for a bool, or `torch.cond` would take one branch."""

    __index__ = _Symbolic.__int__


_WRAPPERS = {int: Int, float: Float, bool: Bool}


def _define(op_name: str, function: Callable[..., Any], dunder: str, *node_methods: str) -> None:
    """Give an operation to the model's numbers, as `__dunder__`, and to their nodes."""

    def method(*operands: Any) -> Any:
        plain = [x.item() if isinstance(x, np.generic) else x for x in operands]
        if all(isinstance(x, (int, float, *SYMBOLIC)) for x in plain):
            return compute(op_name, function, *plain)
        # A tensor takes over. A list times a size, or a complex number plus one, needs the plain number.
        return NotImplemented if any(map(torch.is_tensor, plain)) else _with_plain(function, plain)

    setattr(_Symbolic, f"__{dunder}__", method)
    if hasattr(int, f"__r{dunder}__"):
        setattr(_Symbolic, f"__r{dunder}__", lambda self, other: method(other, self))
    for name in node_methods:
        setattr(Number, name, lambda *nodes: node_of(compute(op_name, function, *nodes)))


def _with_plain(function: Callable[..., Any], operands: list[Any]) -> Any:
    is_sized = any(isinstance(x, complex | list | tuple | str | np.ndarray) for x in operands)
    return function(*map(_plain, operands)) if is_sized and function not in _EQUALITIES else NotImplemented


_EQUALITIES = (operator.eq, operator.ne)

for _name in (
    "add",
    "sub",
    "mul",
    "mod",
    "neg",
    "abs",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
    "lshift",
    "rshift",
):
    _define(f"operator::{_name}", getattr(operator, _name), _name, _name)
for _name in ("floor", "ceil", "trunc"):
    _define(f"math::{_name}", getattr(math, _name), _name, _name)
_define("operator::truediv", operator.truediv, "truediv", "truediv", "int_truediv", "float_truediv")
_define("operator::floordiv", operator.floordiv, "floordiv", "floordiv", "int_floordiv")
_define("operator::pow", operator.pow, "pow", "pow", "float_pow", "pow_by_natural")
_define("operator::and_", operator.and_, "and", "sym_and", "and_", "bitwise_and")
_define("operator::or_", operator.or_, "or", "sym_or", "or_", "bitwise_or")
_define("operator::xor", operator.xor, "xor", "bitwise_xor")
_define("torch::sym_max", torch.sym_max, "sym_max", "sym_max")
_define("torch::sym_min", torch.sym_min, "sym_min", "sym_min")
_define("torch::sym_float", float, "sym_float", "sym_float")
_define("torch::sym_not", operator.not_, "sym_not", "sym_not")
_define("torch::_sym_sqrt", math.sqrt, "sym_sqrt", "sym_sqrt")
_define(_CHOICE, lambda condition, a, b: a if condition else b, "sym_ite", "sym_ite")
