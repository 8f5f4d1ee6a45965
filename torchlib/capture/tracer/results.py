"""A translation's results as traced tensors, checked against those that PyTorch gives for the example."""

import math
from typing import Any

import torch

from torchlib._torch import pytree, schema_of
from torchlib.authoring.overload import name_of
from torchlib.capture import layout
from torchlib.capture.aliasing import Cell, View, ViewOp, base_name
from torchlib.capture.tracer import translation, writes
from torchlib.capture.tracer.calls import Call
from torchlib.capture.tracer.examples import Example
from torchlib.capture.tracer.numbers import Number, wrap
from torchlib.capture.tracer.tensor import Traced, device_of
from torchlib.errors import UnsupportedError
from torchlib.graph import dtypes
from torchlib.graph.context import builder
from torchlib.graph.tensors import cast
from torchlib.graph.value import Value


def traced_results(call: Call, values: Any) -> Any:
    if not call.gives_tensors:
        return _number(call, values)
    expected = call.expected(_count_elements(values))
    if call.step.autocast:
        values = translation.with_autocast(call, values, expected)
    is_static = not call.is_dynamic
    if expected is None or _mismatch(values, expected):
        # The sizes may depend on values, or a meta kernel may be wrong. The real kernel has the last word.
        expected, is_static = call.really_expected(values), False
        values = _conformed(values, expected) if type(expected) is list else values
        if not call.is_imagined and (fault := _mismatch(values, expected)):
            raise UnsupportedError(fault)
    if type(expected) is Example:
        return _hold(call, values, expected, None, is_static)
    held = [
        _hold(call, value, example, at, is_static)
        for at, (value, example) in enumerate(zip(values, expected))
    ]
    return held if len(schema_of(call.step.target).returns) == 1 else tuple(held)


def stand_ins(call: Call, expected: Any) -> Any:
    """What a call that could not be translated would have given, so that later blockers are found too."""
    if type(expected) is not Example:
        return expected and [stand_ins(call, item) for item in expected]
    dtype = expected.dtype if expected.dtype in dtypes.ALL else torch.float32
    value = cast(Value(dtype.to_real(), (None,) * len(expected.shape), builder().scope), dtype)
    call.tracer.learn_sizes(value, expected, not call.is_dynamic)
    return call.tracer.tensor(value, expected._replace(source=None), call.depends, call.device)


def _number(call: Call, value: Any) -> Any:
    return wrap(Number(value, None, call.depends)) if isinstance(value, Value) else value


def _hold(call: Call, value: Any, example: Any, item: int | None, is_static: bool) -> Any:
    """`item` is the place of this result among several."""
    if type(example) is list:
        return [_hold(call, y, expected, None, is_static) for y, expected in zip(value, example)]
    if example is None:
        return _number(call, value)
    if value is not None:
        call.tracer.learn_sizes(value, example, is_static)
    name = base_name(call.step.target)
    source = None if name == "lift_fresh" else example.source  # `torch.tensor` makes new memory each time
    unknown_layout = next((x.unknown_layout for x in call.cells if x.unknown_layout), None)
    is_doubtful = bool(call.is_dynamic or unknown_layout) and name in layout.COPIES_IF_NEEDED
    if source is None:
        cell = Cell(value, example, call.depends, call.is_row_major and example.is_row_major)
    else:
        is_doubtful = is_doubtful and not layout.is_plain(call.cells[0])
        is_itself = (
            example.is_source and value is call.operands[source] and (not is_doubtful or name == "flatten")
        )
        if is_itself and call.device == device_of(call.tensors[source]):
            return call.tensors[source]
        cell = _view(call, value, example, source, item)
    if (call.is_imagined or unknown_layout) and not layout.is_plain(cell):
        site = unknown_layout or call.tracer.regions[-1].site
        cell.unknown_layout = None if name in layout.ALWAYS_CONTIGUOUS else site
    result = Traced(call.tracer, cell, example, call.device)
    if is_doubtful:
        writes.doubt(call, result)
    return result


def _view(call: Call, value: Value, example: Example, source: int, item: int | None) -> View:
    tracer, target, args, kwargs = call.tracer, call.step.target, call.args, call.kwargs
    viewed, original, name = call.cells[source], call.operands[source], name_of(target)

    def apply(parent: Value) -> Any:
        if name in layout.READS:
            return tracer.layout.address(name, viewed, parent, args[1:], kwargs)
        swapped = pytree.tree_map(lambda x: parent if x is original else x, list(args))
        return translation.translate(tracer, target, swapped, kwargs)

    viewed.base.depends = max(viewed.base.depends, call.depends)
    parent = layout.owner_of(viewed) if name in layout.READS else viewed
    return View(value, example, parent, ViewOp(target, args[1:], kwargs, apply, call.probe, viewed, item))


def _count_elements(values: Any) -> float:
    """In the example. Infinite if the translation does not tell."""
    if isinstance(values, list | tuple):
        return sum(map(_count_elements, values))
    if not isinstance(values, Value):
        return 0
    hints: Any = values.hints
    return math.inf if hints is None or None in hints else math.prod(hints)


def _conformed(values: Any, expected: list[Any]) -> Any:
    """Eager kernels and PyTorch's decompositions disagree on some results that only serve the backward pass.

    They are empty where they were not asked for, and saved statistics may be in the input's precision.
    """

    def conform(value: Any, example: Any) -> Any:
        if type(example) is not Example or not isinstance(value, Value) or not _mismatch(value, example):
            return value
        is_float = value.dtype.is_floating_point and example.dtype.is_floating_point
        return None if example.shape == (0,) else cast(value, example.dtype) if is_float else value

    if not isinstance(values, list | tuple) or len(values) != len(expected):
        return values
    return [*values[:1], *map(conform, values[1:], expected[1:])]


def _mismatch(value: Any, expected: Any) -> str | None:
    """How a translation's results differ from PyTorch's in number, dtype or shape."""
    if type(expected) is list:
        if not isinstance(value, list | tuple) or len(value) != len(expected):
            return f"the translation gives {value}, where PyTorch gives {len(expected)} results"
        return next(filter(None, map(_mismatch, value, expected)), None)
    if expected is None or value is None:
        return None
    if isinstance(value, Value) and value.dtype in (None, expected.dtype) and expected.admits(value.hints):
        return None
    return (
        f"the translation gives {value}, where PyTorch gives {dtypes.name(expected.dtype)}{[*expected.shape]}"
    )
