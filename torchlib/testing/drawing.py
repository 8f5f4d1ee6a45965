"""Draw a pair's samples, and choose among them."""

import math
import random
from collections import Counter
from collections.abc import Hashable, Iterator

import numpy as np
import torch

from torchlib.testing._torch import pytree
from torchlib.testing.catalog import Catalog
from torchlib.testing.rule import Plant
from torchlib.testing.sample import Sample
from torchlib.testing.settings import Pair

# `reference_inputs` holds million-element tensors of ordinary values, meant for PyTorch's parallel kernels.
_LARGEST_REFERENCE = 100_000
# Weighing all of an op's thousand samples would cost more than testing the few that are chosen.
_CANDIDATES = 160


def seed_all(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def draw(catalog: Catalog, pair: Pair, seed: int) -> list[Sample]:
    """All of a pair's samples. An index names the same sample in every run with this seed."""
    info, extreme = catalog.ops[pair.op], pair.mode == "extreme"
    source = (extreme and info.reference_inputs_func) or info.sample_inputs_func
    seed_all(seed)
    calls = [
        (s.input, tuple(s.args), dict(s.kwargs))
        for s in source(info, "cpu", getattr(torch, pair.dtype), False)
    ]
    if info.name == "meshgrid":  # drawn from a set of strings, whose order differs between processes
        calls.sort(key=lambda call: call[2]["indexing"])
    samples = [Sample(info.op, index, *call) for index, call in enumerate(calls)]
    if not extreme:
        return samples
    if catalog.rules_for(pair.op, Plant):
        planted = [p for sample in samples for p in _planted(sample)]
        samples += [Sample(p.op, i, p.input, p.args, p.kwargs) for i, p in enumerate(planted, len(samples))]
    return [s for s in samples if all(t.numel() <= _LARGEST_REFERENCE for t in s.tensors)]


def _planted(sample: Sample) -> Iterator[Sample]:
    if not sample.tensors or not sample.tensors[0].is_floating_point() or not sample.tensors[0].numel():
        return
    first, *rest = sample.tensors
    for values in ([math.nan], [math.inf, -math.inf]):
        flat = first.flatten().clone()
        for position, value in zip(torch.randperm(len(flat)), values * (1 + len(flat) // 16)):
            flat[position] = value
        yield sample.with_tensors([flat.view(first.shape), *rest])


def spread(samples: list[Sample], count: int | None, seed: str) -> list[Sample]:
    """At most `count` samples, each as unlike those already chosen as possible."""
    if count is None or len(samples) <= count:
        return samples
    candidates = random.Random(seed).sample(samples, min(len(samples), _CANDIDATES + count))
    traits = {sample: _traits(sample) for sample in candidates}
    seen: Counter[Hashable] = Counter()
    chosen: list[Sample] = []

    def substance(sample: Sample) -> tuple[bool, ...]:
        return any(map(_has_special, sample.tensors)), all(t.numel() > 1 for t in sample.tensors)

    def novelty(sample: Sample) -> float:
        return sum(0.25 ** seen[trait] for trait in traits[sample])

    while len(chosen) < count:
        # Scalars and empty tensors are novel but prove little, so they never come first.
        chosen.append(max(traits, key=novelty) if chosen else max(traits, key=substance))
        seen.update(traits.pop(chosen[-1]))
    return sorted(chosen, key=lambda sample: sample.index)


def _traits(sample: Sample) -> list[Hashable]:
    leaves, _ = pytree.tree_flatten_with_path((sample.input, sample.args, sample.kwargs))
    return [(path, _kind(leaf)) for path, leaf in leaves]


def _kind(leaf: object) -> object:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype, leaf.ndim, min(leaf.numel(), 2), _has_special(leaf)
    if isinstance(leaf, int | float):
        return type(leaf), leaf < 0, leaf == 0, leaf == 1, math.isfinite(leaf)
    return leaf if isinstance(leaf, str | torch.dtype) else type(leaf)


def _has_special(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.isfinite().all()
