"""Replaying ONNX functions and nodes through the builder, so that they are typed and folded too."""

import collections
import operator
import re
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import onnx_ir as ir

from torchlib._onnxscript import CALLEE, HELPER_DOMAIN, LITERAL
from torchlib.errors import UnsupportedError
from torchlib.graph.context import builder
from torchlib.graph.control import branch, loop
from torchlib.graph.inference import Type
from torchlib.graph.tensors import const
from torchlib.graph.value import Node, Value

_ON_PYTHON_VALUES: dict[str, Any] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Equal": operator.eq,
    "Identity": lambda x: x,
}
"""Keeps arithmetic on attributes and literals at full precision, and free to take any dtype."""


def inline(function: ir.Function, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
    """The outputs of a function. Inputs may be values, Python numbers or None."""
    defaults = {name: attribute.value for name, attribute in function.attributes.items()}
    known = dict.fromkeys(function.inputs) | dict(zip(function.inputs, inputs))
    return Replay(known, defaults | dict(attributes)).run(function, function.outputs)


def emit_foreign(
    domain: str, version: int, op_type: str, inputs: Any, attributes: Any, count: int
) -> list[Any]:
    """A node of another domain. Nothing is known of its outputs until the exporter types them."""
    builder().domains[domain] = version
    values = [x if x is None or isinstance(x, Value) else const(ir.tensor(x).numpy()) for x in inputs]
    return list(
        builder().append(Node(op_type, values, attributes, domain=domain), [Type(None, None)] * count)
    )


class Replay:
    def __init__(
        self,
        known: MutableMapping[ir.Value, Any],
        attributes: Mapping[str, Any],
        functions: Mapping[Any, ir.Function] | None = None,
    ) -> None:
        self.known, self.attributes, self.functions = known, attributes, functions or {}

    def run(self, nodes: Iterable[ir.Node], outputs: Iterable[ir.Value]) -> list[Any]:
        for node in nodes:
            results = self._node(node, [None if x is None else self._read(x) for x in node.inputs])
            self.known.update(zip(node.outputs, results))
        return [self._read(output) for output in outputs]

    def _read(self, x: ir.Value) -> Any:
        return self.known[x] if x in self.known or x.const_value is None else const(x.const_value.numpy())

    def _subgraph(self, graph: ir.Graph, inputs: Sequence[Any] = ()) -> list[Any]:
        known = collections.ChainMap(dict(zip(graph.inputs, inputs)), self.known)
        return Replay(known, self.attributes, self.functions).run(graph, graph.outputs)

    def _node(self, node: ir.Node, inputs: list[Any]) -> Sequence[Any]:
        if LITERAL in node.meta:
            return [node.meta[LITERAL]]
        named = {
            n: self.attributes[a.ref_attr_name] if a.ref_attr_name else a.value
            for n, a in node.attributes.items()
        }
        op_type, callee = node.op_type, node.meta.get(CALLEE)
        if function := self.functions.get(node.op_identifier()):
            return inline(function, inputs, named)
        if callee and hasattr(callee, "function_ir"):
            return inline(callee.function_ir, inputs, named)
        if node.domain == HELPER_DOMAIN:
            result = node.meta[CALLEE].function(*inputs, **named)
            return result if len(node.outputs) > 1 else [result]
        if node.domain:
            return emit_foreign(node.domain, node.version or 1, op_type, inputs, named, len(node.outputs))
        if op_type == "Constant" and any(a.ref_attr_name for a in node.attributes.values()):
            return list(named.values())
        if op_type == "CastLike" and not isinstance(inputs[0], Value):
            return [const(inputs[0], inputs[1].dtype.to_real()) if self._takes_dtype(*inputs) else inputs[0]]
        if op_type in _ON_PYTHON_VALUES and all(isinstance(x, int | float | complex | str) for x in inputs):
            return [_ON_PYTHON_VALUES[op_type](*inputs)]
        if op_type == "If":
            return self._if(node, inputs[0], named["then_branch"], named["else_branch"])
        if op_type == "Loop":
            return self._loop(named["body"], *inputs)
        if any(isinstance(given, ir.Graph) for given in named.values()):
            raise UnsupportedError(f"{op_type} cannot be used in an op function; use a loop")
        if op_type == "Split" and len(inputs) == 1:
            named["num_outputs"] = len(node.outputs)
        result = builder().emit(op_type, inputs, named)
        return result if isinstance(result, tuple) else [result]

    @staticmethod
    def _takes_dtype(number: Any, like: Any) -> bool:
        return isinstance(like, Value) and like.dtype is not None and not isinstance(number, complex)

    def _if(self, node: ir.Node, condition: Any, then: ir.Graph, otherwise: ir.Graph) -> list[Any]:
        order = _by_variable(node.outputs)

        def run(graph: ir.Graph) -> list[Any]:
            outputs = self._subgraph(graph)
            return [outputs[at] for at in order]

        results = branch(condition, lambda: run(then), lambda: run(otherwise))
        return [results[order.index(at)] for at in range(len(order))]

    def _loop(self, graph: ir.Graph, count: Any, go: Any = None, *state: Any) -> list[Any]:
        order = _by_variable(graph.inputs[2:])

        def restore(values: Sequence[Any]) -> list[Any]:
            return [values[order.index(at)] for at in range(len(order))] + list(values[len(order) :])

        def body(index: Value, going: Value, *carried: Value) -> list[Any]:
            going, *outputs = self._subgraph(graph, [index, going, *restore(carried)])
            return [going, *(outputs[at] for at in order), *outputs[len(order) :]]

        initial = [True if go is None else go, *(state[at] for at in order)]
        return restore(loop(count, body, initial, proceed=lambda going, *_: going, resizes=True)[1:])


def _by_variable(values: Sequence[ir.Value]) -> list[int]:
    """ONNX Script orders a block's variables by hash, which would make files differ between runs."""
    return sorted(range(len(values)), key=lambda at: re.sub(r"_\d+$", "", values[at].name or ""))
