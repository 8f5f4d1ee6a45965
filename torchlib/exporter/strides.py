"""`as_strided` and its relatives, which address the memory that a tensor lies in.

ONNX tensors have no layout, so that memory is rebuilt from the strides of the example's tensors.
"""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch

from torchlib.authoring import aten, known, op, require, size_max
from torchlib.errors import UnsupportedError
from torchlib.exporter.aliasing import plain, viewed_input
from torchlib.exporter.symbols import SYMBOLIC, Symbols
from torchlib.graph.value import Value
from torchlib.ops.shape.axes import inverse_order

READS = {"aten::as_strided", "aten::as_strided_copy"}
STRIDED = READS | {"aten::as_strided_scatter", "prims::as_strided_scatter"}
LAYOUT_QUERIES = {"aten::sym_stride.int", "aten::sym_storage_offset"}

_GENERIC_SIZE = 5040
"""Stands in for every dynamic size, as one of 0 or 1 in the example would leave the order of axes open."""


def require_copy(node: torch.fx.Node, symbols: Symbols) -> None:
    """Fail at the sizes at which the argument of `node` is contiguous, so that eager would not copy it."""
    source, expected, is_dense = node.all_input_nodes[0].meta["val"], 1, sympy.true
    for size, stride in reversed([*zip(*(map(sympy.sympify, x) for x in (source.shape, source.stride())))]):
        is_dense &= sympy.Eq(size, 1) | sympy.Eq(stride, expected)
        expected *= size
    require(symbols.evaluate(~is_dense), f"the model was exported for sizes at which {node.name} is a copy")


def query_layout(node: torch.fx.Node, symbols: Symbols) -> Any:
    """A stride or an offset, as in the trace. One that depends on data is unknown, and cannot be checked."""
    number = node.meta["val"]
    if isinstance(number, int):
        return number
    return 0 if _is_only_checked(node) else symbols.evaluate(number.node.expr)


def _is_only_checked(node: torch.fx.Node) -> bool:
    is_number = lambda user: type(user.meta.get("val")) in SYMBOLIC
    return all(
        user.target is torch.ops.aten._assert_scalar.default or (is_number(user) and _is_only_checked(user))
        for user in node.users
    )


def owner_of(node: torch.fx.Node) -> torch.fx.Node:
    """The earliest tensor in whose memory `node` lies, going back while the elements mean the same."""
    tensor = node.meta["val"]
    maker, item = node.args if node.target is operator.getitem else (node, None)
    source = viewed_input(maker, tensor, item)
    if source is None:
        return node
    given = source.meta["val"]
    is_alike = (given.dtype, given.is_conj(), given.is_neg()) == (
        tensor.dtype,
        tensor.is_conj(),
        tensor.is_neg(),
    )
    return owner_of(source) if is_alike else node


@dataclasses.dataclass
class Memory:
    symbols: Symbols
    owner: torch.Tensor
    tensor: torch.Tensor
    """The op's first argument, which lies in `owner`."""

    def call(self, name: str, owner: Value, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Value:
        """Translate a strided op. `args` are those after the tensor."""
        names = ["src"] * (name not in READS) + ["size", "stride", "storage_offset"]
        named = {key: plain(given) for key, given in (dict(zip(names, args)) | dict(kwargs)).items()}
        order, first = self._order(), self._evaluate(self.owner.storage_offset())
        start = self._evaluate(self.tensor.storage_offset()) - first
        offset = named.get("storage_offset")
        named["storage_offset"] = start if offset is None else offset - first
        _check_within(owner, named["size"], named["stride"], named["storage_offset"])
        memory = op.Transpose(owner, perm=order)
        if name in READS:
            return aten.as_strided(memory, **named)
        written = aten.as_strided_scatter(memory, **named)
        if self.tensor is self.owner:
            return op.Transpose(written, perm=inverse_order(order))
        size, stride = ([*map(self._evaluate, sizes)] for sizes in (self.tensor.shape, self.tensor.stride()))
        return aten.as_strided(written, size, stride, start)

    def _evaluate(self, size: Any) -> Any:
        return size if isinstance(size, int) else self.symbols.evaluate(size.node.expr)

    def _order(self) -> list[int]:
        """The owner's axes, from the slowest in memory to the fastest."""
        sizes, strides = ([*map(_generic, numbers)] for numbers in (self.owner.shape, self.owner.stride()))
        order, spanned = sorted(range(len(sizes)), key=lambda axis: -strides[axis]), 1
        for axis in reversed(order):
            if sizes[axis] > 1 and strides[axis] != spanned and all(sizes):
                raise UnsupportedError("it addresses the memory of a tensor that has gaps or overlaps")
            spanned *= sizes[axis]
        return order


def _generic(size: Any) -> int:
    if isinstance(size, int):
        return size
    expression = size.node.expr
    return int(expression.subs(dict.fromkeys(expression.free_symbols, _GENERIC_SIZE)))


def _check_within(owner: Value, size: Sequence[Any], stride: Sequence[Any], offset: Any) -> None:
    last = offset + sum(size_max(count - 1, 0) * step for count, step in zip(size, stride))
    is_within = (offset >= 0) & (last < owner.numel)
    for count in size:
        is_within = is_within | (count == 0)
    cause = "as_strided addresses memory outside the tensors that the model is given"
    if known(op.Not(is_within)):
        raise UnsupportedError(cause)
    require(is_within, cause)
