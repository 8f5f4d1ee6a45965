"""Pooling, resizing, patches and normalisation. The repairs drop sizes at which eager is itself wrong."""

from torchlib.testing import Sample, plant, repair, xfail


def wider_than_a_pixel(sample: Sample) -> Sample | None:
    """Eager repeats the first row of an antialiased result that is one pixel wide."""
    try:
        (result,) = sample.copy().call()
    except RuntimeError:
        return None
    return sample if result.shape[-1] > 1 else None


def not_empty(sample: Sample) -> Sample | None:
    """Eager's `pixel_unshuffle` and `native_dropout` break their own shape and dtype rules on empty input."""
    return sample if sample.input.numel() else None


def with_input_channels(sample: Sample) -> Sample | None:
    """Without them eager drops the output channels, against its own shape rule."""
    return sample if sample.args[0].shape[1] else None


def one_scale_a_channel(sample: Sample) -> Sample | None:
    """Eager broadcasts one channel against several scales, and so changes the shape."""
    return sample if sample.input.shape[sample.args[2]] == len(sample.args[0]) else None


def one_scale_a_token(sample: Sample) -> Sample | None:
    """Eager takes any scales that broadcast, though the op is defined for one a token."""
    return sample if all(x.shape == (*sample.input.shape[:-1], 1) for x in sample.tensors[1:]) else None


RULES = [
    repair("quantized_decomposed.*quantize_per_token", one_scale_a_token),
    repair(["*upsample_*_aa", "nn.functional.interpolate.*_aa"], wider_than_a_pixel),
    repair(["nn.functional.pixel_unshuffle", "aten.native_dropout*"], not_empty),
    repair("quantized_decomposed.*_per_channel", one_scale_a_channel),
    repair(["aten._convolution", "aten.convolution", "nn.functional.conv?d"], with_input_channels),
    xfail(
        "nn.functional.fractional_max_pool2d",
        "runtime-error",
        "the model was exported for",
        matcher=lambda s: "output_ratio" in s.kwargs,
        modes="dynamic",
        reason="the trace fixes the output size, so the model refuses inputs that need another",
    ),
    plant(
        [
            "nn.functional.*max_pool?d",
            "nn.functional.*avg_pool?d",
            "nn.functional.unfold",
            "nn.functional.fold",
        ]
    ),
    plant(["nn.functional.*_norm", "nn.functional.interpolate.nearest*"]),
]
