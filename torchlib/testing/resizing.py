"""The same call at other sizes, for the dynamic mode."""

import math
from collections.abc import Iterator

import sympy
import torch

from torchlib.testing.sample import Sample

Shapes = tuple[tuple[int, ...], ...]
SymbolicShapes = list[list[sympy.Expr]]

_LARGEST = 200_000


def symbolic_shapes(program: torch.export.ExportedProgram) -> SymbolicShapes:
    """The shapes of the inputs as captured. Read them before an exporter can specialise them."""
    inputs = set(program.graph_signature.user_inputs)
    return [
        [
            size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
            for size in node.meta["val"].shape
        ]
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in inputs
    ]


def bind(symbolic: SymbolicShapes, sample: Sample) -> dict[sympy.Symbol, int]:
    dims = (dim for shape, tensor in zip(symbolic, sample.tensors) for dim in zip(shape, tensor.shape))
    return {expression: size for expression, size in dims if expression.is_Symbol}


def other_sizes(sample: Sample, symbolic: SymbolicShapes) -> Iterator[Sample]:
    """Larger, smaller, 1 and 0, for all free sizes together and each alone. Eager may reject any of them."""
    example = bind(symbolic, sample)
    # Sizes that are equal in the example may have to stay so, even where the trace did not notice.
    equal = [[s for s in example if example[s] == size] for size in dict.fromkeys(example.values())]
    groups = [list(example), [s for s in example if example[s] > 1], *equal, *([s] for s in example)]
    changes = (lambda n: n + 3, lambda n: 2 * n, lambda n: max(n - 1, 0), lambda n: 1, lambda n: 0)

    seen: set[Shapes] = {tuple(tuple(tensor.shape) for tensor in sample.tensors)}
    for change in changes:
        for group in groups:
            shapes = _evaluate(symbolic, example | {symbol: change(example[symbol]) for symbol in group})
            if shapes and shapes not in seen:
                seen.add(shapes)
                yield sample.with_tensors(map(_resized, sample.tensors, shapes))


def _evaluate(symbolic: SymbolicShapes, sizes: dict[sympy.Symbol, int]) -> Shapes | None:
    try:
        shapes = tuple(tuple(int(dim.xreplace(sizes)) for dim in shape) for shape in symbolic)
    except (TypeError, ZeroDivisionError):  # a derived size with no value here
        return None
    return shapes if all(min(s, default=0) >= 0 and math.prod(s) <= _LARGEST for s in shapes) else None


def _resized(tensor: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """New values from the old ones' range, so that probabilities, indices and labels stay what they are."""
    if tensor.shape == shape:
        return tensor
    if tensor.is_complex():
        parts = torch.view_as_real(tensor.resolve_conj())
        return torch.view_as_complex(_resized(parts, (*shape, 2)))
    if not tensor.numel():
        return (torch.rand(shape) if tensor.is_floating_point() else torch.zeros(shape)).to(tensor.dtype)
    values = tensor.flatten()
    if not tensor.is_floating_point() or not values.isfinite().all() or (values == values.round()).all():
        return values[torch.randint(len(values), shape)]
    low, high = values.min().item(), values.max().item()
    low = low / 2 if low == high else low
    return (low + (high - low) * torch.rand(shape, dtype=torch.float64)).to(tensor.dtype)
