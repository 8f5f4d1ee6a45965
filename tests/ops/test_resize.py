import pytest
import torch
from torch import rand, randn
from torch.nn import functional as F

from tests.helpers import assert_matches, op_types

SPATIAL = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}


def test_resize_names_only_the_spatial_axes():
    def resized(x):
        return F.interpolate(x, scale_factor=2), F.interpolate(x, (5, 7), mode="bilinear")

    program = assert_matches(resized, (rand(2, 3, 4, 6),), (rand(3, 5, 4, 6),), dynamic=({0: "n", 1: "c"},))
    assert op_types(program) == ["Resize", "Resize"]
    assert all(list(node.attributes["axes"].value) == [2, 3] for node in program.model.graph)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_where_coordinates_are_whole_numbers(mode):
    def resized(x):
        return [F.interpolate(x, size, mode=mode) for size in [(46, 123), (82, 22), (2, 74)]]

    assert_matches(resized, (rand(1, 1, 14, 6),))
    assert_matches(resized, (rand(1, 1, 14, 6),), (rand(1, 1, 2, 26),), dynamic=(SPATIAL,))


def test_scale_factors_that_float32_cannot_hold():
    def resized(x):
        modes = [("nearest", False), ("bilinear", False), ("bicubic", False), ("bicubic", True)]
        return [F.interpolate(x, scale_factor=(0.7, 1.1), mode=mode, antialias=aa) for mode, aa in modes]

    assert_matches(resized, (rand(1, 2, 10, 20),), (rand(1, 2, 30, 9),), dynamic=(SPATIAL,))


def test_bytes_are_exact():
    def resized(x):
        return [
            F.interpolate(x, (9, 40), mode=mode, antialias=antialias)
            for mode in ("bilinear", "bicubic")
            for antialias in (False, True)
        ]

    assert_matches(resized, (torch.randint(256, (1, 3, 31, 17), dtype=torch.uint8),))


def test_grid_coordinates_far_away_or_not_finite():
    def sampled(x, grid):
        return [
            F.grid_sample(x, grid, mode, padding, False)
            for mode in ("bilinear", "nearest", "bicubic")
            for padding in ("zeros", "border")
        ]

    wild = randn(1, 2, 4, 2)
    wild[0, 0, :, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e20])
    assert_matches(sampled, (randn(1, 2, 4, 5), randn(1, 2, 4, 2)), (randn(1, 2, 4, 5), wild))
