import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torch import randn

from tests.helpers import ENTRY_POINTS, assert_fit_their_schemas, assert_matches, op_types

quantized = torch.ops.quantized_decomposed


def test_overloads_fit_their_schemas():
    assert_fit_their_schemas("quantized_decomposed")


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_a_round_trip_is_one_pair_of_nodes(entry):
    def round_trip(x):
        grid = 0.03, 3, -128, 127, torch.int8
        return quantized.dequantize_per_tensor(quantized.quantize_per_tensor(x, *grid), *grid)

    program = assert_matches(round_trip, (randn(4, 5) * 3,), entry=entry)
    assert op_types(program) == ["QuantizeLinear", "DequantizeLinear"]


@pytest.mark.parametrize("opset", [20, 21])
def test_fake_quantize_to_any_range(opset):
    def faked(x, scale, zero):
        ranges = [(0, 15), (-127, 127), (-2000, 2000), (-(2**20), 2**20)]
        return [
            (
                torch.fake_quantize_per_tensor_affine(x, 0.03, 2, *bounds),
                torch.fake_quantize_per_channel_affine(x, scale, zero, 1, *bounds),
            )
            for bounds in ranges
        ]

    x = randn(4, 3) * 3
    x[0] = torch.tensor([1e9, -torch.inf, torch.nan])
    assert_matches(
        faked, (x, torch.rand(3) / 9, torch.tensor([0, 3, 9], dtype=torch.int32)), opset_version=opset
    )
