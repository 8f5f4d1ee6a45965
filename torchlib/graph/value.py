"""The graph under construction: typed values, the nodes that make them, and their scopes."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from torchlib.errors import StaticSizeError, UnsupportedError
from torchlib.graph import dtypes
from torchlib.graph.algebra import Facts, Formula, Symbol
from torchlib.graph.context import builder, op

INT64_MAX = 2**63 - 1


@dataclasses.dataclass(eq=False)
class Scope:
    """The main graph, or the body of an If or a Loop."""

    parent: Scope | None = None
    inputs: list[Value] = dataclasses.field(default_factory=list)
    outputs: list[Value] = dataclasses.field(default_factory=list)
    nodes: list[Node] = dataclasses.field(default_factory=list)
    shared: dict[Any, Any] = dataclasses.field(default_factory=dict)
    checks: list[Value] = dataclasses.field(default_factory=list)
    facts: Facts = dataclasses.field(default_factory=Facts)

    def __post_init__(self) -> None:
        self.facts = self.parent.facts if self.parent else self.facts

    def find(self, key: Any) -> Any:
        """What this scope or an enclosing one has stored under `key`."""
        found = self.shared.get(key)
        return self.parent.find(key) if found is None and self.parent else found


class Care(enum.Enum):
    """How far a target is to go in mending a kernel, for one node."""

    VERBATIM = enum.auto()
    """The node goes into the file as it is, in whatever opset it was written for."""
    NATIVE = enum.auto()
    """Not at all: the kernel is known to suit these values."""
    USUAL = enum.auto()
    STRICT = enum.auto()
    """Also in what most uses of the op can ignore: the sign of a zero in Where, the digits of a long sum."""


@dataclasses.dataclass(eq=False, slots=True)
class Node:
    op_type: str
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]
    outputs: Sequence[Value] = ()
    domain: str = ""
    name: str | None = None
    origin: Any = None
    """The call that was being translated."""
    metadata: dict[str, str] | None = None
    assumption: tuple[str, str] | None = None
    """For a run-time check that the caller should know of: its condition, and the reason for it."""
    care: Care = Care.VERBATIM

    @property
    def is_alias(self) -> bool:
        """Whether its result is only another name for its input. The file has no such node."""
        return self.op_type == "Identity" and not self.domain and self.metadata is None

    @property
    def bodies(self) -> list[Scope]:
        return [given for given in self.attributes.values() if isinstance(given, Scope)]

    def is_needed(self, uses: collections.Counter[int]) -> bool:
        return any(id(output) in uses for output in self.outputs)


def count_uses(scope: Scope, uses: collections.Counter[int] | None = None) -> collections.Counter[int]:
    """By id, how often each value is an output or feeds a node that some output needs."""
    uses = collections.Counter() if uses is None else uses
    uses.update(map(id, scope.outputs))
    for node in reversed(scope.nodes):
        if node.is_needed(uses):
            uses.update(map(id, node.inputs))
            for body in node.bodies:
                count_uses(body, uses)
    return uses


def fingerprint(scope: Scope, outputs: Sequence[Value], known: dict[int, int] | None = None) -> int:
    """A hash of what the outputs and the checks are computed from, and how."""
    known = {} if known is None else known

    def of(x: Any) -> Any:
        if isinstance(x, Complex):
            return of(x.real), of(x.imag)
        if isinstance(x, Value):
            return known.get(id(x)) or (
                x.dtype,
                x.name if x.const is None else (x.const.shape, x.const.tobytes()),
            )
        return fingerprint(x, x.outputs, known) if isinstance(x, Scope) else repr(x)

    known.update((id(x), hash((at, x.name))) for at, x in enumerate(scope.inputs))
    for node in scope.nodes:
        made = (
            node.op_type,
            *map(of, node.inputs),
            *((k, of(x)) for k, x in node.attributes.items() if k != "seed"),
        )
        known.update((id(y), hash((made, at))) for at, y in enumerate(node.outputs))
    return hash((*map(of, outputs), frozenset(map(of, scope.checks))))


def _binary(op_type: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        return builder().emit(op_type, (other, self) if reflected else (self, other), {})

    return apply


def _logical(op_type: str) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        return builder().emit(op_type if self.dtype == torch.bool else f"Bitwise{op_type}", (self, other), {})

    return apply


class Value:
    """A tensor in the graph. Python's operators emit the ONNX op of the same meaning."""

    __array_ufunc__ = None  # so that `numpy_array * value` reaches __rmul__

    node: Node | None = None
    const: np.ndarray | None = None
    weight: Any = None
    """A parameter or buffer, or one derived from them. It is stored under `name`, and never folded."""
    name: str | None = None
    elements: tuple[Any, ...] | None = None
    """The entries of a 1-d list of sizes, where they are known one by one."""
    is_size: bool = False
    """Whether this is some tensor's size along an axis, and so never negative."""
    formula: Formula | None = None
    """What this size or whole number is, in terms of others."""
    _hint: int | None = None
    declared_dims: Dims | None = None
    """The file's dims, if `dims` has learned from a check: with those, a runtime would fold it away."""
    is_sequence: bool = False
    foreign: Any = None
    """The `onnx_ir` value that this stands for, in a graph that another exporter builds."""

    def __init__(self, dtype: torch.dtype, dims: Dims | None, scope: Scope) -> None:
        self.dtype, self.dims, self.scope = dtype, dims, scope

    @functools.cached_property
    def symbol(self) -> str | None:
        """What the saved model calls this size."""
        return None if self.formula is None else str(self.formula)

    @property
    def hint(self) -> int | None:
        """What this size is in the example."""
        if self._hint is None and self.formula is not None:
            self._hint = self.formula.in_example()
        return self._hint

    @hint.setter
    def hint(self, size: int | None) -> None:
        self._hint = size
        for atom in self.formula.atoms[:1] if self.formula is not None else ():
            if isinstance(atom, Symbol) and self.formula == Formula.of(atom):
                atom.example = size

    @property
    def hints(self) -> tuple[int | None, ...] | None:
        """The example's shape, as far as it is known."""
        return (
            None
            if self.dims is None
            else tuple([size.hint if isinstance(size, Value) else size for size in self.dims])
        )

    @property
    def rank(self) -> int:
        if self.dims is None:
            raise UnsupportedError("the rank of an intermediate value is not known at export")
        return len(self.dims)

    def size(self, axis: int) -> Any:
        """A Python int if it is known at export, else a 0-d int64 value."""
        axis = range(self.rank)[axis]
        assert self.dims is not None
        if self.dims[axis] is None:
            self.dims = (*self.dims[:axis], builder().measure(self, axis), *self.dims[axis + 1 :])
        return self.dims[axis]

    def narrow_dims(self, dims: Dims) -> None:
        """Take on dims that hold because the model checks them."""
        for part in getattr(self, "parts", [self]):
            if part.scope is builder().scope and part.const is None and not same_dims(dims, part.dims):
                part.declared_dims, part.dims = part.declared_dims or part.dims, dims

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.size(axis) for axis in range(self.rank))

    @property
    def numel(self) -> Any:
        return math.prod(self.shape)

    @property
    def real(self) -> Value:
        return self

    @property
    def imag(self) -> Value:
        return op.Expand(builder().const(0, self.dtype), self.shape)

    def conj(self) -> Value:
        return self

    @property
    def mT(self) -> Value:
        return op.Transpose(self, perm=[*range(self.rank - 2), self.rank - 1, self.rank - 2])

    def made_by(self, op_type: str) -> Any:
        """The node that produces this value, if it is of that type."""
        return self.node if self.node and self.node.op_type == op_type and not self.node.domain else None

    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)  # truncates on integers
    __mod__, __rmod__ = _binary("Mod"), _binary("Mod", True)  # integers only, with Python's sign
    __pow__, __rpow__ = _binary("Pow"), _binary("Pow", True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", True)
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __eq__ = _binary("Equal")  # type: ignore[assignment]
    __and__ = __rand__ = _logical("And")
    __or__ = __ror__ = _logical("Or")
    __xor__ = __rxor__ = _logical("Xor")
    __hash__ = object.__hash__

    def __ne__(self, other: Any) -> Value:  # type: ignore[override]
        return op.Not(self == other)

    def __neg__(self) -> Value:
        return op.Neg(self)

    def __invert__(self) -> Value:
        return op.Not(self) if self.dtype == torch.bool else op.BitwiseNot(self)

    def __floordiv__(self, other: Any) -> Value:
        """For sizes and indices, which are far from overflowing."""
        if self.is_size and (other > 0 if isinstance(other, int) else getattr(other, "is_size", False)):
            return self / other
        return (self - self % other) / other

    def __rfloordiv__(self, other: Any) -> Value:
        return (other - other % self) / self

    def __bool__(self) -> bool:
        return bool(self._static())

    def __index__(self) -> int:
        return int(self._static())

    def _static(self) -> Any:
        if self.const is None:
            sizes = [self] if self.formula is not None else []
            raise StaticSizeError("it needs at export a size or value that is only known at run time", sizes)
        return self.const.item()

    __iter__ = None  # __getitem__ would otherwise iterate for ever

    def __getitem__(self, key: Any) -> Value:
        """Basic indexing as in NumPy: sizes, slices of sizes, None and `...`."""
        keys = list(key) if isinstance(key, tuple) else [key]
        for at in [at for at, k in enumerate(keys) if k is Ellipsis]:
            keys[at : at + 1] = [slice(None)] * (self.rank + 1 - sum(k is not None for k in keys))
        result = self
        for axis, k in reversed(list(enumerate(k for k in keys if k is not None))):
            if isinstance(k, slice):
                step = 1 if k.step is None else k.step
                first, last = (-1, -INT64_MAX) if isinstance(step, int) and step < 0 else (0, INT64_MAX)
                start, stop = first if k.start is None else k.start, last if k.stop is None else k.stop
                result = op.Slice(result, [start], [stop], [axis], [step])
            else:
                result = op.Gather(result, k, axis=axis)
        kept = [k for k in keys if k is None or isinstance(k, slice)]
        return op.Unsqueeze(result, [axis for axis, k in enumerate(kept) if k is None])

    def __repr__(self) -> str:
        dims = [d if isinstance(d, int) else "?" for d in self.dims] if self.dims is not None else ["..."]
        return f"{dtypes.name(self.dtype)}[{', '.join(map(str, dims))}]"


class Complex(Value):
    """A complex tensor: two real ones of one shape. `graph.complex` maps ops onto them."""

    pair: Value | None = None
    """The tensor with a last axis of 2 from which the parts were taken."""

    def __init__(self, real: Value, imag: Value) -> None:
        self.dtype, self.scope, self.parts = real.dtype.to_complex(), builder().scope, (real, imag)

    @property
    def dims(self) -> Dims | None:
        return self.real.dims

    @dims.setter
    def dims(self, dims: Dims | None) -> None:
        for part in self.parts:
            if part.scope is self.scope:
                part.dims = dims

    def size(self, axis: int) -> Any:
        return self.real.size(axis)

    @property
    def real(self) -> Value:
        return self.parts[0]

    @property
    def imag(self) -> Value:
        return self.parts[1]

    def conj(self) -> Value:
        return Complex(self.real, -self.imag)


Dims: TypeAlias = tuple[int | Value | None, ...]
"""A shape. A value is a size known only at run time, and None one that nobody has asked for yet."""


def same_size(a: Any, b: Any) -> bool:
    """Whether two entries of `dims` are sure to be equal."""
    return a == b if isinstance(a, int) and isinstance(b, int) else a is b and a is not None


def same_dims(a: Sequence[Any] | None, b: Sequence[Any] | None) -> bool:
    return a is not None and b is not None and len(a) == len(b) and all(map(same_size, a, b))


def entries(sizes: Value) -> tuple[Any, ...] | None:
    """The sizes in a 1-d tensor, where they are known one by one."""
    return tuple(sizes.const.reshape(-1).tolist()) if sizes.const is not None else sizes.elements


def has_no_elements(dims: Dims | None) -> bool:
    """Whether a shape is static and empty."""
    return dims is not None and all(type(size) is int for size in dims) and 0 in dims
