"""Run-time checks of what the trace assumed about the inputs' sizes and the caller did not declare."""

import ast
import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from torchlib._torch import guard_sources
from torchlib.authoring.dispatcher import dispatch
from torchlib.errors import UnsupportedError
from torchlib.exporter.assumptions import ASSUMPTIONS, NOT_EMPTY, range_conditions
from torchlib.exporter.cuts import assumed_by_cuts
from torchlib.exporter.symbols import Symbols
from torchlib.graph.context import builder
from torchlib.graph.control import require
from torchlib.graph.value import Value


class InputSize(NamedTuple):
    """One dynamic dimension of an input, or an input that is itself a size."""

    input: str
    axis: int | None
    traced: torch.SymInt
    value: Value
    declared: str | None
    """The caller's name for it."""

    @property
    def label(self) -> str:
        return self.declared or (self.input if self.axis is None else f"{self.input}.shape[{self.axis}]")


def check_sizes(program: torch.export.ExportedProgram, sizes: Sequence[InputSize], symbols: Symbols) -> None:
    """Define the trace's symbols from the inputs, and require what it assumed of them."""
    sources = _define(sizes, symbols)
    labels = Symbols({str(symbol): size.label for symbol, size in sources.items()})
    assumed = program.graph_module.meta.get(ASSUMPTIONS)
    if assumed is None:
        _check_foreign_guards(program, sizes)
        assumed = range_conditions(program, above=2)  # plain torch.export assumes 2 of every size
    assumed = [*assumed, *assumed_by_cuts(program.graph_module)] if sizes else assumed
    first_named = {size.declared: symbol for symbol, size in reversed(sources.items()) if size.declared}
    declared_equal = {symbol: first_named[size.declared] for symbol, size in sources.items() if size.declared}
    replacements = sizes[0].traced.node.shape_env.replacements if sizes else {}
    for condition in dict.fromkeys(
        c.xreplace(replacements).xreplace(declared_equal) for c in dict.fromkeys(assumed)
    ):
        if not condition.free_symbols <= sources.keys():
            continue  # the graph itself asserts those on data-dependent sizes
        if condition.func is NOT_EMPTY:
            (size,) = condition.args
            require(symbols.evaluate(size) > 0, f"the model was exported for {labels.spell(size)} > 0")
        else:
            require(symbols.evaluate(condition), f"the model was exported for {labels.spell(condition)}")


def check_short_slice(node: torch.fx.Node, symbols: Symbols) -> None:
    """Plain `torch.export` takes every size to be at least 2, so it gives `x[:2]` a fixed length unasked."""
    source, dim, *bounds = list[Any]((*node.args, 0))
    size, length = source.meta["val"].shape[dim], node.meta["val"].shape[dim]
    least = max((abs(at) for at in bounds[:2] if isinstance(at, int) and abs(at) <= 2), default=0)
    if is_concrete_int(length) and not is_concrete_int(size) and least:
        require(
            symbols.evaluate(size.node.expr) >= least,
            f"a slice was exported for {symbols.spell(size.node.expr)} >= {least}",
        )


def _define(sizes: Sequence[InputSize], symbols: Symbols) -> dict[Any, InputSize]:
    """A symbol's value comes from the first input that has it. Any other input has to agree."""
    sources: dict[Any, InputSize] = {}
    for size in sorted(sizes, key=lambda size: not size.traced.node.expr.is_Symbol):
        expression = size.traced.node.expr
        if expression.is_Symbol and expression not in sources:
            sources[expression] = size
        else:
            for symbol in expression.free_symbols - sources.keys():  # a derived size, such as 2*n + 1
                scale, offset = int(expression.coeff(symbol)), int(expression.subs(symbol, 0))
                builder().scope.shared[symbols, symbol] = (size.value - offset) // scale
                sources[symbol] = size._replace(declared=f"({size.label} - {offset}) // {scale}")
            source = sources.get(expression)
            if not (source and size.declared and source.declared == size.declared):
                wanted = Symbols({str(symbol): source.label for symbol, source in sources.items()}).spell(
                    expression
                )
                require(
                    size.value == symbols.evaluate(expression),
                    f"the model was exported for {size.label} == {wanted}",
                )
        symbols.define(size.traced, size.value)
    return sources


_OPERATORS: dict[Any, str] = {
    **{
        ast.Add: "add",
        ast.Sub: "sub",
        ast.Mult: "mul",
        ast.Div: "truediv",
        ast.FloorDiv: "floordiv",
        ast.Mod: "mod",
    },
    **{ast.Pow: "pow", ast.USub: "neg", ast.And: "and_", ast.Or: "or_"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}
_FUNCTIONS = {
    **{"min": "torch::sym_min", "max": "torch::sym_max", "float": "torch::sym_float", "abs": "operator::abs"},
    **{
        "round": "builtins::round",
        "math.floor": "math::floor",
        "math.ceil": "math::ceil",
        "math.trunc": "math::trunc",
    },
    **{
        "math.sqrt": "torch::_sym_sqrt",
        "torch._sym_sqrt": "torch::_sym_sqrt",
        "torch.sym_float": "torch::sym_float",
    },
}


def _check_foreign_guards(program: torch.export.ExportedProgram, sizes: Sequence[InputSize]) -> None:
    """A program that others captured holds its guards as Python text, which is read but never run."""
    values: dict[Any, Any] = {  # a size that the trace fixed keeps its guards
        (node.name, axis): size
        for node in program.graph.find_nodes(op="placeholder")
        for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ()))
    }
    values = {key: int(size) for key, size in values.items() if is_concrete_int(size)}
    values |= {(size.input, size.axis): size.value for size in sizes}
    inputs = list(program.graph_signature.user_inputs)

    def evaluate(node: Any) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Subscript):
            path, _, axis = ast.unparse(node).partition(".size()")
            name = "_".join(re.findall(r"\w+", path)[1:]).lower()
            name = inputs[int(name.rpartition("_")[2])] if name.startswith("flat_args_") else name
            name = name if name in inputs else name.partition("_")[2]  # an entry of **kwargs
            return values[name, int(axis[1:-1]) if axis else None]
        if isinstance(node, ast.Call):
            op_name, operands = _FUNCTIONS[ast.unparse(node.func)], node.args
        elif isinstance(getattr(node, "op", None), ast.Not):
            op_name, operands = "torch::sym_not", [node.operand]
        else:
            (kind,) = getattr(node, "ops", None) or [node.op]
            op_name = f"operator::{_OPERATORS[type(kind)]}"
            operands = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        first, *rest = map(evaluate, operands)
        apply = lambda *numbers: dispatch(op_name, numbers, {})
        return functools.reduce(apply, rest, first) if rest else apply(first)

    for guard in guard_sources(program) if sizes else ():
        try:
            require(evaluate(ast.parse(guard, mode="eval").body), f"the model was exported for {guard}")
        except (AttributeError, KeyError, ValueError) as error:
            raise UnsupportedError(f"the program assumes {guard}, which cannot be checked in ONNX") from error
