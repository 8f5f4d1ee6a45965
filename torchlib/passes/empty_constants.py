"""Making empty constants at run time, because OpenVINO reads a stored tensor without elements as a scalar.

float[2, 0]  ->  Expand(0, [2, 0])
"""

import functools
from typing import Any

from torchlib.graph.context import builder
from torchlib.graph.signatures import signature
from torchlib.graph.tensors import const
from torchlib.graph.value import Node, Scope, Value


def expand_empty_constants() -> None:
    root, runs = builder().root, builder().target.dtypes("Expand", builder().opset) or {}

    @functools.cache
    def made(x: Value) -> Value:
        if x.dtype not in runs["T"]:
            return x
        empty = builder().bare("Expand", [const(0, x.dtype), const(x.shape)], x.dtype, x.dims)
        root.nodes.insert(0, root.nodes.pop())
        return empty

    def visit(scope: Scope) -> None:
        scope.outputs = [made(y) if _is_empty(y) else y for y in scope.outputs]
        for node in list(scope.nodes):
            if any(map(_is_empty, node.inputs)):
                inputs: list[Any] = list(node.inputs)
                node.inputs = [
                    made(x) if _is_empty(x) and _is_data(node, at) else x for at, x in enumerate(inputs)
                ]
            for body in node.bodies:
                visit(body)

    if any(map(_is_empty, builder().constants.values())):
        visit(root)


def _is_empty(x: Value | None) -> bool:
    return x is not None and x.const is not None and not x.const.size


def _is_data(node: Node, position: int) -> bool:
    """Unlike a shape or a list of axes, which has to stay a constant."""
    found = None if node.domain else signature(node.op_type)
    return found is not None and len(found.allowed[found.variable(position)]) > 1
