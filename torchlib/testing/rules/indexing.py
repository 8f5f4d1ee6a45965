"""Writing twice to one place is undefined, so resized indices must not repeat."""

from dataclasses import replace

import torch

from torchlib.testing import Sample, plant, repair, xfail


def _distinct(index: torch.Tensor, bound: int, dim: int = 0) -> torch.Tensor:
    """Indices below `bound` that differ along `dim`. Raises if there are not enough."""
    if index.ndim == 0:
        return torch.zeros_like(index)
    shape = list(index.shape)
    shape[dim] = bound
    return torch.rand(shape).argsort(dim).narrow(dim, 0, index.shape[dim]).to(index.dtype)


def along_dim(sample: Sample) -> Sample:
    dim, index, *rest = sample.args
    bound = sample.input.shape[dim] if sample.input.ndim else 1
    index = _distinct(index, bound, dim if index.ndim > 1 else 0)
    return replace(sample, args=(dim, index, *rest))


def flat(sample: Sample) -> Sample:
    index, *rest = sample.args
    return replace(sample, args=(_distinct(index.flatten(), sample.input.numel()).view(index.shape), *rest))


def per_axis(sample: Sample) -> Sample:
    indices, *rest = sample.args
    distinct = [i if i.dtype == torch.bool else _distinct(i, n) for i, n in zip(indices, sample.input.shape)]
    return replace(sample, args=(tuple(distinct), *rest))


def unpooled(sample: Sample) -> Sample:
    """Equal indices carry equal values, as they do after max pooling."""
    values, indices, *rest = sample.tensors
    return sample.with_tensors([indices.to(values.dtype).sin(), indices, *rest])


def has_room(sample: Sample) -> Sample | None:
    """Eager does not notice the indices into an empty tensor, which are all out of range."""
    return sample if sample.input.numel() or not sample.args[1].numel() else None


def true_total(sample: Sample) -> Sample | None:
    """Eager does not check `output_size` when there is nothing to repeat."""
    repeats = sample.argument(1, "repeats", sample.input)
    return None if sample.kwargs.get("output_size") and not torch.as_tensor(repeats).numel() else sample


RULES = [
    xfail(
        "tensor_split",
        "refused",
        "only known at run time",
        matcher=lambda s: torch.is_tensor(s.args[0]) and not s.args[0].dim(),
        reason="the value of an input decides how many results there are",
    ),
    repair(["index_add", "index_reduce.*"], has_room),
    repair("repeat_interleave*", true_total),
    repair(["scatter", "index_copy"], along_dim),
    repair("put", flat),
    repair("index_put", per_axis),
    repair("nn.functional.max_unpool*", unpooled),
    plant(["diag", "diagonal", "diag_embed", "tril", "triu", "masked_fill", "index_fill", "nonzero"]),
]
