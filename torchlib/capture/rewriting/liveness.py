"""Which variables a function may still read, at each of its statements."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

Names = frozenset[str]
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class Later(NamedTuple):
    """The variables that may be read after a block, by the way in which it is left."""

    end: Names = frozenset()
    on_break: Names = frozenset()
    on_continue: Names = frozenset()
    on_error: Names = frozenset()


def own_nodes(node: ast.AST) -> Iterator[Any]:
    """Those below it, without what is inside the functions and classes that it defines."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, SCOPES):
            yield from own_nodes(child)


def reads(*nodes: ast.AST) -> Names:
    found = [inner for node in nodes for inner in ast.walk(node)]
    names = [n for n in found if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Store)]
    names += [n.target for n in found if isinstance(n, ast.AugAssign) and isinstance(n.target, ast.Name)]
    return frozenset(name.id for name in names)


def captured(function: ast.AST) -> Names:
    """The names that inner functions use, at a time that can't be told."""
    inner = [node for node in own_nodes(function) if isinstance(node, (*SCOPES, ast.GeneratorExp))]
    return frozenset(n.id for node in inner for n in ast.walk(node) if isinstance(n, ast.Name))


def _assigned(target: ast.AST) -> Names:
    if isinstance(target, ast.Tuple | ast.List):
        return frozenset().union(*map(_assigned, target.elts))
    return frozenset([target.id] if isinstance(target, ast.Name) else [])


def before(block: Sequence[ast.stmt], later: Later) -> Names:
    """The variables that may be read from the start of a block, before they are next assigned."""
    live = later.end
    for statement in reversed(block):
        live = _before(statement, later._replace(end=live)) | later.on_error
    return live


def in_body(node: Any, later: Later) -> Later:
    """What follows the body of a loop, or a block of a `with`, a `try` or a `match`."""
    if not isinstance(node, ast.For | ast.While):
        handlers = [
            *getattr(node, "handlers", ()),
            *getattr(node, "orelse", ()),
            *getattr(node, "finalbody", ()),
        ]
        return later._replace(on_error=later.on_error | later.end | reads(*handlers))
    is_for = isinstance(node, ast.For)
    head = before(node.orelse, later) | reads(node.target if isinstance(node, ast.For) else node.test)
    again = before(node.body, Later(head, later.end, head, later.on_error))
    head |= again - _assigned(node.target) if is_for else again  # type: ignore[union-attr]
    return Later(head, later.end, head, later.on_error)


def _before(node: ast.stmt, later: Later) -> Names:
    match node:
        case ast.Return() | ast.Raise():
            return reads(node)
        case ast.Break():
            return later.on_break
        case ast.Continue():
            return later.on_continue
        case ast.Assign():
            return later.end.difference(*map(_assigned, node.targets)) | reads(node)
        case ast.If():
            return reads(node.test) | before(node.body, later) | before(node.orelse, later)
        case ast.For():
            return reads(node.iter) | in_body(node, later).end
        case ast.While():
            return in_body(node, later).end
        case ast.With():
            return reads(*node.items) | before(node.body, in_body(node, later))
    jumps = any(isinstance(inner, ast.Break | ast.Continue) for inner in own_nodes(node))
    return reads(node) | later.end | (later.on_break | later.on_continue if jumps else frozenset())
