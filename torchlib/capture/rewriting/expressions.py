"""Rewriting expressions. `flow` stands for `capture.flow.runtime`.

len(x)                 ->  flow.twin(len)(x)
a if c else b          ->  flow.choose(c, lambda: a, lambda: b, site)
a and b                ->  flow.both(a, lambda: b, site)
x.shape == y.shape     ->  flow.compare("Eq", x.shape, y.shape)
layers[k]              ->  flow.item(layers, k, site)
[f(y) for y in ys]     ->  flow.collect(ys, lambda item: [[f(y)] for y in (item,)][0], site)
"""

import ast
from collections.abc import Callable
from typing import Any

from torchlib.capture.rewriting.liveness import own_nodes

_BOUND_TO_THEIR_SCOPE = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
_EAGER_CONSUMERS = ("sum", "list", "tuple", "min", "max")
ITEM = "item of torchlib"
"""The names that rewriting brings in have spaces, so that none can be the model's own."""


def at(place: Any, node: Any) -> Any:
    """`node`, on the line at which `place` starts."""
    node.lineno = node.end_lineno = place.lineno
    node.col_offset = node.end_col_offset = place.col_offset
    return node


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [*map(ast.arg, names)], None, [], [], None, [])


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _later(expression: ast.expr, *names: str) -> ast.Lambda:
    return at(expression, ast.Lambda(parameters(*names), expression))


def _can_move(node: ast.AST) -> bool:
    """Whether its parts mean the same inside a lambda."""
    return not any(isinstance(x, _BOUND_TO_THEIR_SCOPE) or getattr(x, "is_async", 0) for x in own_nodes(node))


class Expressions(ast.NodeTransformer):
    def __init__(self, flow: Callable[..., ast.expr], site: Callable[[ast.AST], ast.expr]) -> None:
        """`flow(place, name, *args)` is a call of the runtime, and `site(node)` a constant for it."""
        self.flow, self.site = flow, site

    def condition(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            return self._junction(node, self.condition)
        return self.flow(node, "truth", self.visit(node))

    def iterable(self, node: ast.expr) -> ast.expr:
        """Here nothing else can use up a `zip` or an `enumerate`."""
        if not isinstance(node, ast.Call):
            return self.visit(node)
        node.args = [self.visit(x) if isinstance(x, ast.Starred) else self.iterable(x) for x in node.args]
        node.keywords = [*map(self.visit, node.keywords)]
        node.func = self.flow(node, "iterating_twin", self.visit(node.func))
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Name("zip") as function, [ast.Starred(rows)], []):
                return self.flow(node, "unzipped", function, self.visit(rows))
            case ast.Call(ast.Name(name), [ast.GeneratorExp() as lazy, *_]) if name in _EAGER_CONSUMERS:
                node.args[0] = ast.copy_location(ast.ListComp(lazy.elt, lazy.generators), lazy)
        self.generic_visit(node)
        node.func = self.flow(node, "twin", node.func)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if type(node.ctx) is not ast.Load or isinstance(node.slice, ast.Slice | ast.Tuple | ast.Constant):
            return node
        return self.flow(node, "item", node.value, node.slice, self.site(node))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.BinOp(ast.List([_]) as single, ast.Mult(), count) | ast.BinOp(
                count, ast.Mult(), ast.List([_]) as single
            ):
                return self.flow(node, "repeated", single, count, self.site(node))
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._junction(node, self.visit)

    def _junction(self, node: ast.BoolOp, convert: Callable[[ast.expr], ast.expr]) -> ast.expr:
        if not _can_move(node):
            return self.generic_visit(node)  # type: ignore[return-value]
        name, result = "both" if isinstance(node.op, ast.And) else "either", convert(node.values[-1])
        for operand in reversed(node.values[:-1]):
            result = self.flow(operand, name, convert(operand), _later(result), self.site(operand))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return self.flow(node, "negation", self.condition(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_move(node):
            return self.generic_visit(node)
        return self._choice(node.test, self.visit(node.body), self.visit(node.orelse))

    def _choice(self, test: ast.expr, then: ast.expr, otherwise: ast.expr) -> ast.expr:
        return self.flow(
            test, "choose", self.condition(test), _later(then), _later(otherwise), self.site(test)
        )

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        can_move = _can_move(node)
        self.generic_visit(node)
        names = [ast.Constant(type(operator).__name__) for operator in node.ops]
        if len(names) == 1:
            return self.flow(node, "compare", names[0], node.left, node.comparators[0])
        if not can_move:
            return node
        links = [part for name, right in zip(names, node.comparators) for part in (name, _later(right))]
        return self.flow(node, "chain", self.site(node), node.left, *links)

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        # Closures share the variable of a comprehension, which would be a new one for each item.
        if not _can_move(node) or any(isinstance(x, ast.Lambda | ast.GeneratorExp) for x in own_nodes(node)):
            return self.generic_visit(node)
        listed = lambda place, *items: at(place, ast.List([*items], ast.Load()))
        items = listed(node.elt, self.visit(node.elt))
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                items = self.flow(test, "where", self.condition(test), _later(items), self.site(test))
            once = ast.ListComp(items, [ast.comprehension(clause.target, listed(node, load(ITEM)), [], 0)])
            body = _later(at(node, ast.Subscript(once, ast.Constant(0), ast.Load())), ITEM)
            items = self.flow(node, "collect", self.iterable(clause.iter), body, self.site(clause.iter))
        return items
