"""The same call at other sizes, for the dynamic mode."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch

from torchlib.testing.sample import Sample

Axis = tuple[int, int]
"""The position of a tensor in its sample, and one of its axes."""

CHANGES = (lambda n: n + 3, lambda n: 2 * n, lambda n: max(n - 1, 0), lambda n: 1, lambda n: 0)
ONE_MORE = (lambda n: n + 1,)
"""Tried before an axis is called static: `int(n * 0.5) == 3` holds at 6 and 7."""
_LARGEST = 200_000


def sizes_of(sample: Sample) -> dict[Axis, int]:
    return {(at, axis): size for at, x in enumerate(sample.tensors) for axis, size in enumerate(x.shape)}


def other_sizes(sample: Sample, changes: Sequence[Callable[[int], int]]) -> Iterator[Sample]:
    """With each change, to all sizes together and each alone. Eager may reject any of them."""
    example = sizes_of(sample)
    # Sizes that are equal in the example may have to stay so, and so may those that broadcast together.
    equal = [[a for a in example if example[a] == size] for size in dict.fromkeys(example.values())]
    place = lambda a: (a[1] - sample.tensors[a[0]].dim(), example[a])
    aligned = [[a for a in example if place(a) == key] for key in dict.fromkeys(map(place, example))]
    groups = [
        list(example),
        [a for a in example if example[a] > 1],
        *equal,
        *aligned,
        *([a] for a in example),
    ]

    seen = {tuple(tuple(tensor.shape) for tensor in sample.tensors)}
    for change in changes:
        for group in groups:
            sizes = example | {axis: change(example[axis]) for axis in group}
            shapes = tuple(
                tuple(sizes[at, axis] for axis in range(x.dim())) for at, x in enumerate(sample.tensors)
            )
            if shapes not in seen and all(math.prod(shape) <= _LARGEST for shape in shapes):
                seen.add(shapes)
                yield sample.with_tensors(map(_resized, sample.tensors, shapes))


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
