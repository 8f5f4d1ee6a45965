"""The builder. Each node is folded, simplified, legalised, typed and shared as it is emitted."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from torchlib.graph import compositions, dtypes, opsets, sizes  # noqa: F401  (compositions register themselves)
from torchlib.graph.algebra import Formula
from torchlib.graph.complex import emit_complex
from torchlib.graph.context import CURRENT, op
from torchlib.graph.folding import fold
from torchlib.graph.inference import Type, infer
from torchlib.graph.legalise import legalise
from torchlib.graph.rewrites import REWRITES
from torchlib.graph.rewrites.shapes import track_elements
from torchlib.graph.signatures import bind, output_count, signature
from torchlib.graph.target import Target
from torchlib.graph.value import Care, Complex, Dims, Node, Scope, Value, has_no_elements

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


class Builder:
    """Collects the nodes that `op` emits while `with builder.active()` is open."""

    def __init__(
        self, opset: int = opsets.DEFAULT_OPSET, target: Target | None = None, expanded: Collection[str] = ()
    ) -> None:
        self.opset, self.target, self.expanded = opset, target or Target(), expanded
        self.root = self.scope = Scope()
        self.domains: dict[str, int] = {}
        self.origin: Any = None
        self.streams: Iterator[int] = itertools.count()
        """Numbers for the model's streams of random values."""
        self.symbols: Iterator[int] = itertools.count()
        self.constants: dict[Any, Value] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator["Builder"]:
        token = CURRENT.set(self)
        try:
            yield self
        finally:
            CURRENT.reset(token)

    @contextlib.contextmanager
    def within(self, scope: Scope) -> Iterator[Scope]:
        outer, self.scope = self.scope, scope
        try:
            yield scope
        finally:
            self.scope = outer

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """If what is inside fails, take back its checks and all that was concluded from them."""
        scope = self.scope
        checks, shared, facts = len(scope.checks), len(scope.shared), scope.facts
        try:
            yield
        except Exception:
            del scope.checks[checks:]
            scope.facts = facts
            while len(scope.shared) > shared:
                scope.shared.popitem()
            raise

    def input(self, dtype: torch.dtype, dims: Dims | None, name: str | None = None) -> Value:
        value = Value(dtype, dims, self.scope)
        value.name = name
        self.scope.inputs.append(value)
        return value

    def weight(self, tensor: torch.Tensor, name: str) -> Value:
        value = Value(tensor.dtype, tuple(tensor.shape), self.root)
        value.weight, value.name = tensor, name
        return value

    def const(self, data: Any, dtype: torch.dtype | None = None) -> Value:
        array = np.asarray(data)
        dtype = dtype or dtypes.to_torch(array.dtype)
        if dtype.is_complex:
            return Complex(self.const(array.real, dtype.to_real()), self.const(array.imag, dtype.to_real()))
        if array.dtype != dtypes.to_numpy(dtype):
            with np.errstate(all="ignore"):
                array = array.real if array.dtype.kind == "c" and dtype != torch.bool else array
                if dtype in dtypes.INTS and array.dtype.kind == "f":
                    array = array.astype(np.int64)  # then it wraps, as in PyTorch
                array = array.astype(dtypes.to_numpy(dtype))
        key = dtype, array.shape, array.tobytes()  # bytes tell 0.0 from -0.0
        if key not in self.constants:
            value = self.constants[key] = Value(dtype, array.shape, self.root)
            value.const = np.frombuffer(key[2], array.dtype).reshape(array.shape)
        return self.constants[key]

    def emit(self, op_type: str, args: Sequence[Any], named: dict[str, Any], care: Care = Care.USUAL) -> Any:
        """One value, or a tuple of them if the op can have several outputs."""
        inputs, attributes = bind(op_type, args, named)
        if any(isinstance(x, Complex) for x in inputs) or attributes.get("to") in dtypes.COMPLEX:
            return emit_complex(op_type, inputs, attributes, care)
        _check_agreement(op_type, inputs)
        for rule in REWRITES.get(op_type, ()):
            if (simpler := rule(*inputs, **attributes)) is not None:
                return simpler
        return self.add(op_type, inputs, attributes, care)

    def add(
        self, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], care: Care = Care.USUAL
    ) -> Any:
        """Emit a bound node without rewriting it."""
        if (folded := fold(op_type, inputs, attributes)) is not None:
            return self.const(folded)
        known = sizes.evaluate(op_type, inputs, attributes) if op_type in sizes.ON_SIZES else None
        if known is not None:
            found = sizes.find_size(known) if isinstance(known, Formula) else known
            if found is not None:
                return found if isinstance(found, Value) else self.const(found)
        key = op_type, care, *map(id, inputs), repr(attributes)
        if (result := self.scope.find(key)) is not None:
            return result[0]
        result = legalise(op_type, inputs, attributes, care)
        if result is None:
            types = infer(op_type, inputs, attributes, output_count(op_type, inputs, attributes))
            if len(types) == 1 and op_type != "Split" and _is_empty(types[0]):
                return self.const(np.empty(types[0].dims), types[0].dtype)  # type: ignore[arg-type]
            outputs = self.append(Node(op_type, inputs, attributes, care=care), types)
            track_elements(outputs[0])
            result = outputs if len(outputs) > 1 or op_type == "Split" else outputs[0]
        if isinstance(known, Formula) and result.const is None and result.formula is None:
            sizes.define_size(result, known)
        if not op_type.startswith(_RANDOM):
            self.scope.shared[key] = result, inputs  # holding the inputs keeps their ids unique
        return result

    def append(self, node: Node, types: Sequence[Type]) -> tuple[Value, ...]:
        """Add a node exactly as it is."""
        node.origin = self.origin
        node.outputs = outputs = tuple(Value(t.dtype, t.dims, self.scope) for t in types)
        for value, inferred in zip(outputs, types):
            value.node, value.is_sequence = node, inferred.is_sequence
        self.scope.nodes.append(node)
        for value in outputs:
            if value.dims and Formula in map(type, value.dims):
                value.dims = self.resolve(value, value.dims)
        return outputs

    def bare(self, op_type: str, inputs: Sequence[Value], dtype: torch.dtype, dims: Dims | None) -> Value:
        """A node of a given type that is neither folded nor shared, for what must happen at run time."""
        return self.append(Node(op_type, inputs, {}), [Type(dtype, dims)])[0]

    def resolve(self, x: Value, dims: Sequence[Any]) -> Dims:
        """The dims of `x` with a value for each formula: an earlier one, or else one read from `x`."""
        x.dims = tuple(None if isinstance(size, Formula) else size for size in dims)

        def size(axis: int, formula: Formula) -> Any:
            found = sizes.find_size(formula)
            return self.measure(x, axis, formula) if found is None else found

        return tuple(size(*entry) if isinstance(entry[1], Formula) else entry[1] for entry in enumerate(dims))

    def measure(self, x: Value, axis: int, formula: Formula | None = None) -> Value:
        """Read a size at run time, in the scope of `x` so that it is visible wherever `x` is."""
        with self.within(x.scope):
            if self.opset >= 15:
                sliced = self.add("Shape", [x], {"start": axis, "end": axis + 1})
            else:
                sliced = op.Gather(self.add("Shape", [x], {}), [axis])
            size = op.Squeeze(sliced, [0])
        sliced.elements, size.is_size = (size,), True
        if formula is None:
            return size if size.formula is not None else sizes.name_size(size)
        if len(formula.atoms) == 1:  # a size is not negative, so neither is `n - 2` after a convolution
            x.scope.facts = x.scope.facts.with_not_negative(formula)
        return sizes.define_size(size, formula)


def _is_empty(result: Type) -> bool:
    """There is then nothing to compute, and many kernels would fail."""
    return not result.is_sequence and result.dtype is not None and has_no_elements(result.dims)


def _check_agreement(op_type: str, inputs: Sequence[Any]) -> None:
    """Catch an op body that mixes dtypes here, where the traceback still leads to it."""
    found = signature(op_type)
    seen: dict[str, torch.dtype] = {}
    assert found is not None
    for position, x in enumerate(inputs):
        if (
            x is not None
            and x.dtype is not None
            and seen.setdefault(found.variable(position), x.dtype) != x.dtype
        ):
            raise TypeError(f"{op_type} cannot mix the dtypes of {list(inputs)}")
