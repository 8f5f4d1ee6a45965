"""The sizes and conditions that an ExportedProgram holds as Python text. The text is read, but never run."""

import ast
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

_OPERATORS: dict[Any, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.USub: operator.neg},
    **{ast.And: operator.and_, ast.Or: operator.or_, ast.BitAnd: operator.and_, ast.BitOr: operator.or_},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Not: torch.sym_not},
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"min": torch.sym_min, "max": torch.sym_max, "float": torch.sym_float, "int": torch.sym_int},
    **{"abs": abs, "round": round, "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc},
    "sqrt": torch.sym_sqrt,
}
"""Each also goes by names such as `math.sqrt`, `torch.sym_min` and `torch._sym_sqrt`."""


def evaluate(text: str, look_up: Callable[[str], Any]) -> Any:
    """`look_up` gives the size for a name, or for a path such as `L['x'].size()[0]`.

    Raises:
        KeyError: The text has a size or a function that is not known.
    """

    def visit(node: Any) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name | ast.Subscript):
            return look_up(ast.unparse(node))
        if isinstance(node, ast.Call):
            name = ast.unparse(node.func).rpartition(".")[2]
            function, operands = _FUNCTIONS[name.lstrip("_").removeprefix("sym_")], node.args
        else:
            kinds = getattr(node, "ops", None) or [getattr(node, "op", None)]
            function = _OPERATORS[type(kinds[0]) if len(kinds) == 1 else None]
            operands = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        first, *rest = map(visit, operands)
        return functools.reduce(function, rest, first) if rest else function(first)

    return visit(ast.parse(text, mode="eval").body)
