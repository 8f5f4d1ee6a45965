import pathlib
import runpy

import torch

from tests.helpers import assert_matches


def test_speech_enhancer():
    runpy.run_path(pathlib.Path(__file__).parents[2] / "examples" / "speech_enhancer.py", run_name="__main__")


class FourierLayer(torch.nn.Module):
    """Mixes channels in the lowest modes, and drops the others."""

    def __init__(self, width, modes):
        super().__init__()
        self.modes = modes
        self.mixers = torch.nn.Parameter(
            torch.randn(2, width, width, modes, modes, dtype=torch.cfloat) / width
        )
        self.bypass = torch.nn.Conv2d(width, width, 1)

    def forward(self, x):
        spectrum = torch.fft.rfft2(x)
        mixed = torch.zeros_like(spectrum)
        for rows, mixer in zip((slice(self.modes), slice(-self.modes, None)), self.mixers):
            corner = (..., rows, slice(self.modes))
            mixed[corner] = torch.einsum("bixy,ioxy->boxy", spectrum[corner], mixer)
        return torch.nn.functional.gelu(torch.fft.irfft2(mixed, s=x.shape[-2:]) + self.bypass(x))


def test_fourier_neural_operator_at_any_resolution():
    model = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 1), FourierLayer(4, 3), torch.nn.Conv2d(4, 1, 1)).eval()
    fields = [(torch.randn(shape),) for shape in [(2, 1, 16, 20), (1, 1, 33, 17), (3, 1, 128, 100)]]
    assert_matches(model, *fields, dynamic=({0: "batch", 2: "height", 3: "width"},))
