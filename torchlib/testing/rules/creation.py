import torch

from torchlib.testing import Sample, judge


def nothing(sample: Sample, *outputs: torch.Tensor) -> list[torch.Tensor]:
    """Uninitialised memory has only a dtype and a shape."""
    return []


def kept_elements(sample: Sample, output: torch.Tensor) -> list[torch.Tensor]:
    """What a resize adds is uninitialised."""
    return [output.flatten()[: sample.input.numel()]]


RULES = [
    judge(["empty", "empty_*", "new_empty", "new_empty_strided"], nothing),
    judge(["resize_", "resize_as_"], kept_elements),
]
