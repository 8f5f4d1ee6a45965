"""Higher-order ops. Each takes the walker and the node's arguments, with tensors in their cells."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from torchlib.exporter.aliasing import read
from torchlib.graph.control import branch

if TYPE_CHECKING:
    from torchlib.exporter.walk import Walker


def _cond(walker: "Walker", predicate: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> Any:
    inputs = read(operands)
    return branch(read(predicate), lambda: walker.run(then, inputs), lambda: walker.run(otherwise, inputs))


def _grad_mode(walker: "Walker", _enabled: bool, body: torch.fx.GraphModule, *operands: Any) -> Any:
    return walker.run_on_cells(body, operands)


HIGHER_ORDER: dict[str, Callable[..., Any]] = {"cond": _cond, "wrap_with_set_grad_enabled": _grad_mode}
