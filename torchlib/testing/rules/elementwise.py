import torch

from torchlib.testing import Sample, judge, plant


def _modulus_where_lost(power: torch.Tensor, exponent: torch.Tensor) -> list[torch.Tensor]:
    """The last bit of the logarithm turns a huge complex power by any angle. Its modulus remains."""
    if not power.is_complex():
        return [power]
    size = torch.as_tensor(exponent).abs().nan_to_num(posinf=0)
    is_single = torch.is_tensor(exponent) and (exponent.to(torch.complex64) == exponent).all()
    is_lost = size > (2**20 if is_single else 2**53)
    return [torch.where(is_lost & power.isinf(), power.abs(), power)]


def _without_lost_phase(sample: Sample, power: torch.Tensor) -> list[torch.Tensor]:
    return _modulus_where_lost(power, sample.args[0])


def _reflected_without_lost_phase(sample: Sample, power: torch.Tensor) -> list[torch.Tensor]:
    return _modulus_where_lost(power, sample.input)


def _infinite_at_infinity(sample: Sample, y: torch.Tensor) -> list[torch.Tensor]:
    """With AVX-512, eager's gelu(inf) is NaN in a contiguous tensor, and inf in any other."""
    return [torch.where(sample.input.isposinf() & y.isnan(), torch.inf, y)]


RULES = [
    judge(["pow", "float_power"], _without_lost_phase),
    judge("__rpow__", _reflected_without_lost_phase),
    judge("nn.functional.gelu", _infinite_at_infinity),
    plant(["lerp", "addcmul", "addcdiv", "masked_fill", "nn.functional.glu", "nn.functional.gelu"]),
]
