"""Fourier transforms, special functions and sampling."""

import torch


def _spectrogram(n_fft, hop):
    window = torch.hann_window(n_fft)
    return lambda x: torch.view_as_real(torch.stft(x, n_fft, hop, window=window, return_complex=True))


def _waveform(pairs):
    return torch.istft(torch.view_as_complex(pairs), 512, 128, window=torch.hann_window(512))


def _global_filter(x, gain):
    return torch.fft.irfft2(torch.fft.rfft2(x) * gain, s=x.shape[-2:])


def _rfft(x):
    return torch.view_as_real(torch.fft.rfft(x))


def _rfft2(x):
    return torch.view_as_real(torch.fft.rfft2(x))


WORKLOADS = {
    "rfft2, 56x56": lambda n: (_rfft2, (torch.randn(n(256, 4), 56, 56),)),
    "global filter, 64x64": lambda n: (
        _global_filter,
        (torch.randn(n(16, 2), 8, 64, 64), torch.randn(8, 64, 33)),
    ),
    "rfft, a power of two": lambda n: (_rfft, (torch.randn(n(256, 8), n(4096, 512)),)),
    "rfft, 5003": lambda n: (_rfft, (torch.randn(n(16, 2), 5003),)),
    "stft, 400": lambda n: (_spectrogram(400, 160), (torch.randn(1, n(480_000, 8000)),)),
    "stft, 1024": lambda n: (_spectrogram(1024, 256), (torch.randn(2, n(160_000, 4000)),)),
    "istft, 512": lambda n: (_waveform, (torch.randn(2, 257, n(600, 16), 2),)),
    "lgamma": lambda n: (torch.lgamma, (torch.rand(n(512, 16), 512) * 20,)),
}
