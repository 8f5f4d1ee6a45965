"""Cuts of a dynamic axis, whose traced length can be wrong when a size is 0.

To sympy every size is positive, so the trace gives `x[1:]` the length `n - 1`, `x[:1]` the length 1 and
`x[-k:]` at most `k`. The cut itself is right at any size. What is computed from its length is not.
"""

import operator
from collections.abc import Collection, Iterator
from typing import Any

import sympy
import torch

from torchlib._torch import pytree
from torchlib.exporter.assumptions import NOT_EMPTY
from torchlib.exporter.squeezing import on_the_way_out

aten = torch.ops.aten
_SLICES = (aten.slice, aten.slice_copy)
_CUTS = (*_SLICES, aten.diff, aten.tensor_split, aten.diagonal)


def assumed_by_cuts(module: torch.fx.GraphModule) -> Iterator[Any]:
    """The conditions under which the lengths that the graph relies on are true."""
    graphs = [part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule)]
    nodes = [node for graph in graphs for node in graph.nodes]
    may_be_negative: dict[Any, None] = {}
    for piece in nodes:
        for size, length, bounds in _cut_axes(piece):
            if length != size and _at(length, length.free_symbols) < 0:
                may_be_negative[length] = None
            elif (conditions := _conditions(size, length, bounds)) and not _is_only_returned(piece):
                yield from conditions
    yield from (NOT_EMPTY(n + 1) for n in may_be_negative if any(_relies_on(n, node) for node in nodes))


def _cut_axes(piece: Any) -> list[tuple[Any, Any, list[Any]]]:
    """The size of each axis that `piece` is cut from, its traced length, and the bounds of a slice."""
    cut = piece.args[0] if piece.target is operator.getitem else piece
    kind = getattr(cut.target, "overloadpacket", None)
    if kind not in _CUTS or not torch.is_tensor(piece.meta.get("val")):
        return []
    sizes, lengths = _sizes(cut.args[0]), _sizes(piece)
    if kind in _SLICES:
        axis, *bounds = cut.args[1:] or [0]
        return [(sizes[axis], lengths[axis], list(map(_expression, bounds)))]
    if kind is aten.diagonal:
        given = dict(zip(("offset", "dim1", "dim2"), cut.args[1:]))
        return [(sizes[axis], lengths[-1], []) for axis in (given.get("dim1", 0), given.get("dim2", 1))]
    return [(size, length, []) for size, length in zip(sizes, lengths) if size != length]


def _expression(number: Any) -> Any:
    number = number.meta["val"] if isinstance(number, torch.fx.Node) else number
    return number.node.expr if isinstance(number, torch.SymInt) else sympy.sympify(number)


def _sizes(node: torch.fx.Node) -> list[Any]:
    tensors = filter(torch.is_tensor, pytree.tree_leaves(node.meta.get("val")))
    return [_expression(size) for x in tensors for size in x.shape]


def _at(expression: Any, zeros: Collection[Any]) -> Any:
    """The value when these symbols are 0 and the others are 1."""
    try:
        return expression.xreplace({s: sympy.Integer(s not in zeros) for s in expression.free_symbols})
    except (ZeroDivisionError, AssertionError):  # PyTorch's Mod asserts that its operands are positive
        return 0


def _conditions(size: Any, length: Any, bounds: list[Any]) -> list[Any]:
    """Which sizes must not be 0, alone or else together."""

    def is_false(zeros: Collection[Any]) -> bool:
        whole, traced = int(_at(size, zeros)), _at(length, zeros)
        if not bounds:
            return bool(traced > whole)
        given = {
            name: int(_at(n, zeros)) for name, n in zip(("start", "stop", "step"), bounds) if n is not None
        }
        taken = range(whole)[given.get("start") : given.get("stop") : given.get("step") or 1]
        return bool(len(taken) != traced)

    symbols = sorted(size.free_symbols.union(*(n.free_symbols for n in bounds if n is not None)), key=str)
    if not symbols or not length.free_symbols <= {*symbols}:  # a length that depends on data is measured
        return []
    if is_false(()):  # then the trace knew these sizes to be larger than 1
        return []
    alone = [NOT_EMPTY(symbol) for symbol in symbols if is_false([symbol])]
    return [NOT_EMPTY(sum(symbols))] if not alone and is_false(symbols) else alone


def _is_only_returned(piece: torch.fx.Node) -> bool:
    """A piece that nothing uses may have had its length read, and a write needs its length."""
    followers = on_the_way_out(piece) if piece.users else None
    return followers is not None and not any(node.is_impure() for node in followers)


def _relies_on(length: Any, node: torch.fx.Node) -> bool:
    """Whether `node` reads the length, or adds to it as `cat` does."""
    is_related = lambda size: size.free_symbols & length.free_symbols
    if isinstance(node.meta.get("val"), torch.SymInt):
        number = _expression(node)
        return bool(is_related(number) and _at(number, number.free_symbols) < 0)
    given = {size for x in node.all_input_nodes for size in _sizes(x)}
    made = (size for size in _sizes(node) if size not in given)
    return length in given and any(is_related(size) and _at(size, ()) != 0 for size in made)
