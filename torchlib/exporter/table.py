"""The bridge to `torch.onnx.export`: our ops in its translation table, and its tables in our export."""

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir
import onnxscript.evaluator
import torch

from torchlib._torch import (
    OpOverload,
    is_composite,
    pytree,
    schema_of,
    stock_op_names,
    stock_recorder,
    stock_tensor,
)
from torchlib.authoring.overload import arguments_of, name_of, target_of
from torchlib.authoring.registry import all_overloads, overloads_of
from torchlib.authoring.scripting import evaluating
from torchlib.authoring.types import Weak
from torchlib.capture.aliasing import Cell
from torchlib.capture.decomposition import decomposer
from torchlib.capture.fx.walk import example_of, static
from torchlib.capture.layout import STRIDED
from torchlib.capture.tracer.numbers import Depends
from torchlib.capture.tracer.tracer import Tracer
from torchlib.capture.tracer.translation import translate as translate_op
from torchlib.errors import RegistrationError
from torchlib.graph import dtypes
from torchlib.graph.builder import Builder
from torchlib.graph.context import builder
from torchlib.graph.control import CHECK_FAILED
from torchlib.graph.inlining import Replay
from torchlib.graph.lowering import Lowering
from torchlib.graph.sizes import name_size
from torchlib.graph.target import Target
from torchlib.graph.tensors import at_boundary, cast, const
from torchlib.graph.value import Complex, Scope, Value
from torchlib.passes.pipeline import finish
from torchlib.targets import find_target


def translation_table(target: str = "onnxruntime") -> dict[Any, Callable[..., Any]]:
    """For `torch.onnx.export(..., custom_translation_table=...)`. It holds the ops registered so far."""
    chosen = find_target(target)
    table = {op: _entry(op, chosen) for op in _stock_aliases()}
    for name in dict.fromkeys(overload.op_name for overload in all_overloads()):
        try:
            op = target_of(name)
        except RegistrationError:  # of a library that is not imported
            continue
        if not _needs_its_decomposition(name, op):
            table[op] = _entry(op, chosen)
    return table


_stock_op_names = functools.cache(stock_op_names)


@functools.cache
def _stock_aliases() -> list[Any]:
    """Ops such as `divide`, which the exporter would keep for its own translation and we decompose."""
    names = sorted(
        name for name in _stock_op_names() if str(name).startswith("aten::") and not overloads_of(name)
    )
    composites = filter(is_composite, map(target_of, names))
    return [op for op in composites if [str(result.type) for result in schema_of(op).returns] == ["Tensor"]]


_ENDS_IN_A_CHECK = {
    "aten::inverse",
    *(f"aten::linalg_{name}" for name in ("inv", "solve", "tensorinv", "tensorsolve")),
    *(f"aten::linalg_{name}" for name in ("cholesky", "lu_factor", "ldl_factor")),
}
"""Ops that decompose to `_linalg_check_errors`, a side effect that `torch.onnx.export` cannot translate."""


def _needs_its_decomposition(name: str, op: Any) -> bool:
    """The table is never asked about complex inputs, yet listing an op stops it being decomposed."""
    if name in _ENDS_IN_A_CHECK:
        return False
    overloads = overloads_of(name)
    if decomposer(op) is None or op.name() in _stock_op_names() or not all(o.is_builtin for o in overloads):
        return False
    inputs = (p.annotation.tensor for o in overloads for p in o.parameters if p.annotation.tensor)
    return any(tensor.allowed & dtypes.COMPLEX for tensor in inputs)


@functools.cache
def _entry(op: Any, target: Target) -> Callable[..., Any]:
    def translate(*args: Any, **kwargs: Any) -> Any:
        return _translate_for_stock(op, target, args, kwargs)

    # The exporter analyses the signature of every entry on every export, and has no use for the result.
    translate.__annotations__ = {}
    vars(translate).update(__signature__=inspect.Signature(), torchlib_target=target)
    return translate


_SYMBOLIC = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}
_STREAMS = itertools.count(1)
"""Shared by all exports, since a table entry cannot tell which model it is in, or whether it is the first."""


def _translate_for_stock(op: Any, target: Target, args: Any, kwargs: Any) -> Any:
    """Build one op in a builder of its own, then hand its nodes to the exporter's recorder."""
    recorder = onnxscript.evaluator.default()
    local, tracer, adopted = Builder(recorder.opset.version, target), Tracer(), []
    local.streams = _STREAMS
    sizes: dict[
        Any, Value
    ] = {}  # by PyTorch's expression, so that sizes that it knows to be equal are one value

    def adopt(x: Any) -> Any:
        if not isinstance(x, ir.Value):
            return x
        example = _example_of(x)
        x = _unrounded(x) if isinstance(example, torch.SymFloat) else x
        dims = tuple(d if isinstance(d, int) else None for d in x.shape or ())
        value = Value(dtypes.to_torch(x.dtype), dims, local.root)
        value.foreign = x
        adopted.append(value)
        if type(example) in _SYMBOLIC:
            value = cast(value, _SYMBOLIC[type(example)])
            return Weak(share(name_size(value), example) if isinstance(example, torch.SymInt) else value)
        if isinstance(example, torch.Tensor):
            value.dims = tuple(share(value.size(axis), size) for axis, size in enumerate(example.shape))
        return value

    def share(size: Any, traced: Any) -> Any:
        if not isinstance(size, Value) or static(traced) is not None:
            return static(traced) if isinstance(size, Value) else size
        size.hint = traced.node.hint
        return sizes.setdefault(traced.node.expr, size)

    with local.active():
        arguments = arguments_of(name_of(op))
        args = [_from_stock(x, argument.type) for x, argument in zip(args, arguments)]
        kwargs = {a.name: _from_stock(kwargs[a.name], a.type) for a in arguments if a.name in kwargs}
        example = _example_of(args[0]) if name_of(op) in STRIDED else None
        args, kwargs = pytree.tree_map(adopt, (args, kwargs))
        if example is None:
            result = translate_op(tracer, op, args, kwargs)
        else:
            cell = Cell(args[0], example_of(example), Depends.VALUES, is_row_major=False)
            with tracer.active():
                result = tracer.layout.address(name_of(op), cell, args[0], args[1:], kwargs)
        items = result if isinstance(result, list | tuple) else [result]
        values = [y if isinstance(y, Value) else const(0 if y is None else y) for y in items]
        if _returns_number(op):  # the exporter declares every Python float as float32
            values = [cast(y, torch.float32) if y.dtype == torch.float64 else y for y in values]
        finish(list(map(at_boundary, values)))
    outputs = _record(local, adopted, recorder)
    for output, y in zip(outputs, values):
        if isinstance(y, Complex):
            output.type = None  # or the exporter leaves the last axis of 2 out of its shape
    return outputs if isinstance(result, list | tuple) else outputs[0]


def _returns_number(op: Any) -> bool:
    schema = schema_of(op)
    return schema is None or [str(result.type) for result in schema.returns] == ["number"]


def _unrounded(x: ir.Value) -> ir.Value:
    """A Python float as it was before it was rounded for the exporter."""
    producer = x.producer()
    source = producer.inputs[0] if producer and producer.op_type == "Cast" else None
    return source if source is not None and source.dtype == ir.DataType.DOUBLE else x


def _example_of(x: ir.Value) -> Any:
    producer = x.producer()
    node = (producer.meta if producer else x.meta).get("node")
    return node.meta.get("val") if node and node.name == x.name else None


def _from_stock(x: Any, schema_type: str) -> Any:
    """Undo the exporter's spelling of dtypes, devices, layouts and memory formats."""
    if "ScalarType" in schema_type and x is not None:
        return None if x == -1 else dtypes.to_torch(x)
    if isinstance(x, str) and "Device" in schema_type:
        return torch.device("cpu")
    if isinstance(x, str) and ("Layout" in schema_type or "MemoryFormat" in schema_type):
        return getattr(torch, x.removeprefix("torch."))
    return x


class _StockLowering(Lowering):
    """Makes the exporter's kind of value, and leaves the naming to its graph."""

    def __init__(self, local: Builder, opset: Any) -> None:
        super().__init__(local, lambda _: "")
        self.make_value, self.names_sizes = functools.partial(stock_tensor, opset), False
        self.depth = 0

    def graph(self, scope: Scope, name: str) -> ir.Graph:
        self.depth += 1
        lowered = super().graph(scope, name)
        self.depth -= 1
        return lowered

    def unique(self, name: str) -> Any:
        if name.startswith(CHECK_FAILED):
            return name
        # A subgraph would number its values from 0 again, and so shadow those around it.
        return super().unique(f"torchlib/{name}") if self.depth and name != "const" else None


def _record(local: Builder, adopted: list[Value], recorder: Any) -> list[ir.Value]:
    lowering = _StockLowering(local, recorder.opset)
    lowering.values.update({id(value): value.foreign for value in adopted})
    nodes, outputs = lowering.body(local.root)
    for constant in lowering.initializers:
        attribute = ir.Attr("value", ir.AttributeType.TENSOR, constant.const_value)
        recorder.nodes.append(
            ir.Node("", "Constant", [], [attribute], outputs=[constant], version=local.opset)
        )
    recorder.nodes += nodes
    return outputs


def overrides_from(table: Mapping[Any, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """A `custom_translation_table` as functions that the tracer can call."""
    for op, function in table.items():
        if not callable(function) or (hasattr(op, "overloads") and not isinstance(op, OpOverload)):
            raise TypeError(
                f"custom_translation_table must map one overload, such as {op}.default, to one function"
            )
    return {
        name_of(op): functools.partial(_call_stock_style, function)
        for op, function in table.items()
        if not hasattr(function, "torchlib_target")
    }


def _call_stock_style(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Record a function as `torch.onnx.export` would, then replay its nodes through the builder."""
    opset = onnxscript.values.Opset("", builder().opset)
    recorder, known = stock_recorder(opset), {}

    def to_stock(x: Any) -> Any:
        x = x.value if isinstance(x, Weak) else x
        if isinstance(x, Value):
            x = at_boundary(x)
            shape = ir.Shape([d.symbol if isinstance(d, Value) else d for d in x.dims])
            stand_in = stock_tensor(opset, shape=shape, type=ir.TensorType(dtypes.to_onnx(x.dtype)))
            known[stand_in] = x
            return stand_in
        if isinstance(x, torch.device | torch.layout | torch.memory_format):
            return str(x)
        return dtypes.to_onnx(x) if isinstance(x, torch.dtype) else x

    args, kwargs = pytree.tree_map(to_stock, (args, kwargs))
    if kwargs.get("dtype", 0) is None:
        kwargs["dtype"] = -1
    with evaluating(recorder):
        result = function(*args, **kwargs)
    functions = {identifier: called.function_ir for identifier, called in recorder.functions.items()}
    is_list = isinstance(result, list | tuple)
    outputs = Replay(known, {}, functions).run(recorder.nodes, result if is_list else [result])
    return outputs if is_list else outputs[0]
