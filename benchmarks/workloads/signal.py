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


WORKLOADS = {
    "rfft2_56": lambda: (lambda x: torch.view_as_real(torch.fft.rfft2(x)), (torch.randn(4, 64, 56, 56),)),
    "global_filter_64": lambda: (_global_filter, (torch.randn(4, 32, 64, 64), torch.randn(32, 64, 33))),
    "rfft_4096": lambda: (_rfft, (torch.randn(256, 4096),)),
    "rfft_prime_5003": lambda: (_rfft, (torch.randn(16, 5003),)),
    "stft_400": lambda: (_spectrogram(400, 160), (torch.randn(1, 480_000),)),
    "stft_1024": lambda: (_spectrogram(1024, 256), (torch.randn(2, 160_000),)),
    "istft_512": lambda: (_waveform, (torch.randn(2, 257, 600, 2),)),
    "lgamma": lambda: (torch.lgamma, (torch.rand(512, 512) * 20,)),
}
