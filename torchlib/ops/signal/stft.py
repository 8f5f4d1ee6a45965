"""The short-time Fourier transform and its inverse."""

import math

import torch

from torchlib.authoring import (
    Complex,
    Size,
    TComplex,
    TInexact,
    Value,
    anywhere,
    aten,
    cast,
    full,
    move_axis,
    op,
    require,
    reshape,
    to_pair,
    torch_op,
)
from torchlib.ops.signal.dft import Transform, resize
from torchlib.ops.signal.fft import (
    BY_LENGTH,
    BY_ROOT,
    FORWARD,
    INVERSE,
    UNSCALED,
    from_one_sided,
    to_one_sided,
    two_sided,
)

_LONGEST_CONVOLVED = 512
"""Up to this frame length, the whole transform is one convolution. Longer ones are factored, for speed."""


def _margins(n_fft: int, win_length: int | None) -> list[int]:
    """What is left of a frame on each side of the window."""
    spare = n_fft - (win_length or n_fft)
    return [spare // 2, spare - spare // 2]


def _centred(window: Value | None, n_fft: int, win_length: int | None, dtype: torch.dtype) -> Value:
    window = full([win_length or n_fft], 1, dtype.to_real()) if window is None else window
    margins = _margins(n_fft, win_length)
    return reshape(op.Pad(window, margins), [n_fft]) if any(margins) else window


def _times(x: Value, window: Value) -> Value:
    """In the wider precision of the two, with a real factor left real."""
    real = torch.promote_types(x.dtype, window.dtype).to_real()
    x, window = (cast(y, real.to_complex() if y.dtype.is_complex else real) for y in (x, window))
    return x * window


def _by_convolution(x: Value, transform: Transform, window: Value, hop: int) -> Value:
    """With a channel for the real part and one for the imaginary part of each frequency."""
    basis = transform.powers(transform.count, transform.n, x.dtype, transform.scale)
    kernel = op.Concat(basis.real, basis.imag, axis=0)[:, None] * window
    added = [0] if x.rank == 1 else []
    parts = op.Squeeze(op.Conv(op.Unsqueeze(x, [*added, 1]), kernel, strides=[hop]), added)
    return Complex(*op.Split(parts, [transform.count] * 2, axis=-2))


@torch_op("aten::stft", trace_only=True)
def aten_stft(
    self: TInexact,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Value:
    if align_to_window:
        before, after = _margins(n_fft, win_length)
        self = op.Pad(self, [0] * (self.rank - 1) + [before] + [0] * (self.rank - 1) + [after])
    require(self.size(-1) >= n_fft, "stft needs a signal of at least n_fft samples")
    hop = hop_length or n_fft // 4
    if n_fft <= _LONGEST_CONVOLVED and all(x is None or x.dtype == torch.float32 for x in (self, window)):
        transform = Transform(
            n_fft, n_fft if onesided is False else n_fft // 2 + 1, FORWARD, n_fft**-0.5 if normalized else 1.0
        )
        spectrum = _by_convolution(self, transform, _centred(window, n_fft, win_length, self.dtype), hop)
        return spectrum if return_complex else to_pair(spectrum)
    frames = aten.unfold(self, -1, n_fft, hop)
    if window is not None or any(_margins(n_fft, win_length)):
        frames = _times(frames, _centred(window, n_fft, win_length, self.dtype))
    is_complex = frames.dtype.is_complex
    kind = to_one_sided if (not is_complex if onesided is None else onesided) else two_sided
    spectrum = kind(frames, self.rank, n_fft, FORWARD, BY_ROOT if normalized else UNSCALED).mT
    return spectrum if (is_complex if return_complex is None else return_complex) else to_pair(spectrum)


def _overlap_add(frames: Value, hop: int) -> Value:
    """The sum of the frames in the last two axes, each starting `hop` after the one before."""
    *batch, count, length = frames.shape
    pieces = math.ceil(length / hop)
    blocks = reshape(resize(frames, -1, pieces * hop), [*batch, count, pieces, hop])
    # Row p holds piece p of every frame. Reading the rows one block shorter delays each by a hop more.
    rows = resize(move_axis(blocks, -2, -3), -2, count + pieces)
    width = (count + pieces - 1) * hop
    flat = reshape(rows, [*batch, pieces * (width + hop)])[..., : pieces * width]
    return op.ReduceSum(reshape(flat, [*batch, pieces, width]), [len(batch)], keepdims=0)


@torch_op("aten::istft", trace_only=True)
def aten_istft(
    self: TComplex,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Size | None = None,
    return_complex: bool = False,
) -> Value:
    hop, count = hop_length or n_fft // 4, self.size(-1)
    is_half = (self.size(-2) != n_fft) if onesided is None else onesided
    bins = op.Where(is_half, n_fft // 2 + 1, n_fft)
    require(self.size(-2) == bins, "istft needs as many frequencies as n_fft gives")
    window = _centred(window, n_fft, win_length, self.dtype)
    kind = two_sided if return_complex else from_one_sided
    frames = kind(self.mT, self.rank - 1, n_fft, INVERSE, BY_ROOT if normalized else BY_LENGTH)
    start, covered = n_fft // 2 if center else 0, n_fft + hop * (count - 1)
    stop = covered - start if length is None else start + length
    signal, envelope = (
        _overlap_add(x, hop)[..., :covered][..., start:stop]
        for x in (_times(frames, window), op.Expand(window * window, [count, n_fft]))
    )
    require(~anywhere(op.Abs(envelope) < 1e-11), "the windows of istft must leave no gaps")
    result = signal / cast(envelope, signal.dtype if envelope.dtype.is_complex else signal.dtype.to_real())
    return result if length is None else resize(result, -1, length)
