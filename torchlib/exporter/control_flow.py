"""Higher-order ops. Each takes the walker and the node's arguments, with tensors in their cells."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import GraphModule

from torchlib.errors import UnsupportedError
from torchlib.exporter.aliasing import Cell, read
from torchlib.exporter.flex_attention import flex_attention
from torchlib.graph.context import op
from torchlib.graph.control import branch, loop
from torchlib.graph.value import Value

if TYPE_CHECKING:
    from torchlib.exporter.walk import Walker


def _call(walker: "Walker", body: GraphModule, inputs: Sequence[Any]) -> list[Any]:
    """Translate a branch or a step of a loop."""
    placeholders = body.graph.find_nodes(op="placeholder")
    held = [
        Cell(x) if isinstance(node.meta.get("val"), torch.Tensor) else x
        for x, node in zip(read(inputs), placeholders)
    ]
    results = walker.nested().run(body, held)
    if any(isinstance(x, Cell) and x.version for x in held):
        raise UnsupportedError("it writes to a tensor from outside; return the new value instead")
    return results if isinstance(results, list) else [results]


def _cond(walker: "Walker", predicate: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> Any:
    inputs = read(operands)
    return branch(
        read(predicate), lambda: _call(walker, then, inputs), lambda: _call(walker, otherwise, inputs)
    )


def _while_loop(walker: "Walker", test: Any, body: Any, state: Sequence[Any], others: Sequence[Any]) -> Any:
    fixed = read(others)
    return loop(
        None,
        lambda _, *carried: _call(walker, body, [*carried, *fixed]),
        read(state),
        proceed=lambda *carried: _call(walker, test, [*carried, *fixed])[0],
    )


def _scan(walker: "Walker", body: Any, state: Sequence[Any], xs: Sequence[Any], others: Sequence[Any]) -> Any:
    sequences, fixed = read(xs), read(others)

    def step(at: Value, *carried: Value) -> list[Any]:
        return _call(walker, body, [*carried, *(x[at] for x in sequences), *fixed])

    return loop(sequences[0].size(0), step, read(state))


def _map(walker: "Walker", body: Any, xs: Sequence[Any], others: Sequence[Any]) -> Any:
    return _scan(walker, body, [], xs, others)


def _associative_scan(walker: "Walker", combine: Any, xs: Sequence[Any], others: Sequence[Any]) -> Any:
    """In order, since the graph of `combine` is traced for one slice at a time."""
    sequences, fixed = read(xs), read(others)

    def step(at: Value, *totals: Value) -> list[Any]:
        # The loop covers the first slice too, since one of no steps would leave its results without a shape.
        slices = [x[at] for x in sequences]
        combined = _call(walker, combine, [*totals, *slices, *fixed])
        return [op.Where(at == 0, *pair) for pair in zip(slices, combined)] * 2

    return loop(sequences[0].size(0), step, [x[0] for x in sequences])[len(sequences) :]


def _grad_mode(walker: "Walker", _enabled: bool, body: GraphModule, *operands: Any) -> Any:
    return walker.run_on_cells(body, operands)


def _autocast(
    walker: "Walker", device: str, _dtype: Any, enabled: bool, _cache: Any, body: GraphModule, *operands: Any
) -> Any:
    outside = walker.autocasting
    walker.autocasting = outside | {device} if enabled else outside - {device}
    try:
        return walker.run_on_cells(body, operands)
    finally:
        walker.autocasting = outside


def _inline(walker: "Walker", body: GraphModule, *operands: Any, **_hints: Any) -> Any:
    return walker.nested().run_on_cells(body, operands)


HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
    "associative_scan": _associative_scan,
    "flex_attention": flex_attention,
    "wrap_with_set_grad_enabled": _grad_mode,
    "wrap_with_autocast": _autocast,
    "tag_activation_checkpoint": _inline,
    "invoke_subgraph": lambda walker, body, _name, *operands: _inline(walker, body, *operands),
    "hints_wrapper": lambda walker, body, args, *_, **__: _inline(walker, body, *args),
}
