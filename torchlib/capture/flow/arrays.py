"""NumPy's scalar functions and `arange`, of dynamic sizes."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchlib.capture.tracer.numbers import SYMBOLIC, Float, Int, as_float, of_floats

Function = Callable[..., Any]


class _Scalar:
    """The methods that NumPy's numbers have and Python's lack."""

    def item(self: Any) -> Any:
        return self + 0

    def astype(self, dtype: Any) -> Any:
        kind = np.dtype(dtype)
        if kind == np.float64 or kind.kind == "i":
            return _scalar(as_float(self) if kind.kind == "f" else math.trunc(self))  # type: ignore[arg-type]
        return np.asarray(self).astype(dtype)[()]


class _Int(_Scalar, Int):
    pass


class _Float(_Scalar, Float):
    pass


def _scalar(x: Any) -> Any:
    return {Int: _Int, Float: _Float}[type(x)](x.node) if type(x) in (Int, Float) else x


class Array:
    """An array computed from sizes. What it has no tensor op for is done on `fixed()`, which holds them."""

    __array_priority__ = 1

    def __init__(self, tensor: torch.Tensor, fixed: Callable[[], np.ndarray]) -> None:
        self.tensor, self.fixed = tensor, fixed

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.fixed(), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.fixed(), name)

    def __len__(self) -> int:
        return len(self.fixed())

    def __getitem__(self, key: Any) -> Any:
        parts = key if type(key) is tuple else [key]
        if all(k is None or (type(k) is slice and k == slice(None)) for k in parts):
            return Array(self.tensor[key], lambda: self.fixed()[key])
        return self.fixed()[key]

    def astype(self, dtype: Any) -> "Array":
        return Array(self.tensor.to(_torch_dtype(dtype), copy=True), lambda: self.fixed().astype(dtype))


def _torch_dtype(dtype: Any) -> torch.dtype:
    return getattr(torch, np.dtype(dtype).name)


def _on_arrays(function: Function, on_tensors: Function, *operands: Any) -> Any:
    """In the dtype that NumPy would compute in."""
    fixed = lambda: function(
        *(
            x.fixed() if type(x) is Array else np.asarray(x).item() if isinstance(x, SYMBOLIC) else x
            for x in operands
        )
    )
    if not all(type(x) is Array or isinstance(x, int | float) for x in operands):
        return fixed()
    like = lambda x: (
        np.ones(1, str(x.tensor.dtype).removeprefix("torch.")) if type(x) is Array else x.__class__(1)
    )
    with np.errstate(all="ignore"):
        dtype = _torch_dtype(function(*map(like, operands)).dtype)
    return Array(on_tensors(*(x.tensor.to(dtype) if type(x) is Array else x for x in operands)), fixed)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    _apply = functools.partial(_on_arrays, *[getattr(operator, _name)] * 2)
    setattr(Array, f"__{_name}__", lambda self, other, apply=_apply: apply(self, other))
    setattr(Array, f"__r{_name}__", lambda self, other, apply=_apply: apply(other, self))
for _name in ("neg", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(
        Array, f"__{_name}__", lambda self, *other, name=_name: getattr(operator, name)(self.fixed(), *other)
    )


def _arange(*args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    fixed = lambda: np.arange(*map(operator.index, args), dtype=dtype)
    if kwargs or not any(isinstance(x, SYMBOLIC) for x in args) or not all(isinstance(x, int) for x in args):
        return np.arange(
            *(np.asarray(x).item() if isinstance(x, SYMBOLIC) else x for x in args), dtype=dtype, **kwargs
        )
    return Array(torch.arange(*args).to(_torch_dtype(dtype or np.int64)), fixed)


def _product(x: Any, *args: Any, **kwargs: Any) -> Any:
    is_sizes = isinstance(x, list | tuple) and any(isinstance(n, SYMBOLIC) for n in x)
    return _scalar(math.prod(x)) if is_sizes and not args and not kwargs else np.prod(x, *args, **kwargs)


def _twin(name: str, symbolic: Function) -> Function:
    original = getattr(np, name)

    def twin(*args: Any, **kwargs: Any) -> Any:
        if not kwargs and len(args) == 1 and type(args[0]) is Array and hasattr(torch, name):
            return _on_arrays(original, getattr(torch, name), *args)
        is_symbolic = any(isinstance(x, SYMBOLIC) for x in args) and all(
            isinstance(x, int | float) for x in args
        )
        return _scalar(symbolic(*args)) if is_symbolic and not kwargs else original(*args, **kwargs)

    return twin


def _rounding(name: str, op_name: str) -> Function:
    """NumPy leaves a whole number as it is, and gives a float for a float."""
    keeps_ints = isinstance(getattr(np, name)(1), np.integer)
    return lambda x: x if isinstance(x, int) and keeps_ints else of_floats(op_name, _quiet(name), x)


def _quiet(name: str) -> Function:
    return lambda *numbers: float(np.errstate(all="ignore")(getattr(np, name))(*numbers))


_SCALAR_FUNCTIONS: dict[str, Function] = {
    **{
        name: functools.partial(of_floats, f"aten::{name}", _quiet(name))
        for name in ("sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh")
    },
    **{name: _rounding(name, f"aten::{name}") for name in ("floor", "ceil", "trunc")},
    "rint": _rounding("rint", "aten::round"),
    "round": lambda x, *decimals: (
        np.round(np.asarray(x), *decimals) if decimals else _rounding("round", "aten::round")(x)
    ),
    "abs": abs,
    "square": lambda x: x * x,
    "power": operator.pow,
    "minimum": torch.sym_min,
    "maximum": torch.sym_max,
    "clip": lambda x, low, high: torch.sym_min(torch.sym_max(x, low), high),
    "mod": operator.mod,
    "floor_divide": operator.floordiv,
    "int64": math.trunc,
    "float64": as_float,
}
NUMPY_TWINS = {name: _twin(name, x) for name, x in _SCALAR_FUNCTIONS.items()} | {
    "prod": _product,
    "arange": _arange,
}
