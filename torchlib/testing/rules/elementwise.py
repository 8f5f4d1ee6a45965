import torch

from torchlib.testing import Sample, judge, plant


def _without_lost_phase(sample: Sample, power: torch.Tensor) -> list[torch.Tensor]:
    """Past 2^53, the last bit of the logarithm turns a complex power by any angle. Its modulus remains."""
    if not power.is_complex():
        return [power]
    is_lost = torch.as_tensor(sample.args[0]).abs().nan_to_num(posinf=0) > 2**53
    return [torch.where(is_lost & power.isinf(), power.abs(), power)]


RULES = [
    judge(["pow", "float_power"], _without_lost_phase),
    plant(["lerp", "addcmul", "addcdiv", "masked_fill", "nn.functional.glu", "nn.functional.gelu"]),
]
