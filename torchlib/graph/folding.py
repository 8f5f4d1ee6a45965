"""Evaluating a node whose inputs are all constants, where NumPy gives the exact result."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torchlib.graph import dtypes
from torchlib.graph.inference import ELEMENTWISE
from torchlib.graph.shapes import onnx_slice

LARGEST_NEW_CONSTANT = 1024
"""In elements. A larger result is folded only if it takes no more room than the inputs."""


def _divide(a: np.ndarray, b: np.ndarray) -> Any:
    if a.dtype.kind not in "iu":
        return a / b
    return (a - np.fmod(a, b)) // b if b.all() else None


def _modulo(a: np.ndarray, b: np.ndarray, fmod: int = 0) -> Any:
    return (np.fmod if fmod else np.mod)(a, b) if b.all() else None


def _cast(x: np.ndarray, to: Any, **_: Any) -> Any:
    if to in dtypes.FLOAT8:
        return None  # ONNX saturates
    if to in dtypes.INTS and x.dtype.kind not in "biu":
        x = x.astype(np.float64).astype(np.int64)
    return x.astype(dtypes.to_numpy(to))


def _slice(x: np.ndarray, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    for axis, *bounds in zip(axes, starts, ends, steps):
        taken = onnx_slice(*map(int, (*bounds, x.shape[axis])))
        x = np.take(x, np.asarray(taken, np.int64), axis)
    return x


def _reshape(x: np.ndarray, shape: np.ndarray, allowzero: int = 0) -> Any:
    return x.reshape([size if size or allowzero else x.shape[at] for at, size in enumerate(shape)])


def _range(start: Any, limit: Any, delta: Any, **_: Any) -> Any:
    if start.dtype.kind == "i" and len(range(start, limit, delta)) <= LARGEST_NEW_CONSTANT:
        return np.arange(start, limit, delta, dtype=start.dtype)
    return None


def _in_float64(function: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Any]:
    """Not exact, but far more so than the float32 constant that it usually leads to, such as a window."""
    return lambda x: function(x) if x.dtype == np.float64 else None


_FOLDS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": _cast,
    "Ceil": np.ceil,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Cos": _in_float64(np.cos),
    "Div": _divide,
    "Equal": np.equal,
    "Exp": _in_float64(np.exp),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Floor": np.floor,
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "IsNaN": np.isnan,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *operands: functools.reduce(np.maximum, operands),
    "Min": lambda *operands: functools.reduce(np.minimum, operands),
    "Mod": _modulo,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Range": _range,
    "Reciprocal": lambda x: np.ones_like(x) / x,
    "Reshape": _reshape,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": _in_float64(np.sin),
    "Slice": _slice,
    "Sqrt": np.sqrt,
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(axes)),
    "Sub": np.subtract,
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Where": np.where,
    "Xor": np.logical_xor,
}


def fold(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> np.ndarray | None:
    if op_type not in _FOLDS or any(x is not None and x.const is None for x in inputs):
        return None
    arrays: list[Any] = [None if x is None else x.const for x in inputs]
    given = [array for array in arrays if array is not None]
    largest = max(LARGEST_NEW_CONSTANT, sum(array.size for array in given))
    try:
        if op_type in ELEMENTWISE and math.prod(np.broadcast_shapes(*(a.shape for a in given))) > largest:
            return None
        with np.errstate(all="ignore"):
            result = _FOLDS[op_type](*arrays, **attributes)
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return None  # the node may sit in a branch that never runs
    if result is None or (
        result.size > LARGEST_NEW_CONSTANT and result.nbytes > sum(a.nbytes for a in given)
    ):
        return None
    return np.asarray(result)
