"""The dims of the ops for which ONNX's inference would lose the sizes that are only known at run time.

A rule takes the node's inputs and attributes. Among its dims may be formulas, which the builder turns into
values. It returns None to leave the node to ONNX.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchlib.graph.algebra import Formula, exact_quotient, floor_divide
from torchlib.graph.sizes import broadcast_size, facts, find_size, formula_of
from torchlib.graph.value import Dims, Value, entries, same_size

RULES: dict[str, Callable[..., Any]] = {}
_FAR = 2**53
"""A bound of a slice beyond this means the end of the axis."""


def rule(*op_types: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def _derive(function: Callable[..., Formula | None], *sizes: Any) -> Any:
    """`function` of some sizes, as an entry of dims."""
    formulas = [*map(formula_of, sizes)]
    formula = None if None in formulas else function(*formulas)
    if formula is None or not formula.is_manageable:
        return None
    return formula if (found := find_size(formula)) is None else found


def broadcast_dims(*shapes: Dims | None) -> Dims | None:
    result: Dims = ()
    for dims in shapes:
        if dims is None:
            return None
        if not result or not dims or dims is result:
            result = result or dims
            continue
        extra = len(dims) - len(result)
        result = tuple(map(_broadcast_size, (1,) * extra + result, (1,) * -extra + dims))
    return result


def _broadcast_size(a: Any, b: Any) -> Any:
    if isinstance(a, int):
        return b if a == 1 else a
    if isinstance(b, int):
        return a if b == 1 else b
    return a if a is b else None if a is None or b is None else broadcast_size(a, b)


@rule("Reshape")
def reshaped_dims(x: Value, shape: Value, allowzero: int = 0) -> Any:
    sizes = entries(shape)
    if sizes is None or x.dims is None:
        return None
    dims = [x.dims[at] if same_size(size, 0) and not allowzero else size for at, size in enumerate(sizes)]
    for at, size in enumerate(dims):
        if same_size(size, -1):
            dims[at] = _quotient(x.dims, dims[:at] + dims[at + 1 :])
    return tuple(dims)


def _quotient(above: Sequence[Any], below: Sequence[Any]) -> Any:
    """prod(above) / prod(below)"""
    left, right = list(above), []
    for size in below:
        match = next((at for at, other in enumerate(left) if same_size(size, other)), None)
        if match is None:
            right.append(size)
        else:
            del left[match]
    if len(left) == 1 and not right:
        return left[0]

    def divide(*formulas: Formula) -> Formula | None:
        top, bottom = (
            math.prod(f, start=Formula.of(1)) for f in (formulas[: len(left)], formulas[len(left) :])
        )
        return exact_quotient(top, bottom) or (floor_divide(top, bottom) if bottom.terms else None)

    return _derive(divide, *left, *right)


@rule("Expand")
def _expanded(x: Value, shape: Value) -> Dims | None:
    return broadcast_dims(x.dims, entries(shape))


@rule("Transpose")
def _transposed(x: Any, perm: Sequence[int] | None = None) -> Dims | None:
    return tuple(x.dims[axis] for axis in perm) if perm and sorted(perm) == [*range(x.rank)] else None


@rule("MatMul")
def _multiplied(a: Any, b: Any) -> Dims | None:
    if min(a.rank, b.rank) < 2:
        return None
    return (*(broadcast_dims(a.dims[:-2], b.dims[:-2]) or ()), a.dims[-2], b.dims[-1])


@rule("Range")
def _counted(start: Value, limit: Value, delta: Value, **_: Any) -> Any:
    (step,) = entries(delta) or (0,)
    if start.dtype != torch.int64 or not isinstance(step, int) or not step:
        return None
    if limit.is_size and entries(start) == (0,) and step == 1:
        return (limit,)
    return (_derive(lambda a, b: _steps((b - a) * (1 if step > 0 else -1), abs(step)), start, limit),)


def _steps(span: Formula, step: int) -> Formula:
    return floor_divide(facts().positive(span) + (step - 1), Formula.of(step))


def onnx_slice(start: int, stop: int, step: int, size: int) -> range:
    """The positions that Slice takes. Going backwards, it clamps `start` to 0 where Python does not."""
    return range(size)[max(start, -size) : stop : step]


@rule("Slice")
def _sliced(x: Any, starts: Value, ends: Value, axes: Any = None, steps: Any = None) -> Any:
    if axes is None or axes.const is None:
        return None
    dims = list(x.dims)
    ones = (1,) * axes.const.size
    bounds = [entries(v) or (None,) * len(ones) if v is not None else ones for v in (starts, ends, steps)]
    for axis, *numbers in zip(axes.const.tolist(), *bounds):
        numbers.append(dims[axis])
        is_static = all(isinstance(n, int) for n in numbers)
        dims[axis] = len(onnx_slice(*numbers)) if is_static else _derive(_slice_length, *numbers)
    return tuple(dims)


def _slice_length(start: Formula, stop: Formula, step: Formula, size: Formula) -> Formula | None:
    def position(bound: Formula) -> Formula | None:
        number, is_negative = bound.constant or 0, facts().is_negative(bound)
        if abs(number) > _FAR:
            return size if number > 0 else Formula({})
        return None if is_negative is None else facts().positive(size + bound) if is_negative else bound

    by = step.constant or 0
    if by < 0 and start.constant == -1 and (stop.constant or 0) < -_FAR:  # the whole axis, backwards
        return _steps(size, -by)
    first, last = position(start), position(stop)
    if by <= 0 or first is None or last is None:
        return None
    if (stop.constant or 0) < 0 and stop.constant > -_FAR and first is start:  # type: ignore[operator]
        return _steps(size + stop - first, by)
    return _steps(facts().minimum(size, last) - first, by)


@rule("Concat")
def _joined(*parts: Any, axis: int) -> Any:
    rank = parts[0].rank
    if any(x.rank != rank for x in parts) or not -rank <= axis < rank:
        return None
    columns = list(zip(*(x.dims for x in parts)))
    dims = [min(sizes, key=lambda n: 0 if isinstance(n, int) else 1 + (n is None)) for sizes in columns]
    is_static = all(isinstance(n, int) for n in columns[axis])
    dims[axis] = sum(columns[axis]) if is_static else _derive(lambda *sizes: sum(sizes), *columns[axis])  # type: ignore[arg-type, return-value]
    return tuple(dims)


@rule("Pad")
def _padded(x: Any, pads: Value, _value: Any = None, axes: Any = None, **_: Any) -> Any:
    amounts, named = entries(pads), range(x.rank) if axes is None else entries(axes)
    if amounts is None or named is None:
        return None
    dims = list(x.dims)
    for axis, before, after in zip(named, amounts, amounts[len(named) :]):
        if not (same_size(before, 0) and same_size(after, 0)):
            dims[axis] = _derive(lambda n, a, b: n + a + b, dims[axis], before, after)
    return tuple(dims)


@rule("Tile")
def _tiled(x: Any, repeats: Value) -> Any:
    counts = entries(repeats)
    return counts and tuple(_derive(Formula.__mul__, *pair) for pair in zip(x.dims, counts))


@rule("Resize")
def _resized(x: Any, _roi: Any = None, scales: Any = None, sizes: Any = None, **attributes: Any) -> Any:
    given = entries(scales if sizes is None else sizes)
    if given is None or attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    dims = list(x.dims)
    for axis, n in zip(attributes.get("axes", range(x.rank)), given):
        if sizes is not None:
            dims[axis] = n
        elif n == int(n):
            dims[axis] = _derive(Formula.__mul__, dims[axis], int(n))
        elif isinstance(dims[axis], int):
            return None
        else:
            dims[axis] = None
    return tuple(dims)


def _windows(x: Any, taps: Sequence[Any], attributes: dict[str, Any]) -> list[tuple[Any, ...]] | None:
    """For each spatial axis: its size, the window's span, the stride and the padding of both ends."""
    count = x.rank - 2
    if "auto_pad" in attributes or attributes.get("ceil_mode") or not all(isinstance(n, int) for n in taps):
        return None
    pads, gaps = attributes.get("pads", (0,) * 2 * count), attributes.get("dilations", (1,) * count)
    spans = [gap * (n - 1) + 1 for gap, n in zip(gaps, taps)]
    margins = [before + after for before, after in zip(pads, pads[count:])]
    return list(zip(x.dims[2:], spans, attributes.get("strides", (1,) * count), margins))


def _window_count(size: Formula, span: Formula, stride: Formula, margin: Formula) -> Formula:
    return floor_divide(size + margin - span, stride) + 1


@rule("Conv")
def _convolved(x: Any, kernel: Any, _bias: Any = None, **attributes: Any) -> Any:
    axes = _windows(x, kernel.dims[2:], attributes)
    return axes and (x.dims[0], kernel.dims[0], *(_derive(_window_count, *axis) for axis in axes))


@rule("MaxPool", "AveragePool", "LpPool")
def _pooled(x: Any, **attributes: Any) -> Any:
    axes = _windows(x, attributes["kernel_shape"], attributes)
    return axes and (*x.dims[:2], *(_derive(_window_count, *axis) for axis in axes))


@rule("ConvTranspose")
def _spread(x: Any, kernel: Any, _bias: Any = None, **attributes: Any) -> Any:
    axes = None if "output_shape" in attributes else _windows(x, kernel.dims[2:], attributes)
    length = lambda size, span, stride, margin, extra: (size - 1) * stride + span - margin + extra
    extras = attributes.get("output_padding", (0,) * x.rank)
    return axes and (
        x.dims[0],
        _derive(Formula.__mul__, kernel.dims[1], attributes.get("group", 1)),
        *(_derive(length, *axis, extra) for axis, extra in zip(axes, extras)),
    )


def split_dims(x: Any, split: Value | None = None, axis: int = 0, **_: Any) -> list[Dims] | None:
    """One for each piece."""
    sizes, axis = split is not None and entries(split), axis % x.rank
    return [(*x.dims[:axis], size, *x.dims[axis + 1 :]) for size in sizes] if sizes else None
