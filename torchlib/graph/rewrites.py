"""Exact simplifications, applied as each node is emitted. A rule returns None to leave it be."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchlib.graph import dtypes
from torchlib.graph.context import builder, op
from torchlib.graph.shapes import broadcast_dims, onnx_slice, reshaped_dims
from torchlib.graph.signatures import pack
from torchlib.graph.summation import total
from torchlib.graph.tensors import const, is_static, known
from torchlib.graph.value import INT64_MAX, Value, entries, same_dims, same_size

REWRITES: dict[str, list[Callable[..., Any]]] = {}


def rewrite(*op_types: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        for op_type in op_types:
            REWRITES.setdefault(op_type, []).append(rule)
        return rule

    return register


def _is_neutral(x: Value, number: float, beside: Value) -> bool:
    """Whether `x` is the constant `number`, not negative zero, and broadcasts into `beside`."""
    if x.const is None or x.const.size != 1 or x.const.item() != number or np.signbit(x.const.item()):
        return False
    return x.const.ndim <= len(beside.dims or ())


def _drop_neutral(a: Value, b: Value, number: float) -> Value | None:
    return a if _is_neutral(b, number, a) else b if _is_neutral(a, number, b) else None


def _looks_neutral(x: Value, number: float, beside: Value) -> bool:
    """Whether ONNX Runtime would take `x` for `number` and drop the node: it compares in float32."""
    if x.dtype != torch.float64 or x.const is None or x.const.size != 1 or beside.const is not None:
        return False
    return 0 < abs(x.const.item() - number) < 1 and np.float32(x.const.item()) == number


def _looks_like_zero(x: Value, beside: Value) -> bool:
    """Whether ONNX Runtime would drop a node that adds `x`. Even a true zero can turn -0.0 into 0.0."""
    if _looks_neutral(x, 0, beside):
        return True
    is_scalar = x.dtype in dtypes.FLOATS and x.const is not None and x.const.size == 1
    return is_scalar and beside.const is None and builder().target == "onnxruntime" and not np.any(x.const)


def _from_sizes(sizes: Any) -> Value:
    return const(sizes, torch.int64) if is_static(*sizes) else pack(sizes)


@rewrite("Identity")
def _identity(x: Value) -> Value:
    return x


@rewrite("Constant")
def _constant(**attributes: Any) -> Value:
    ((kind, data),) = attributes.items()
    return data if kind == "value" else const(data, torch.float32 if "float" in kind else torch.int64)


@rewrite("ConstantOfShape")
def _constant_of_shape(shape: Value, value: Value | None = None) -> Value:
    return op.Expand(const(0, torch.float32) if value is None else op.Squeeze(value), shape)


@rewrite("CastLike")
def _cast_like(x: Value, like: Value, **_: Any) -> Value | None:
    return None if like.dtype is None else op.Cast(x, to=like.dtype)


@rewrite("Cast")
def _cast(x: Value, to: torch.dtype, **options: Any) -> Value | None:
    if x.dtype == to:
        return x
    earlier = x.made_by("Cast")
    source = earlier.inputs[0].dtype if earlier else None
    # A float that is out of an integer's range casts differently from an integer that is.
    if (
        source
        and dtypes.holds(x.dtype, source)
        and (source == to or source not in dtypes.INTS or x.dtype in dtypes.INTS)
    ):
        return op.Cast(earlier.inputs[0], to=to, **options)
    return None


@rewrite("Add", "Or", "Xor")
def _add(a: Value, b: Value) -> Value | None:
    if _looks_like_zero(a, b) or _looks_like_zero(b, a):
        return op.Sum(a, b)
    return None if a.dtype in dtypes.FLOATS else _drop_neutral(a, b, 0)  # -0.0 + 0.0 is 0.0


@rewrite("Sub")
def _sub(a: Value, b: Value) -> Value | None:
    if _is_neutral(b, 0, a):
        return a
    return a + -b if _looks_like_zero(b, a) else None


@rewrite("Mul", "And")
def _mul(a: Value, b: Value) -> Value | None:
    if _looks_neutral(a, 1, b) or _looks_neutral(b, 1, a):
        return -a * -b
    return _drop_neutral(a, b, 1)


@rewrite("Div")
def _div(a: Value, b: Value) -> Value | None:
    if a.dtype in dtypes.INTS and _is_neutral(a, 1, b) and b.const is None:
        return op.Where(op.Abs(b) == 1, b, 0)  # ONNX Runtime would turn (1 / b) * c into c / b
    return -a / -b if _looks_neutral(b, 1, a) else _pow(a, b)


@rewrite("Pow")
def _pow(a: Value, b: Value) -> Value | None:
    return a if _is_neutral(b, 1, a) else None


@rewrite("And", "Or")
def _settled(a: Value, b: Value) -> Value | None:
    """`a and False`, `a or True`. It runs after the rules that drop a neutral operand."""
    return next((x for x in (a, b) if x.const is not None), None) if a.dims == () == b.dims else None


@rewrite("Not", "Neg")
def _undo(x: Value) -> Value | None:
    earlier = x.made_by("Not" if x.dtype == torch.bool else "Neg")
    return earlier.inputs[0] if earlier else None


@rewrite("Where")
def _where(condition: Value, a: Value, b: Value) -> Value | None:
    if condition.const is None or condition.const.any() != condition.const.all():
        return None
    chosen = a if condition.const.all() else b
    return chosen if same_dims(broadcast_dims(condition.dims, a.dims, b.dims), chosen.dims) else None


@rewrite("Shape")
def _shape(x: Value, start: int = 0, end: int | None = None) -> Value | None:
    return None if x.dims is None else _from_sizes(x.shape[start:end])


@rewrite("Size")
def _size(x: Value) -> Value | None:
    return None if x.dims is None else op.Identity(x.numel)


@rewrite("Gather")
def _gather(x: Value, index: Value, axis: int = 0) -> Value | None:
    if x.elements is None or index.const is None or index.rank > 1:
        return None
    if not np.all((-len(x.elements) <= index.const) & (index.const < len(x.elements))):
        return None
    picked = [x.elements[at] for at in index.const.reshape(-1)]
    return _from_sizes(picked) if index.rank else op.Identity(picked[0])


@rewrite("Gather")
def _gather_range(x: Value, index: Value, axis: int = 0) -> Value | None:
    """ONNX Runtime turns this into a Slice, whose negative bounds mean something else."""
    counted = index.made_by("Range")
    if not counted or (known(counted.inputs[0] >= 0) and known(counted.inputs[2] > 0)):
        return None
    return op.Gather(x, -op.Range(*(-bound for bound in counted.inputs)), axis=axis)


@rewrite("Slice")
def _slice(x: Value, starts: Value, ends: Value, axes: Any = None, steps: Any = None) -> Value | None:
    if x.dims is None or not same_dims(starts.dims, (1,)):
        return None
    (start,), (end,) = entries(starts) or (None,), entries(ends) or (None,)
    (axis,), (step,) = (
        ((0,) if axes is None else entries(axes) or (None,)),
        (1,) if steps is None else entries(steps) or (None,),
    )
    if not isinstance(axis, int):
        return None
    size = x.dims[axis]
    if same_size(start, 0) and same_size(step, 1) and (same_size(end, INT64_MAX) or same_size(end, size)):
        return x
    if all(isinstance(number, int) for number in (start, end, step, size)) and step:
        taken = onnx_slice(start, end, step, size)  # type: ignore[arg-type]
        if taken == range(size):  # type: ignore[arg-type]
            return x
        if x.elements is not None:
            return _from_sizes([x.elements[at] for at in taken])
    return None


@rewrite("Squeeze")
def _squeeze(x: Value, axes: Value | None = None) -> Value | None:
    if axes is not None and entries(axes) == ():
        return x
    if x.elements is not None and len(x.elements) == 1:
        return op.Identity(x.elements[0])
    earlier = x.made_by("Unsqueeze")
    return earlier.inputs[0] if earlier and earlier.inputs[1] is axes else None


@rewrite("Unsqueeze")
def _unsqueeze(x: Value, axes: Value) -> Value | None:
    if entries(axes) == ():
        return x
    inner = x.made_by("Unsqueeze")
    if inner and x.dims is not None and axes.const is not None and inner.inputs[1].const is not None:
        rank = x.rank + axes.const.size
        added = [axis % rank for axis in axes.const.tolist()]
        kept = [axis for axis in range(rank) if axis not in added]
        return op.Unsqueeze(inner.inputs[0], sorted(added + [kept[axis] for axis in inner.inputs[1].const]))
    earlier = x.made_by("Squeeze")
    return earlier.inputs[0] if earlier and earlier.inputs[-1] is axes else None


@rewrite("Reshape")
def _reshape(x: Value, shape: Value, allowzero: int = 0) -> Value | None:
    dims, sizes = reshaped_dims(x, shape, allowzero), entries(shape)
    if dims is None or sizes is None:
        return None
    if same_dims(dims, x.dims):
        return x
    if x.dims == () and same_dims(dims, (1,)):
        return op.Unsqueeze(x, [0])
    if not allowzero:
        return None
    while (
        (earlier := x.made_by("Reshape"))
        and entries(earlier.inputs[1]) is not None
        and earlier.inputs[0].dims is not None
    ):
        x = earlier.inputs[0]
    if same_dims(dims, x.dims):
        return x
    fixed = _constant_shape(x, dims)
    if fixed is None:
        return builder().add("Reshape", [x, shape], {"allowzero": 1})
    result = builder().add("Reshape", [x, const(fixed, torch.int64)], {})
    if result.scope is builder().scope and result.const is None:
        result.dims = builder().resolve(result, dims)
    return result


def _constant_shape(x: Any, dims: Any) -> list[int] | None:
    """`dims` spelled with Reshape's 0 (copy this size) or -1 (the rest). Both would fail on empty input."""
    if any(same_size(size, 0) for size in dims):
        return None
    if sum(not isinstance(size, int) for size in dims) <= 1:
        return [size if isinstance(size, int) else -1 for size in dims]
    if all(
        isinstance(size, int) or (at < x.rank and same_size(size, x.dims[at])) for at, size in enumerate(dims)
    ):
        return [size if isinstance(size, int) else 0 for size in dims]
    return None


@rewrite("Expand")
def _expand(x: Value, shape: Value) -> Value | None:
    dims = broadcast_dims(x.dims, entries(shape))
    if same_dims(dims, x.dims):
        return x
    if (
        x.dims
        and dims
        and all(size is not None for size in dims)
        and any(same_size(size, 0) for size in dims)
    ):
        # ONNX Runtime drops an Expand to a size of 0, as it does one to 1.
        return op.Expand(const(0, x.dtype), list(dims))
    return None


@rewrite("Transpose")
def _transpose(x: Value, perm: tuple[int, ...] | None = None) -> Value | None:
    if perm is None:
        return None
    if perm == tuple(range(len(perm))):
        return x
    earlier = x.made_by("Transpose")
    if earlier and "perm" in earlier.attributes:
        return op.Transpose(earlier.inputs[0], perm=[earlier.attributes["perm"][axis] for axis in perm])
    return None


@rewrite("MatMul")
def _times_vector(a: Value, b: Value) -> Value | None:
    """ONNX Runtime would take each dot product alone and unvectorised, which is 7 to 90 times as slow."""
    if builder().target != "onnxruntime" or not a.dims or not b.dims:
        return None
    if b.rank == 1 < a.rank:
        return op.Squeeze(a @ b[:, None], [a.rank - 1])
    if a.dtype not in dtypes.WIDE_FLOATS:
        return None
    if a.rank == b.rank == 1:
        return total(a * b, [0])
    if a.rank == b.rank > 2 and same_size(a.dims[-2], 1) and same_size(b.dims[-1], 1):
        return total(a * op.Unsqueeze(op.Squeeze(b, [b.rank - 1]), [b.rank - 2]), [a.rank - 1], keepdim=True)
    return None


@rewrite("Concat")
def _concat(*parts: Value, axis: int) -> Value | None:
    filled = [part for part in parts if not (part.dims and same_size(part.dims[axis], 0))] or parts[:1]
    if len(filled) == 1:
        return filled[0]
    return op.Concat(*filled, axis=axis) if len(filled) < len(parts) else None


def track_elements(result: Value) -> None:
    """Remember the entries of a list of sizes, so that later shape arithmetic folds."""
    if result.dtype != torch.int64 or result.dims is None or len(result.dims) != 1:
        return
    if (node := result.made_by("Unsqueeze")) is not None:
        result.elements = (node.inputs[0],)
    elif (node := result.made_by("Concat")) and all(x.elements or x.const is not None for x in node.inputs):
        result.elements = tuple(size for part in node.inputs for size in entries(part) or ())
