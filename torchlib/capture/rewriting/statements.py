"""Rewriting a function's statements. Each block becomes an inner function that tells how it was left.

if c:                   def then():
    return a                return flow.returning(a)
x = b            ->     def rest():
                            nonlocal x
                            x = b
                        return flow.branch(c, then, flow.nothing, rest, site)
"""

import ast
import copy
from collections.abc import Sequence
from typing import Any

from torchlib.capture.rewriting import liveness
from torchlib.capture.rewriting.expressions import ITEM, Expressions, at, load, parameters
from torchlib.capture.rewriting.liveness import Later, own_nodes
from torchlib.capture.rewriting.sites import Site

_CONTROL = (ast.If, ast.For, ast.While)
_JUMPS = (ast.Return, ast.Break, ast.Continue)
_LOOK_AT_THE_FRAME = {"locals", "vars", "dir", "eval", "exec"}
_BINDERS = (
    ast.FunctionDef,
    ast.AsyncFunctionDef,
    ast.ClassDef,
    ast.ExceptHandler,
    ast.MatchAs,
    ast.MatchStar,
)


def _has(node: ast.AST, kinds: Any) -> bool:
    return isinstance(node, kinds) or (
        not isinstance(node, liveness.SCOPES) and any(isinstance(inner, kinds) for inner in own_nodes(node))
    )


def _bound_names(function: Any) -> set[str]:
    nodes = [*own_nodes(function)]
    targets = {id(n) for node in nodes if isinstance(node, ast.comprehension) for n in ast.walk(node.target)}
    names = {
        n.id
        for n in nodes
        if isinstance(n, ast.Name) and type(n.ctx) is not ast.Load and id(n) not in targets
    }
    names |= {n.arg for n in nodes if isinstance(n, ast.arg)}
    names |= {n.name for n in nodes if isinstance(n, _BINDERS) and n.name}
    names |= {n.rest for n in nodes if isinstance(n, ast.MatchMapping) and n.rest}
    return names | {n.asname or n.name.partition(".")[0] for n in nodes if isinstance(n, ast.alias)}


def _can_be_split(function: ast.FunctionDef) -> bool:
    """Whether its blocks mean the same as functions of their own."""
    for node in own_nodes(function):
        match node:
            case ast.Yield() | ast.YieldFrom() | ast.TryStar():
                return False
            case ast.Call(ast.Name(name), args) if name in _LOOK_AT_THE_FRAME and not (
                name == "vars" and args
            ):
                return False
            case ast.Try() if any(_has(inner, _JUMPS) for inner in node.finalbody):
                return False
    return True


def _as_statement(node: ast.stmt) -> ast.stmt:
    """`y = a if c else b` as an `if`, whose arms can take in what follows when `a` and `b` do not merge."""
    if not isinstance(node, ast.Assign | ast.Return) or not isinstance(choice := node.value, ast.IfExp):
        return node
    arms = copy.deepcopy(node), copy.deepcopy(node)
    arms[0].value, arms[1].value = choice.body, choice.orelse
    return ast.copy_location(ast.If(choice.test, [_as_statement(arms[0])], [_as_statement(arms[1])]), node)


class Rewriter(Expressions):
    """Rewrites a `def` or a lambda, with all that it defines."""

    def __init__(self, file: str, runtime: Any) -> None:
        super().__init__(self._flow, lambda node: self._site(node))
        self.file, self.runtime = file, runtime
        self.constants: dict[str, Any] = {}
        """Objects that belong in the compiled code, by the strings that hold their places."""
        self._variables, self._is_in_try = frozenset[str](), False
        self._declarations: list[ast.stmt] = []

    def _constant(self, x: Any) -> ast.Constant:
        self.constants[key := f"\0 {id(x)}"] = x
        return ast.Constant(key)

    def _attribute(self, name: str) -> ast.expr:
        return ast.Attribute(self._constant(self.runtime), name, ast.Load())

    def _flow(self, place: ast.AST, name: str, *args: ast.expr) -> ast.expr:
        return at(place, ast.Call(self._attribute(name), [*args], []))

    def _site(self, node: Any, **fields: Any) -> ast.expr:
        place = self.file, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
        return self._constant(Site(place, is_in_try=self._is_in_try, **fields))

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        _name_super(node)
        return self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        node.test = self.condition(node.test)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        _name_super(node)
        if not (
            _can_be_split(node)
            and any(isinstance(inner, (*_CONTROL, ast.IfExp)) for inner in own_nodes(node))
        ):
            return self.generic_visit(node)
        outer = self._variables, self._is_in_try, self._declarations
        declared = [inner for inner in own_nodes(node) if isinstance(inner, ast.Global | ast.Nonlocal)]
        own = _bound_names(node).difference(*(inner.names for inner in declared))
        self._variables, self._is_in_try = frozenset(own - liveness.captured(node)), False
        self._declarations = [*declared, *[ast.Nonlocal(sorted(own))] * bool(own)]
        last = at(node.body[-1], ast.Return(None))
        body = self._function("body", node, self._block([*node.body, last], Later()))
        # An annotation makes a variable without giving it a value.
        variables = [
            ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(0), None, 1) for name in sorted(own)
        ]
        result = ast.Attribute(ast.Call(load(body.name), [], []), "value", ast.Load())
        node.body = [*declared, *variables, body, at(node, ast.Return(result))]
        self._variables, self._is_in_try, self._declarations = outer
        return node

    def _function(self, name: str, place: ast.AST, body: Sequence[ast.stmt], *args: str) -> ast.FunctionDef:
        function: Any = ast.parse("def f(): pass").body[0]
        function.name, function.args = f"{name} of torchlib", parameters(*args)
        function.body = [*self._declarations, *body] or function.body
        return at(place, function)

    def _block(self, block: Sequence[ast.stmt], later: Later) -> list[ast.stmt]:
        """Statements that return None if the block runs to its end, or else an `Exit`."""
        done: list[ast.stmt] = []
        for index, node in enumerate(map(_as_statement, block)):
            match node:
                case ast.Return(value):
                    returned = self.visit(value) if value else ast.Constant(None)
                    return [*done, at(node, ast.Return(self._flow(node, "returning", returned)))]
                case ast.Break() | ast.Continue():
                    return [*done, at(node, ast.Return(self._attribute(type(node).__name__.upper())))]
                case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                    pass
                case ast.AnnAssign(target, value=ast.expr() as value):
                    done.append(self.visit(ast.copy_location(ast.Assign([target], value), node)))
                case ast.AugAssign(ast.Name(name), ast.Add(), more) | ast.Expr(
                    ast.Call(ast.Attribute(ast.Name(name), "extend"), [more], [])
                ) if name in self._variables and not isinstance(more, ast.Starred):
                    is_call = ast.Constant(isinstance(node, ast.Expr))
                    call = self._flow(
                        node, "extended", load(name), self.visit(more), self._site(node), is_call
                    )
                    done.append(at(node, ast.Assign([ast.Name(name, ast.Store())], call)))
                case ast.If() | ast.For() | ast.While() | ast.With() | ast.Try() | ast.Match():
                    return done + self._compound(node, block[index + 1 :], later)
                case _:
                    done.append(self.visit(node))
        return done or [ast.Pass()]

    def _compound(self, node: Any, rest: Sequence[ast.stmt], after_block: Later) -> list[ast.stmt]:
        later = after_block._replace(end=liveness.before(rest, after_block))
        inside = later if isinstance(node, ast.If) else liveness.in_body(node, later)
        jumps = lambda *nodes: any(_has(inner, ast.Break | ast.Continue) for inner in nodes)
        on_jump = later.on_break | later.on_continue
        dead = self._variables - later.end - inside.end - later.on_error
        dead_after_block = self._variables - after_block.end - later.on_error
        site = self._site(
            node,
            variables=self._variables - later.on_error,
            dead=dead - on_jump if jumps(node) else dead,
            dead_after_block=dead_after_block - on_jump if jumps(node, *rest) else dead_after_block,
            exits=isinstance(node, ast.If) and any(isinstance(x, _JUMPS) for x in (*node.body, *node.orelse)),
        )
        functions: list[ast.stmt] = []

        def define(name: str, body: Sequence[ast.stmt], *args: str) -> ast.expr:
            functions.append(function := self._function(name, node, body, *args))
            return load(function.name)

        def arm(name: str, block: Sequence[ast.stmt], following: Later) -> ast.expr:
            return define(name, self._block(block, following)) if block else self._attribute("nothing")

        if isinstance(node, ast.If):
            name, parts = "branch", [self.condition(node.test), arm("then", node.body, later)]
        elif isinstance(node, ast.For):
            target = at(node, ast.Assign([self.visit(node.target)], load(ITEM)))
            step = define("step", [target, *self._block(node.body, inside)], ITEM)
            name, parts = "for_loop", [self.iterable(node.iter), step]
        elif isinstance(node, ast.While):
            test = define("test", [at(node, ast.Return(self.condition(node.test)))])
            name, parts = "while_loop", [test, arm("step", node.body, inside)]
        else:
            name, parts = "sequence", [ast.Call(define("whole", [self._enclosing(node, inside)]), [], [])]
        parts += [arm("otherwise", node.orelse, later)] if isinstance(node, _CONTROL) else []
        call = self._flow(node, name, *parts, arm("rest", rest, after_block), site)
        return [*functions, at(node, ast.Return(call))]

    def _enclosing(self, node: Any, later: Later) -> ast.stmt:
        """A `with`, a `try` or a `match` stays, and returns how its block was left."""
        if isinstance(node, ast.Match):
            node.subject = self.visit(node.subject)
            for case in node.cases:
                case.body = self._block(case.body, later)
            return node
        was_in_try, self._is_in_try = self._is_in_try, self._is_in_try or bool(getattr(node, "handlers", ()))
        node.body, self._is_in_try = self._block(node.body, later), was_in_try
        if isinstance(node, ast.With):
            node.items = [*map(self.visit, node.items)]
            return node
        for handler in node.handlers:
            handler.body = self._block(handler.body, later)
        if node.finalbody:
            node.finalbody = self._block(node.finalbody, later)
            final = self._function("final", node, node.finalbody)
            node.finalbody = [final, ast.Expr(ast.Call(load(final.name), [], []))]
        if node.orelse:  # the handlers do not cover it, so it can't join the body
            tried = self._function("tried", node, node.body)
            node.body = [tried, ast.Assign([ast.Name(ITEM, ast.Store())], ast.Call(load(tried.name), [], []))]
            rest = self._function("rest", node, self._block(node.orelse, later))
            call = self._flow(node, "sequence", load(ITEM), load(rest.name), self._site(node.orelse[0]))
            node.orelse = [rest, ast.Return(call)]
        return node


def _name_super(function: Any) -> None:
    """`super()` looks at the first argument of the function that it is in, which will be an inner one."""
    for first in [*function.args.posonlyargs, *function.args.args][:1]:
        for node in own_nodes(function):
            match node:
                case ast.Call(ast.Name("super"), []):
                    node.args = [ast.copy_location(load(name), node) for name in ("__class__", first.arg)]
