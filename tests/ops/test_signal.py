import pytest
import torch

from tests.helpers import assert_matches, export

fft = torch.fft
TOLERANCES = {torch.float32: 5e-6, torch.float64: 1e-13}


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_every_algorithm_at_static_lengths(dtype):
    """One product, two and three factors, a prime factor of each size, and padded or trimmed inputs."""

    def transforms(x):
        z = torch.complex(x, x.flip(-1))
        return [
            *(fft.rfft(x, n, norm="ortho") for n in (56, 400, 1009, 16384)),
            *(fft.ifft(z, n, norm="ortho") for n in (262, 1042)),
            *(fft.irfft(z, n, norm="ortho") for n in (1009, 4000)),
            fft.hfft(z.T, 405, dim=0, norm="ortho"),
        ]

    assert_matches(transforms, (torch.randn(2, 1200, dtype=dtype),), tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_one_graph_serves_every_length(dtype):
    def transforms(x):
        spectrum = fft.rfft(x, norm="ortho")
        return spectrum, fft.irfft(spectrum * (1 + 2j), x.shape[-1], norm="ortho")

    signals = [(torch.randn(2, n, dtype=dtype),) for n in (12, 1, 2, 97, 400, 1009, 2018, 20011, 48000)]
    assert_matches(transforms, *signals, dynamic=[{1: "n"}], tolerance=TOLERANCES[dtype])


def test_real_bins_have_no_imaginary_part():
    x = torch.randn(16, 2 * 243)
    (spectrum,) = export(fft.rfft, (x,))(x)
    assert not spectrum[:, [0, -1], 1].any()


def test_a_long_transform_stays_small():
    program = export(fft.rfft, (torch.empty(10**6),))
    assert program.model_proto.ByteSize() < 100_000


def test_stft_options_at_any_length():
    def spectra(x, window):
        options = {"win_length": 11, "window": window, "return_complex": True}
        return (
            torch.stft(x, 16, 3, normalized=True, onesided=False, **options),
            torch.stft(x[0], 16, 20, pad_mode="constant", **options),
            torch.stft(x * 1j, 15, **options),
            torch.stft(x, 15, 2, center=False, align_to_window=True, **options),
        )

    window = torch.hamming_window(11)
    signals = [(torch.randn(2, n), window) for n in (50, 17, 133)]
    assert_matches(spectra, *signals, dynamic=[{1: "samples"}, None])


def test_istft_rejects_windows_that_leave_gaps():
    z = torch.randn(9, 5, dtype=torch.cfloat)
    program = export(lambda z, window: torch.istft(z, 16, 8, window=window), (z, torch.ones(16)))
    with pytest.raises(Exception, match="leave no gaps"):
        program(z, torch.eye(16)[0])


def test_windows_and_frequencies_of_dynamic_length():
    windows = torch.signal.windows

    def sized_like(x):
        n = x.shape[0]
        return (
            torch.hann_window(n, periodic=False, device=x.device),
            torch.kaiser_window(window_length=n, periodic=True, beta=3.0, dtype=torch.float64),
            torch.hamming_window(n, True, 0.6),
            fft.fftfreq(n, d=1 / n),
            fft.rfftfreq(n),
            torch.linspace(0, 1, n),
            torch.linspace(x[0], x[1], n),
            *(window(n) for window in (windows.nuttall, windows.gaussian, windows.kaiser, windows.bartlett)),
        )

    assert_matches(sized_like, *[(torch.randn(n),) for n in (8, 2, 101)], dynamic=[{0: "n"}])


def test_complex_results_through_the_translation_table():
    assert_matches(lambda x: fft.rfft2(x).real, (torch.randn(3, 10),), entry="table")
