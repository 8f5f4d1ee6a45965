"""Replacing nodes of a finished graph, by rules that can see who uses each result.

A rule emits new nodes as an op function does. The old node's results become Identity of the new ones, so
whatever holds on to a value, such as another value's dims, stays valid. Lowering leaves those out.
"""

import collections
import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchlib.graph.context import builder
from torchlib.graph.target import Rule
from torchlib.graph.value import Care, Node, Scope, Value, count_uses

OUTPUT = Node("", [], {})
"""Stands among the users of a value that a graph or a subgraph returns."""

_USERS: contextvars.ContextVar[dict[int, list[Node]]] = contextvars.ContextVar("users")


def users(x: Value) -> Sequence[Node]:
    """For a rule: the nodes that read `x`, once for each time. A value that a rule has just made has none."""
    return _USERS.get().get(id(x), ())


def replace_nodes(rules: Callable[[str], Sequence[Rule]]) -> None:
    """Offer each node that an output needs to the rules for its op, in order, and then each new node too."""
    root, readers = builder().root, collections.defaultdict[int, list[Node]](list)
    _find_users(root, count_uses(root), readers)
    token = _USERS.set(readers)
    try:
        _Walk(root, rules).run()
    finally:
        _USERS.reset(token)


def _find_users(scope: Scope, uses: collections.Counter[int], readers: dict[int, list[Node]]) -> None:
    for y in scope.outputs:
        readers[id(y)].append(OUTPUT)
    for node in scope.nodes:
        if node.is_needed(uses):
            for x in node.inputs:
                readers[id(x)].append(node)
            for body in node.bodies:
                _find_users(body, uses, readers)


def _current(x: Any) -> Any:
    while x is not None and x.node is not None and x.node.is_alias:
        x = x.node.inputs[0]
    return x


class _Walk:
    """Empties a scope and fills it again, so that a rule finds only the values that precede its node."""

    def __init__(self, scope: Scope, rules: Callable[[str], Sequence[Rule]]) -> None:
        self.scope, self.rules = scope, rules
        self.ahead = set(scope.nodes)
        self.shared_by = collections.defaultdict[Any, dict[Any, Any]](dict)
        for key, entry in scope.shared.items():
            made = entry
            while isinstance(made, tuple) and made:
                made = made[0]
            node = getattr(made, "node", None)
            self.shared_by[node if node in self.ahead else None][key] = entry

    def run(self) -> None:
        scope, nodes = self.scope, self.scope.nodes
        scope.nodes, scope.shared = [], self.shared_by[None]
        with builder().within(scope):
            self._bring_sizes(scope.inputs)
            for node in nodes:
                if node in self.ahead:
                    self._place(node, is_needed=any(map(users, node.outputs)))
        scope.outputs = [_current(y) for y in scope.outputs]

    def _place(self, node: Node, is_needed: bool = True) -> None:
        self.ahead.discard(node)
        node.inputs = [_current(x) for x in node.inputs]
        if is_needed:
            for body in node.bodies:
                _Walk(body, self.rules).run()
        if not (is_needed and node.care is not Care.VERBATIM and self._replace(node)):
            self.scope.nodes.append(node)
        if node in self.shared_by:
            self.scope.shared.update(self.shared_by[node])
        self._bring_sizes(node.outputs)

    def _replace(self, node: Node) -> bool:
        nodes, start = self.scope.nodes, len(self.scope.nodes)
        for rule in self.rules(node.op_type):
            builder().origin = node.origin
            result = rule(node)
            emitted, nodes[start:] = nodes[start:], []
            for new in emitted:
                self._place(new)
            start = len(nodes)
            if result is not None:
                for old, value in zip(node.outputs, result if isinstance(result, tuple) else [result]):
                    self._stand_in(old, _current(value))
                return True
        return False

    def _stand_in(self, old: Value, new: Value) -> None:
        readers = _USERS.get()
        if new.scope is self.scope and new.node and id(new) not in readers and old.dims is not None:
            new.dims, new.declared_dims = old.dims, old.declared_dims
        readers[id(new)] += users(old)
        old.node = Node("Identity", [new], {}, [old])
        self.scope.nodes.append(old.node)

    def _bring_sizes(self, values: Sequence[Value]) -> None:
        """A size may be measured long after its tensor is made. Move that up, for the rules that will ask."""
        for x in values:
            for axis, size in enumerate(x.dims or ()):
                if isinstance(size, Value) and size.node in self.ahead and not self._bring(size):
                    dims: Any = x.dims  # the size is read from a later tensor, so a rule has to measure anew
                    x.declared_dims, x.dims = x.declared_dims or dims, (*dims[:axis], None, *dims[axis + 1 :])

    def _bring(self, x: Any) -> bool:
        if x is not None and x.node in self.ahead:
            if x.dtype != torch.int64 or x.node.bodies or len(x.dims or ()) > 1:
                return False
            if not all(map(self._bring, x.node.inputs)):
                return False
            if x.node in self.ahead:
                self._place(x.node)
        return True
