"""Export a speech enhancer whole, from waveform to waveform: STFT, a learnt mask, and the inverse STFT."""

import torch

import torchlib

N_FFT, HOP, BINS = 400, 100, 201


class SpeechEnhancer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("window", torch.hann_window(N_FFT))
        self.masker = torch.nn.Sequential(
            torch.nn.Conv1d(BINS, 64, 5, padding=2), torch.nn.ReLU(), torch.nn.Conv1d(64, 2 * BINS, 1)
        )

    def forward(self, noisy: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(noisy, N_FFT, HOP, window=self.window, return_complex=True)
        gain, turn = self.masker(spectrum.abs().log1p()).chunk(2, dim=1)
        masked = spectrum * torch.polar(gain.sigmoid(), turn)
        return torch.istft(masked, N_FFT, HOP, window=self.window, length=noisy.shape[-1])


def main() -> None:
    torch.manual_seed(0)
    model = SpeechEnhancer().eval()
    program = torchlib.export(model, (torch.randn(2, 4000),), dynamic_shapes=({0: "batch", 1: "samples"},))
    for shape in [(2, 4000), (1, 16000), (3, 777)]:
        noisy = torch.randn(shape)
        (actual,), expected = program(noisy), model(noisy).detach()
        torch.testing.assert_close(actual, expected)
        print(f"Audio {shape}: matches PyTorch, largest difference {(actual - expected).abs().max():.1e}")


if __name__ == "__main__":
    main()
