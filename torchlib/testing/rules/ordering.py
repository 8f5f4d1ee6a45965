"""Sorting, selecting and searching. Among equal values any index will do, unless PyTorch promises one."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from torchlib.testing import Sample, judge, plant, repair


def _taken(source: Tensor, indices: Tensor, dim: int) -> Tensor:
    if source.ndim == 0:
        return source.reshape(1)[indices]
    return source.gather(dim, indices if indices.ndim == source.ndim else indices.unsqueeze(dim))


def _repeats(indices: Tensor, dim: int) -> Tensor:
    return (torch.atleast_1d(indices).sort(dim).values.diff(dim=dim) == 0).sum()


def selected(dim_at: int) -> Callable[..., list[Tensor]]:
    def selection(sample: Sample, values: Tensor, indices: Tensor | None = None) -> list[Tensor]:
        if indices is None:
            return [values]
        return [values, _taken(sample.input, indices, sample.argument(dim_at, "dim", -1))]

    return selection


def order(sample: Sample, *outputs: Tensor) -> list[Tensor]:
    if sample.kwargs.get("stable"):
        return list(outputs)
    *values, indices = outputs
    dim = sample.argument(1, "dim", -1)
    return [*values, _taken(sample.input, indices, dim), _repeats(indices, dim)]


def top(sample: Sample, values: Tensor, indices: Tensor) -> list[Tensor]:
    dim = sample.argument(2, "dim", -1)
    taken = _taken(sample.input, indices, dim)
    if sample.argument(4, "sorted", True):
        return [values, taken, _repeats(indices, dim)]
    paired = torch.isclose(values, taken, rtol=0, atol=0, equal_nan=True)
    return [values.sort(dim).values, paired, _repeats(indices, dim)]


def sort_sequence(sample: Sample) -> Sample:
    if sample.kwargs.get("sorter") is None:
        return replace(sample, input=sample.input.sort().values)
    return replace(sample, kwargs={**sample.kwargs, "sorter": sample.input.argsort()})


def sort_edges(sample: Sample) -> Sample:
    first, *edges = sample.tensors
    weight = sample.kwargs.get("weight")
    return sample.with_tensors([first, *(t if t is weight else t.sort().values for t in edges)])


def keeps_its_dtype(sample: Sample) -> Sample | None:
    """Eager ignores the weights of an empty input and returns int64, while a model has one output dtype."""
    return sample if sample.input.numel() or sample.kwargs.get("weights") is None else None


RULES = [
    repair("bincount", keeps_its_dtype),
    judge(["sort", "argsort"], order),
    judge("topk", top),
    judge("kthvalue", selected(dim_at=2)),
    judge(["median", "nanmedian", "mode"], selected(dim_at=1)),
    repair("searchsorted", sort_sequence),
    repair(["bucketize", "histogram", "histogramdd"], sort_edges),
    plant(["sort", "argsort", "msort", "topk", "kthvalue", "median", "nanmedian", "cummax", "cummin"]),
]
