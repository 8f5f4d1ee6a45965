"""Tracing one op that has no translation into simpler ones, through PyTorch's own decompositions."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from torchlib._torch import (
    FakeTensorMode,
    OpOverload,
    broadcasting_as_in_the_example,
    decomposition_table,
    is_composite,
    python_dispatcher,
    pytree,
    shape_config,
    size_source,
)
from torchlib.authoring.types import Weak
from torchlib.errors import UnsupportedError
from torchlib.exporter.capture import tracing
from torchlib.exporter.foreach import item_by_item
from torchlib.exporter.patches.composites import COMPOSITES
from torchlib.graph.value import Value

_UNKNOWN_SIZE = 11
"""Stands in for a size that depends on data. What the trace assumes of it is checked at run time."""


@dataclasses.dataclass(frozen=True)
class _Symbol:
    index: int
    hint: int


@dataclasses.dataclass(frozen=True)
class _Tensor:
    dtype: torch.dtype
    shape: tuple[int | _Symbol, ...]


@dataclasses.dataclass(frozen=True)
class _Number:
    dtype: torch.dtype


@dataclasses.dataclass(frozen=True)
class Decomposition:
    graph: torch.fx.GraphModule
    symbols: list[Any]
    assumptions: list[Any]
    """Conditions on the symbols, as sympy expressions, outside which the graph is wrong."""


def decomposer(target: Any) -> Callable[..., Any] | None:
    if not isinstance(target, OpOverload):
        return None
    if target in COMPOSITES:
        return COMPOSITES[target]
    return (
        target.decompose
        if is_composite(target)
        else decomposition_table.get(target, item_by_item(target.name()))
    )


def decompose(
    target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Decomposition, list[Value], list[Value]]:
    """The traced graph, its inputs, and the values of its symbols."""
    leaves, structure = pytree.tree_flatten((list(args), dict(kwargs)))
    sizes: list[Value] = []

    def size(value: Any) -> int | _Symbol:
        if isinstance(value, int):
            return value
        if not any(value is seen for seen in sizes):
            sizes.append(value)
        index = next(at for at, seen in enumerate(sizes) if seen is value)
        return _Symbol(index, _UNKNOWN_SIZE if value.hint is None else value.hint)

    def describe(leaf: Any) -> Any:
        if isinstance(leaf, Weak):
            return size(leaf.value) if leaf.value.dtype == torch.int64 else _Number(leaf.value.dtype)
        # repr tells 1 from 1.0 and True, and 0.0 from -0.0.
        return (
            _Tensor(leaf.dtype, tuple(map(size, leaf.shape)))
            if isinstance(leaf, Value)
            else (leaf, repr(leaf))
        )

    traced = _trace(target, tuple(map(describe, leaves)), structure, torch.get_default_dtype())
    return (
        traced,
        [x.value if isinstance(x, Weak) else x for x in leaves if isinstance(x, Value | Weak)],
        sizes,
    )


@functools.lru_cache(maxsize=1024)
def _trace(target: Any, leaves: tuple[Any, ...], structure: Any, _: Any) -> Decomposition:
    """In a shape environment of its own, so that the result can serve any model."""
    environment = ShapeEnv(specialize_zero_one=False, duck_shape=False)
    symbols: dict[_Symbol, torch.SymInt] = {}

    def stand_in(leaf: Any) -> Any:
        if isinstance(leaf, _Tensor):
            return torch.empty([stand_in(size) for size in leaf.shape], dtype=leaf.dtype)
        if isinstance(leaf, _Number):
            is_flag = leaf.dtype == torch.bool
            return (
                environment.create_unbacked_symbool() if is_flag else environment.create_unbacked_symfloat()
            )
        if isinstance(leaf, _Symbol) and leaf not in symbols:
            source = size_source(leaf.index)
            is_size = any(isinstance(x, _Tensor) and leaf in x.shape for x in leaves)
            symbol = environment.create_symbol(
                leaf.hint,
                source,
                DimDynamic.DYNAMIC,
                positive=is_size or None,
                do_not_specialize_zero_one=True,
            )
            symbols[leaf] = environment.create_symintnode(symbol, hint=leaf.hint, source=source)
        return symbols.get(leaf, leaf)

    def run(*inputs: Any) -> Any:
        remaining = iter(inputs)
        args, kwargs = pytree.tree_unflatten(
            [x[0] if isinstance(x, tuple) else next(remaining) for x in leaves], structure
        )
        args = [list(x) if isinstance(x, list) else x for x in args]  # FX's lists are immutable
        function = decomposer(target)
        result = function(*args, **kwargs) if function else NotImplemented
        if result is NotImplemented:
            raise UnsupportedError("PyTorch does not decompose it for these arguments")
        return result

    try:
        with (
            tracing(),
            shape_config.patch(backed_size_oblivious=True),
            FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True),
            python_dispatcher(),
            broadcasting_as_in_the_example() as ones,
            torch.no_grad(),
        ):
            inputs = [stand_in(leaf) for leaf in leaves if not isinstance(leaf, tuple)]
            originals = [symbol.node.expr for symbol in symbols.values()]
            environment.pending_fresh_unbacked_symbols.clear()
            graph = make_fx(run, tracing_mode="real")(*inputs)
    except Exception as error:
        raise UnsupportedError(
            f"PyTorch's decomposition fails: {str(error).partition(chr(10))[0]}"
        ) from error
    if any(now.node.expr.is_number and was not in ones for now, was in zip(symbols.values(), originals)):
        raise UnsupportedError("PyTorch's decomposition would fix a dynamic size at its example value")
    by_index = [original for _, original in sorted(zip(symbols, originals), key=lambda pair: pair[0].index)]
    return Decomposition(graph, by_index, [guard.expr for guard in environment.guards])
