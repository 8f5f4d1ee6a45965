"""Turning the builder's graph into `onnx_ir`, leaving out whatever no output needs."""

import collections
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from torchlib.graph import dtypes, opsets
from torchlib.graph.builder import Builder
from torchlib.graph.signatures import signature
from torchlib.graph.value import Care, Node, Scope, Value, count_uses
from torchlib.graph.weights import Weight


class Lowering:
    """Lowers one builder's scopes. `prefix` gives a node's name its start, from its origin."""

    def __init__(self, builder: Builder, prefix: Callable[[Any], str], reserved: Iterable[str] = ()) -> None:
        self.builder, self.prefix = builder, prefix
        self.make_value: Callable[..., ir.Value] = ir.Value
        self.names_sizes = True
        self.metadata: Callable[[Any], dict[str, str]] | None = None
        self.values: dict[int, ir.Value] = {}
        self.initializers: list[ir.Value] = []
        self._names = collections.Counter(reserved)
        self._uses = count_uses(builder.root)

    def unique(self, name: str) -> str:
        candidate = name
        while candidate in self._names:
            candidate = f"{name}_{self._names[name]}"
            self._names[name] += 1
        self._names[candidate] = 1
        return candidate

    def graph(self, scope: Scope, name: str) -> ir.Graph:
        inputs = [self._input(x, name) for x in scope.inputs]
        nodes, outputs = self.body(scope)
        return ir.Graph(inputs, outputs, nodes=nodes, name=name)

    def _input(self, x: Value, graph_name: str) -> ir.Value:
        if x.weight is not None:  # state, which the caller may feed
            return self._value(x)
        return self._declare(x, x.name or self.unique(f"{graph_name}/input"))

    def body(self, scope: Scope) -> tuple[list[ir.Node], list[ir.Value]]:
        """The scope's nodes, and outputs that are each made by one of them."""
        nodes = []
        for node in scope.nodes:
            if node.is_alias:
                self._alias(*node.outputs, *node.inputs)
            elif node.is_needed(self._uses):
                nodes.append(self._node(node))
        own, outputs = set(nodes), dict[ir.Value, None]()
        for x in scope.outputs:
            lowered = self._value(x)
            if lowered.producer() not in own or lowered in outputs:
                copy = self.make_value(name=self.unique("Identity"), type=lowered.type, shape=lowered.shape)
                nodes.append(ir.Node("", "Identity", [lowered], outputs=[copy], name=copy.name))
                lowered = copy
            outputs[lowered] = None
        return nodes, list(outputs)

    def _alias(self, y: Value, x: Any) -> None:
        if id(y) in self._uses or id(x) in self.values:
            self.values[id(y)] = self._value(x)

    def _node(self, node: Node) -> ir.Node:
        name = self.unique(node.name or f"{self.prefix(node.origin)}{node.op_type}")
        found = None if node.domain else signature(node.op_type, self.builder.opset)
        outputs = list(node.outputs)
        optional = len(found.output_variables) - found.required_outputs if found else 0
        while (
            found
            and optional
            and len(outputs) > max(found.required_outputs, 1)
            and id(outputs[-1]) not in self._uses
        ):
            outputs.pop()
        spelled = node.inputs, node.attributes
        operands, named = (
            spelled
            if node.care is Care.VERBATIM
            else opsets.respell(node.op_type, *spelled, self.builder.opset)
        )
        inputs = [None if x is None else self._value(x) for x in operands]
        attributes = [
            self._attribute(key, given, found and found.attributes[key], name) for key, given in named.items()
        ]
        stem = self.unique("check") if node.name else name
        lowered = [
            self._declare(y, self.unique(f"{stem}:{at}") if at else stem) for at, y in enumerate(outputs)
        ]
        version = self.builder.domains.get(node.domain, self.builder.opset)
        metadata = self.metadata(node.origin) if self.metadata else None
        return ir.Node(
            node.domain,
            node.op_type,
            inputs,
            attributes,
            outputs=lowered,
            name=name,
            version=version,
            metadata_props={**(metadata or {}), **node.metadata} if node.metadata else metadata,
        )

    def _attribute(self, name: str, given: Any, kind: Any, owner: str) -> ir.Attr:
        if isinstance(given, Scope):
            return ir.AttrGraph(name, self.graph(given, f"{owner}/{name}"))
        if isinstance(given, Value):
            return ir.AttrTensor(name, ir.Tensor(np.asarray(given.const)))
        if isinstance(given, torch.dtype):
            return ir.AttrInt64(name, int(dtypes.to_onnx(given)))
        if kind is None:
            return ir.convenience.convert_attribute(name, given)
        return ir.Attr(name, ir.AttributeType(int(kind)), given)

    def _value(self, x: Value) -> ir.Value:
        if id(x) not in self.values:
            value = self._declare(x, x.name or self.unique("const"))
            stored: Any = ir.Tensor(x.const) if x.const is not None else x.weight
            value.const_value = stored = Weight(stored) if isinstance(stored, torch.Tensor) else stored
            stored.name = value.name
            self.initializers.append(value)
        return self.values[id(x)]

    def _size(self, size: Value) -> str | None:
        """A size inside a branch or a loop may differ from step to step, so it has no name."""
        return size.symbol if self.names_sizes and size.scope is self.builder.root else None

    def _declare(self, x: Value, name: str) -> ir.Value:
        kind: Any = None if x.dtype is None else ir.TensorType(dtypes.to_onnx(x.dtype))
        dims = x.declared_dims or x.dims
        shape = (
            None if dims is None else ir.Shape([self._size(d) if isinstance(d, Value) else d for d in dims])
        )
        value = self.values[id(x)] = self.make_value(
            name=name, type=ir.SequenceType(kind) if x.is_sequence else kind, shape=shape
        )
        return value
