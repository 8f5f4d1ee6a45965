"""PyTorch's symbolic sizes, and the values that stand for them in the graph."""

import functools
import re
from collections.abc import Mapping
from typing import Any

import sympy
import torch

from torchlib._torch import PythonPrinter
from torchlib.authoring.dispatcher import dispatch
from torchlib.errors import UnsupportedError
from torchlib.graph import dtypes
from torchlib.graph.context import builder
from torchlib.graph.tensors import as_size
from torchlib.graph.value import Value

SYMBOLIC = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}

_OPS = {
    **{
        name: f"operator::{function}"
        for name, function in [
            ("Add", "add"),
            ("Mul", "mul"),
            ("Pow", "pow"),
            ("PowByNatural", "pow"),
            ("FloatPow", "pow"),
            ("FloorDiv", "floordiv"),
            ("CleanDiv", "floordiv"),
            ("Mod", "mod"),
            ("PythonMod", "mod"),
            ("IntTrueDiv", "truediv"),
            ("FloatTrueDiv", "truediv"),
            ("Abs", "abs"),
            ("And", "and_"),
            ("Or", "or_"),
            ("Equality", "eq"),
            ("Unequality", "ne"),
            ("StrictLessThan", "lt"),
            ("LessThan", "le"),
            ("StrictGreaterThan", "gt"),
            ("GreaterThan", "ge"),
        ]
    },
    "Max": "torch::sym_max",
    "Min": "torch::sym_min",
    "Not": "torch::sym_not",
    "ToFloat": "torch::sym_float",
    "FloorToInt": "math::floor",
    "floor": "math::floor",
    "CeilToInt": "math::ceil",
    "ceiling": "math::ceil",
    "TruncToInt": "math::trunc",
    "RoundToInt": "builtins::round",
    "OpaqueUnaryFn_sqrt": "torch::_sym_sqrt",
}
"""The op for each class of sympy expression."""


class Symbols:
    """The symbols of one trace. Tensors that PyTorch knows to share a size share its value."""

    def __init__(self, names: Mapping[str, str] | None = None) -> None:
        self.names = names
        """How the saved model spells symbols. None leaves them unnamed."""

    def find(self, expression: sympy.Expr) -> Any:
        return builder().scope.find((self, expression))

    def define(self, symbolic: Any, value: Any) -> Any:
        """The value of a symbolic number: one seen earlier, or from now on `value`."""
        expression = symbolic.node.expr
        if (earlier := self.find(expression)) is not None:
            return earlier
        value = builder().scope.shared[self, expression] = (
            as_size(value) if isinstance(symbolic, torch.SymInt) else value
        )
        if isinstance(value, Value) and isinstance(symbolic, torch.SymInt) and value.symbol is None:
            value.hint = symbolic.node.hint
            value.symbol = None if self.names is None else self.spell(expression)
        return value

    def spell(self, expression: sympy.Expr) -> str:
        """As Python, with the caller's names."""
        names, text = self.names or {}, PythonPrinter().doprint(expression)
        return names.get(text) or re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)

    def evaluate(self, expression: Any) -> Any:
        """Emit an expression over symbols that are already defined."""
        if expression in (sympy.true, sympy.false):
            return bool(expression)
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        if (found := self.find(expression)) is not None:
            return found
        op_name = _OPS.get(type(expression).__name__)
        if op_name is None:
            raise UnsupportedError(f"the size expression {self.spell(expression)} cannot be computed")
        first, *rest = map(self.evaluate, expression.args)
        return (
            functools.reduce(lambda a, b: dispatch(op_name, (a, b), {}), rest, first)
            if rest
            else dispatch(op_name, (first,), {})
        )

    def reconcile(self, result: Any, expected: Any) -> Any:
        """Check a translation's result against PyTorch's, and learn the sizes that PyTorch knows."""
        if expected is None:
            return result
        if isinstance(expected, list | tuple):
            if not isinstance(result, list | tuple) or len(result) != len(expected):
                raise UnsupportedError(
                    f"the translation gives {result}, where PyTorch gives {len(expected)} results"
                )
            return [self.reconcile(*pair) for pair in zip(result, expected)]
        if isinstance(expected, torch.Tensor):
            return self._reconcile_tensor(result, expected)
        if type(expected) not in SYMBOLIC:
            return expected
        if isinstance(result, Value) and (result.dtype != SYMBOLIC[type(expected)] or result.dims != ()):
            raise UnsupportedError(
                f"the translation gives {result}, where PyTorch gives a {type(expected).__name__}"
            )
        return self.define(expected, result)

    def _reconcile_tensor(self, result: Any, expected: torch.Tensor) -> Any:
        if result is None:  # an output that only training uses
            return None
        shape = [
            size if isinstance(size, int) or not size.node.expr.is_number else int(size)
            for size in expected.shape
        ]
        if isinstance(result, Value):  # an op of another domain leaves these open
            result.dtype = result.dtype or expected.dtype
            result.dims = (None,) * len(shape) if result.dims is None else result.dims
        if not (
            isinstance(result, Value)
            and (result.dtype, result.rank) == (expected.dtype, len(shape))
            and all(
                a == b for a, b in zip(result.dims or (), shape) if isinstance(a, int) and isinstance(b, int)
            )
        ):
            wanted = f"{dtypes.name(expected.dtype)}{shape}"
            raise UnsupportedError(f"the translation gives {result}, where PyTorch gives {wanted}")
        if result.scope is builder().scope and result.const is None:
            result.dims = tuple(self._size(result, axis, size) for axis, size in enumerate(shape))
        return result

    def _size(self, x: Any, axis: int, expected: Any) -> Any:
        if isinstance(expected, int):
            return expected
        if isinstance(x.dims[axis], int):
            return x.dims[axis]
        size = self.find(expected.node.expr)
        size = self.define(expected, x.size(axis)) if size is None else size
        if isinstance(size, Value):
            size.is_size = True
        return size
