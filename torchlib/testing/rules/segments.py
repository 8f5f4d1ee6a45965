"""Ops whose offsets or lengths must fit their data, which eager does not always check."""

from dataclasses import replace

import torch

from torchlib.testing import Sample, repair


def bag_offsets(sample: Sample) -> Sample | None:
    offsets = sample.kwargs.get("offsets")
    if offsets is None:
        return sample
    if not offsets.numel():
        return None
    count = sample.args[0].numel()
    offsets = torch.randint_like(offsets, count + 1).sort().values
    if sample.kwargs.get("include_last_offset"):
        offsets[-1] = count
    offsets[0] = 0
    return replace(sample, kwargs={**sample.kwargs, "offsets": offsets})


def positional_bag_offsets(sample: Sample) -> Sample | None:
    indices, offsets, *options = sample.args
    repaired = bag_offsets(replace(sample, kwargs={"offsets": offsets}))
    return repaired and replace(sample, args=(indices, repaired.kwargs["offsets"], *options))


def group_ends(sample: Sample) -> Sample | None:
    """The groups cover the whole axis, since eager leaves the rest of the result unset."""
    a, (b, *ends) = sample.input, sample.args
    if not ends:
        return sample
    if not ends[0].numel() or any(x.dim() == 3 and len(x) != len(ends[0]) for x in (a, b)):
        return None
    size = a.shape[0] if b.dim() == 3 else b.shape[1] if a.dim() == 3 else a.shape[1]
    offsets = torch.randint_like(ends[0], size + 1).sort().values
    offsets[-1] = size
    return replace(sample, args=(b, offsets))


def segment_bounds(sample: Sample) -> Sample | None:
    name = "lengths" if "lengths" in sample.kwargs else "offsets"
    old, axis = sample.kwargs[name], sample.kwargs["axis"]
    segments = old.shape[-1] - (name == "offsets")
    if segments < 1 or old.shape[:-1] != sample.input.shape[:axis]:
        return None
    size = sample.input.shape[axis]
    offsets = torch.randint(size + 1, (*old.shape[:-1], segments + 1), dtype=old.dtype).sort().values
    offsets[..., 0], offsets[..., -1] = 0, size
    return replace(sample, kwargs={**sample.kwargs, name: offsets.diff() if name == "lengths" else offsets})


RULES = [
    repair("nn.functional.embedding_bag", bag_offsets),
    repair("aten.*embedding_bag*", positional_bag_offsets),
    repair("*grouped_mm*", group_ends),
    repair("_segment_reduce.*", segment_bounds),
]
