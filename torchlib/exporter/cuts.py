"""Cuts of a dynamic axis, whose traced length is wrong when the axis is too short.

To sympy every size is positive, so the trace gives `x[1:]` the length `n - 1` and `x[:1]` the length 1.
The cut itself is right at any size. What is computed from its length is not.
"""

import operator
from collections.abc import Iterator
from typing import Any

import sympy
import torch

from torchlib._torch import pytree
from torchlib.exporter.assumptions import NOT_EMPTY
from torchlib.exporter.squeezing import on_the_way_out

_CUTS = (torch.ops.aten.slice, torch.ops.aten.slice_copy, torch.ops.aten.diff, torch.ops.aten.tensor_split)


def assumed_by_cuts(module: torch.fx.GraphModule) -> Iterator[Any]:
    """The conditions under which the lengths that the graph relies on are true."""
    graphs = [part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule)]
    nodes = [node for graph in graphs for node in graph.nodes]
    lengths = {}
    for source, piece in _pieces(nodes):
        for size, length in zip(_sizes(source), _sizes(piece)):
            if length == size:
                continue
            if _with_sizes_of(0, length) < 0:
                lengths[length] = None
            # A piece that nothing uses may have had its length read.
            elif length == 1 and _with_sizes_of(0, size) < 1 and not (piece.users and on_the_way_out(piece)):
                yield NOT_EMPTY(size)
    yield from (NOT_EMPTY(length + 1) for length in lengths if any(_relies_on(length, n) for n in nodes))


def _pieces(nodes: list[Any]) -> Iterator[tuple[torch.fx.Node, torch.fx.Node]]:
    for node in nodes:
        cut = node.args[0] if node.target is operator.getitem else node
        if getattr(cut.target, "overloadpacket", None) in _CUTS and torch.is_tensor(node.meta.get("val")):
            yield cut.args[0], node


def _sizes(node: torch.fx.Node) -> list[Any]:
    tensors = filter(torch.is_tensor, pytree.tree_leaves(node.meta.get("val")))
    return [
        n.node.expr if isinstance(n, torch.SymInt) else sympy.Integer(n) for x in tensors for n in x.shape
    ]


def _with_sizes_of(size: int, expression: Any) -> Any:
    try:
        return expression.xreplace(dict.fromkeys(expression.free_symbols, sympy.Integer(size)))
    except (ZeroDivisionError, AssertionError):  # PyTorch's Mod asserts that its operands are positive
        return 0


def _relies_on(length: Any, node: torch.fx.Node) -> bool:
    """Whether `node` reads the length, or adds to it as `cat` does."""
    is_related = lambda size: size.free_symbols & length.free_symbols
    if isinstance(number := node.meta.get("val"), torch.SymInt):
        return bool(is_related(number.node.expr) and _with_sizes_of(0, number.node.expr) < 0)
    given = {size for x in node.all_input_nodes for size in _sizes(x)}
    made = (size for size in _sizes(node) if size not in given)
    return length in given and any(is_related(size) and _with_sizes_of(1, size) != 0 for size in made)
