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
    """Eager's `pixel_unshuffle` returns an empty input unchanged, against its own shape rule."""
    return sample if sample.input.numel() else None


def with_input_channels(sample: Sample) -> Sample | None:
    """Without them eager drops the output channels, against its own shape rule."""
    return sample if sample.args[0].shape[1] else None


RULES = [
    repair(["*upsample_*_aa", "nn.functional.interpolate.*_aa"], wider_than_a_pixel),
    repair("nn.functional.pixel_unshuffle", not_empty),
    repair(["aten._convolution", "nn.functional.conv?d"], with_input_channels),
    xfail(
        "nn.functional.fractional_max_pool?d",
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
