"""The record of one way round a fault of ONNX Runtime. Tests and docs/workarounds.md are made from these."""

import dataclasses
import enum
from collections.abc import Callable, Collection
from typing import Any

import torch

from torchlib.graph.value import Care, Node

OLDEST, NEWEST = "1.22", "1.32"
"""The oldest supported release, and the newest in which the faults have been looked for."""


class Kind(enum.Enum):
    WRONG = "wrong"
    """It gives another result, fails or crashes. A test says when that is no longer so."""
    SLOW = "slow"
    """`make bench ARGS=workarounds` says when that is no longer so."""
    MISSING = "missing"
    """Other common providers lack the op or the dtype."""


@dataclasses.dataclass(frozen=True, eq=False)
class Workaround:
    replace: Callable[..., Any]
    """From the node's inputs and attributes to its results, or to None."""
    fault: str
    kind: Kind
    op_types: tuple[str, ...]
    reproducer: Callable[[], tuple[Any, ...]]
    """Gives a function of PyTorch that meets the fault, and then its arguments."""
    releases: tuple[str, str] = OLDEST, NEWEST
    """The first and the last in which it has been seen."""
    dtypes: Collection[torch.dtype] | None = None
    """Those of the first input for which it applies, if not all."""
    only_strict: bool = False
    """Whether it applies only to nodes that were emitted with `strict`."""
    spares: Callable[[Node], bool] = lambda _: False
    """Whether the fault does no harm at a node, going by those around it."""
    opset: int | None = None
    """The one in which to export the reproducer, if not the default."""
    dynamic_axis: int | None = None
    """Of the reproducer's first argument, if it needs one."""
    takes_op_type: bool = False
    """Whether `replace` gets the node's op before its inputs."""

    @property
    def name(self) -> str:
        return f"{self.op_types[0]} {self.replace.__name__.strip('_')}"

    def apply(self, node: Node) -> Any:
        if node.care is Care.NATIVE or (self.only_strict and node.care is not Care.STRICT):
            return None
        operands: list[Any] = [x for x in node.inputs if x is not None]
        if self.dtypes is not None and operands[0].dtype not in self.dtypes:
            return None
        if any(x.dtype is None for x in operands) or self.spares(node):  # no dtype: from another domain
            return None
        return self.replace(*[node.op_type] * self.takes_op_type, *node.inputs, **node.attributes)


WORKAROUNDS: list[Workaround] = []


def workaround(kind: Kind, *op_types: str, fault: str = "", **fields: Any) -> Callable[[Any], Any]:
    """Register a function as the `replace` of a record. It emits the faulty op itself with `native`.

    By default, the first paragraph of its docstring names the fault.
    """

    def register(replace: Callable[..., Any]) -> Callable[..., Any]:
        named = fault or " ".join((replace.__doc__ or "").partition("\n\n")[0].split())
        WORKAROUNDS.append(Workaround(replace, named, kind, op_types, **fields))
        return replace

    return register
