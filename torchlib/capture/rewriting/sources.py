"""From a function's code to its rewritten code, by way of its source."""

import __future__

import ast
import copy
import dis
import functools
import linecache
import warnings
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

from torchlib.capture.rewriting.liveness import own_nodes
from torchlib.capture.rewriting.sites import nested
from torchlib.capture.rewriting.statements import Rewriter

_TELLING = ("LOAD_", "STORE_", "_CONST", "_OP", "UNARY_", "_IF_")
"""Parts of the names of the instructions that are compared."""


def from_source(code: CodeType, runtime: Any) -> CodeType | None:
    """None if there is no source, or if the file has changed since the function was made."""
    tree = _parsed("".join(linecache.getlines(code.co_filename)))
    for path in _paths(tree, code) if tree else ():
        asserts = [node for node in ast.walk(path[-1]) if isinstance(node, ast.Assert)]
        ignored = {line for node in asserts for line in range(node.lineno, (node.end_lineno or 0) + 1)}
        if _instructions(_compiled(path, code), ignored) == _instructions(
            code, ignored
        ):  # pytest edits asserts
            rewriter, function = Rewriter(code.co_filename, runtime), copy.deepcopy(path[-1])
            new = _compiled([*path[:-1], rewriter.visit(function)], code)
            if new.co_freevars == code.co_freevars:
                return _finished(new, rewriter.constants, code.co_name).replace(co_qualname=code.co_qualname)
    return None


@functools.lru_cache(maxsize=8)
def _parsed(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except SyntaxError:
        return None


def _first_line(node: Any) -> int:
    return min(inner.lineno for inner in (node, *getattr(node, "decorator_list", ())))


def _paths(node: ast.AST, code: CodeType) -> Iterator[list[Any]]:
    """From `node` down to each definition that may be the code's. A line can hold several lambdas."""
    is_named = (
        isinstance(node, ast.FunctionDef | ast.Lambda) and getattr(node, "name", "<lambda>") == code.co_name
    )
    if is_named and _first_line(node) == code.co_firstlineno:
        yield [node]
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt) or _first_line(child) <= code.co_firstlineno <= child.end_lineno:  # type: ignore[operator]
            yield from ([node, *path] for path in _paths(child, code))


def _compiled(path: Sequence[Any], like: CodeType) -> CodeType:
    """The last of `path` alone, in what gives its names their meaning: its class and its free variables."""
    function = copy.copy(path[-1])
    if isinstance(function, ast.FunctionDef):
        function.decorator_list, function.returns = [], None
        function.lineno = like.co_firstlineno
    classes = [node.name for node in path if isinstance(node, ast.ClassDef)]
    shell: Any = ast.parse(f"class {[*classes, '_'][-2:][0]}:\n def _({', '.join(like.co_freevars)}): pass")
    holder = shell.body[0].body[0]
    holder.body = [function if isinstance(function, ast.stmt) else ast.Expr(function)]
    if like.co_name.isidentifier() and like.co_name not in like.co_freevars:  # as it is when it recurses
        holder.body.insert(0, ast.Global([like.co_name]))
    # A call of a module's function compiles in another way than that of a method.
    imports = (node for node in own_nodes(path[0]) if isinstance(node, ast.Import | ast.ImportFrom))
    shell.body += [node for node in imports if getattr(node, "module", "") != "__future__"]
    flags = like.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        module = compile(ast.fix_missing_locations(shell), like.co_filename, "exec", flags, dont_inherit=True)
    return [inner for inner in nested(module)[2].co_consts if isinstance(inner, CodeType)][-1]


def _instructions(code: CodeType, ignored: set[int]) -> set[tuple[Any, ...]]:
    """What it does and where in the source, without what depends on the rest of the file or of a notebook."""
    return {
        (where.lineno, where.col_offset, _subject(instruction))
        for inner in nested(code)
        for instruction in dis.get_instructions(inner)
        if (where := instruction.positions) and where.lineno and where.lineno not in ignored
        if any(word in instruction.opname for word in _TELLING)
    }


def _subject(instruction: dis.Instruction) -> Any:
    given = instruction.argval
    if "JUMP" in instruction.opname:
        return instruction.opname
    return None if isinstance(given, CodeType) else given if isinstance(given, frozenset) else repr(given)


def _finished(code: CodeType, constants: Mapping[str, Any], name: str) -> CodeType:
    """With the objects in their places. A block takes its function's name, which is what tracebacks show."""
    name = name if code.co_name.endswith(" of torchlib") else code.co_name

    def constant(x: Any) -> Any:
        if isinstance(x, CodeType):
            return _finished(x, constants, name)
        return constants.get(x, x) if isinstance(x, str) else x

    return code.replace(co_consts=tuple(map(constant, code.co_consts)), co_name=name)
