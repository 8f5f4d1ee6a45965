"""Recording what a trace assumes about sizes, without the assumptions that decide nothing.

PyTorch notes every comparison of sizes that it answers from the example. Most come from inside its own
ops and concern memory layout: is this size 1, so that its stride is irrelevant? Checking those at run
time would refuse a batch of 1, and reasoning about them is a good part of the cost of a trace.
"""

import ast
import contextlib
import functools
import inspect
import linecache
import operator
import re
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

import sympy
import torch

from torchlib._torch import intercepting_guards

ASSUMPTIONS = "torchlib.assumptions"
"""The key under which a captured graph module's `meta` holds them."""

_SYMBOLIC_MACHINERY = (
    "torch.fx.experimental.sym_node",
    "torch.fx.experimental.symbolic_shapes",
    "torch.fx.experimental.recording",
    "torchlib._torch",
    __name__,
)
_EXPANDING = re.compile(
    r"(?P<indent> *)if (?P<n>\w+) != (?P<x>\w+)\.shape\[0\]:\s+(?P=x) = (?P=x)\.expand\((?P=n)(, -1)*\)\s*"
)
NOT_EMPTY = sympy.Function("not_empty")
"""An assumption that sympy would simplify away if it were written as a comparison."""
_MINDS_EMPTY_TENSORS = ("torch", "torchlib", "transformers")
"""Their tests for an empty tensor, such as a cache before the first step, are only shortcuts."""
_LARGE = sympy.Integer(2**40)
_INSIDE_OPS = ("torch._", "torch.fx.", "torch.export.", "torch.utils.", "torchlib.")


@contextlib.contextmanager
def recording_assumptions(widened: list[Any] | None = None) -> Iterator[list[Any]]:
    """Collect, as sympy expressions, the conditions outside which a trace made inside is wrong.

    Given `widened`, an op that asks about a size of 1 hears that it is larger, which that list records.
    """
    assumed: list[Any] = []
    thread = threading.get_ident()

    def answer(expression: Any, outcome: bool) -> bool | None:
        if threading.get_ident() != thread:
            return None
        if frame := _asking_frame():
            if isinstance(expression, sympy.Ne) and _only_expands(frame):
                return True
            is_moot = _is_short_circuited(frame) or (not outcome and _is_cache_lookup(frame))
            return outcome if is_moot else None
        if _holds_for_ordinary_sizes(expression, outcome) or _is_overlap_test():
            return outcome
        usual = _answer_about_one(expression)
        if usual is None or usual == outcome:
            return usual
        if widened is None:
            return None
        widened.append(expression)
        return usual

    def note(condition: Any, is_requirement: bool) -> None:
        # Below an op's least size eager PyTorch fails too, so there is no right answer to protect.
        if threading.get_ident() == thread and not (
            is_requirement and _is_minimum(condition) and not _asking_frame()
        ):
            assumed.append(condition)

    with _noting_emptiness_tests(assumed), intercepting_guards(answer, note):
        yield assumed


@contextlib.contextmanager
def _noting_emptiness_tests(assumed: list[Any]) -> Iterator[None]:
    """To sympy every size is positive, so PyTorch answers `x.numel() == 0` without taking note."""
    thread = threading.get_ident()

    def noting(name: str) -> Callable[[Any, Any], Any]:
        compare, plain = getattr(torch.SymInt, name), getattr(operator, name)

        def method(size: Any, other: Any) -> Any:
            if (
                type(other) is int
                and plain(0, other) != plain(1, other) == plain(2, other)
                and threading.get_ident() == thread
            ):
                frame = sys._getframe(1)
                frame = frame.f_back or frame if _module_of(frame) == "torch" else frame  # `if size:`
                if (
                    _module_of(frame).partition(".")[0] not in _MINDS_EMPTY_TENSORS
                    and size.node.expr.is_positive
                ):
                    assumed.append(NOT_EMPTY(size.node.expr))
            return compare(size, other)

        return method

    methods: dict[str, Any] = {
        f"__{name}__": noting(f"__{name}__") for name in ("eq", "ne", "lt", "le", "gt", "ge")
    }
    with mock.patch.multiple(torch.SymInt, **methods):
        yield


def range_conditions(program: torch.export.ExportedProgram, above: int) -> list[Any]:
    """The program's bounds on sizes, without the lower ones of at most `above`."""
    ranges = [(size, bounds) for size, bounds in program.range_constraints.items() if size.is_integer]
    least = [size >= bounds.lower for size, bounds in ranges if bounds.lower > above]
    return least + [size <= bounds.upper for size, bounds in ranges if bounds.upper.is_Integer]


def _module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _asking_frame() -> FrameType | None:
    """The model's own code, if it is that which compares sizes rather than an op's implementation."""
    frame, asks_explicitly = inspect.currentframe(), False
    while frame and _module_of(frame) in _SYMBOLIC_MACHINERY:
        asks_explicitly, frame = (
            frame.f_code.co_name.startswith("guard_") and "shapes" in _module_of(frame),
            frame.f_back,
        )
    # Python reaches a symbol through methods such as `torch.SymBool.__bool__`. C++ leaves no such frame.
    while frame and _module_of(frame) == "torch":
        asks_explicitly, frame = True, frame.f_back
    if frame is None or not asks_explicitly:
        return None
    module = _module_of(frame)
    return frame if module.startswith("torch._dynamo") or not module.startswith(_INSIDE_OPS) else None


@functools.lru_cache(maxsize=4096)
def _holds_for_ordinary_sizes(expression: Any, outcome: bool) -> bool:
    """Whether an op has only ruled out a shortcut: for sizes of 0 or 1, or for sizes that happen to agree."""
    if any("Mod" in type(part).__name__ for part in sympy.preorder_traversal(expression)):
        return False
    if isinstance(expression, sympy.Eq | sympy.Ne):
        return outcome == isinstance(expression, sympy.Ne)
    if isinstance(expression, sympy.And | sympy.Or):  # PyTorch's test of contiguity
        return any(1 in relation.args for relation in expression.atoms(sympy.Eq, sympy.Ne))
    # A bound that holds from a size of 2 upwards.
    small = dict.fromkeys(expression.free_symbols, sympy.Integer(2))
    corners = [small, *({**small, symbol: _LARGE} for symbol in small), dict.fromkeys(small, _LARGE)]
    return all(bool(expression.xreplace(corner)) == outcome for corner in corners)


@functools.lru_cache(maxsize=4096)
def _answer_about_one(expression: Any) -> bool | None:
    """If this compares a size with 1, the outcome for a large size."""
    if not isinstance(expression, sympy.Rel) or 1 not in expression.args:
        return None
    large = dict.fromkeys(expression.free_symbols, _LARGE)
    grows = max(side.xreplace(large) for side in expression.args) > sympy.sqrt(_LARGE)
    return bool(expression.xreplace(large)) if grows else None


def _is_cache_lookup(frame: FrameType) -> bool:
    """Whether `cond` or the like is testing the guards of an earlier trace. If one fails, it traces again."""
    return frame.f_code.co_name == "guard" and _module_of(frame.f_back or frame).startswith("torch.")


def _is_overlap_test() -> bool:
    """Whether `copy_` is only making sure that its destination, such as a short slice, does not overlap."""
    frame = inspect.currentframe()
    while frame and _module_of(frame) in _SYMBOLIC_MACHINERY:
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "meta_copy_"


def _is_minimum(condition: Any) -> bool:
    if isinstance(condition, sympy.And):
        return all(map(_is_minimum, condition.args))
    if isinstance(condition, sympy.Ne):
        return 0 in condition.args
    return hasattr(condition, "lts") and condition.lts.is_number and len(condition.free_symbols) == 1


def _is_short_circuited(frame: FrameType) -> bool:
    """As in `length > 1 and mask is None` when there is a mask: either outcome gives the same."""
    position = inspect.getframeinfo(frame, context=0).positions
    if position is None or position.col_offset is None:
        return False
    span = (position.lineno, position.col_offset), (position.end_lineno, position.end_col_offset)
    for junction in _junctions(frame.f_code.co_filename).get(position.lineno or 0, ()):
        at = _operand_at(junction, span)
        if at is not None:
            settles = isinstance(junction.op, ast.Or)
            for operand in junction.values[at + 1 :]:
                if not _is_plain(operand):
                    return False
                if _evaluate(operand, frame) is settles:
                    return True
    return False


def _only_expands(frame: FrameType) -> bool:
    """As in `if n != x.shape[0]: x = x.expand(n, -1)`, whose body also suits equal sizes."""
    test, body = (linecache.getline(frame.f_code.co_filename, frame.f_lineno + at) for at in (0, 1))
    found = _EXPANDING.fullmatch(test + body)
    return found is not None and _ends_block(frame, found["indent"])


def _ends_block(frame: FrameType, indent: str) -> bool:
    """Whether the one-line body after this line is all that its `if` decides."""
    later = linecache.getlines(frame.f_code.co_filename)[frame.f_lineno + 1 :]
    following = next((line for line in later if line.strip() and not line.lstrip().startswith("#")), "")
    return not following.startswith((f"{indent} ", f"{indent}else", f"{indent}elif"))


def _span(node: Any) -> Any:
    return (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)


def _operand_at(junction: ast.BoolOp, span: Any) -> int | None:
    """Python attributes a test to its comparison or to the whole junction, which must then have only one."""
    comparisons = [at for at, operand in enumerate(junction.values) if not _is_plain(operand)]
    exact = [at for at in comparisons if _span(junction.values[at]) == span]
    if exact or _span(junction) != span or len(comparisons) != 1:
        return exact[0] if exact else None
    return comparisons[0] if isinstance(junction.values[comparisons[0]], ast.Compare) else None


@functools.lru_cache(maxsize=64)
def _junctions(filename: str) -> dict[int, list[ast.BoolOp]]:
    """The `and` and `or` expressions on each line of a file."""
    found: dict[int, list[ast.BoolOp]] = {}
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(filename)))):
            if isinstance(node, ast.BoolOp):
                for line in range(node.lineno, (node.end_lineno or node.lineno) + 1):
                    found.setdefault(line, []).append(node)
    return found


def _is_plain(node: ast.expr) -> bool:
    """A flag, a test for None or a query such as `is_compiling()`, which is safe to evaluate early."""
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not) and _is_plain(node.operand)
    if isinstance(node, ast.Compare):
        return all(isinstance(test, ast.Is | ast.IsNot) for test in node.ops) and all(
            map(_is_plain, [node.left, *node.comparators])
        )
    if isinstance(node, ast.Call):
        return not (node.args or node.keywords) and ast.unparse(node.func).endswith(
            ("compiling", "exporting")
        )
    return (
        _is_plain(node.value)
        if isinstance(node, ast.Attribute)
        else isinstance(node, ast.Name | ast.Constant)
    )


def _evaluate(node: ast.expr, frame: FrameType) -> Any:
    try:
        return eval(compile(ast.Expression(node), "<condition>", "eval"), frame.f_globals, frame.f_locals)
    except (NameError, AttributeError):  # the operand was relying on the short circuit
        return None
