"""Pooling, patches and normalisation."""

from torchlib.testing import Sample, plant, skip, xfail


def is_one_pixel_wide(sample: Sample) -> bool:
    (result,) = sample.copy().call()
    return result.shape[-1] == 1 and result.shape[-2] not in (1, sample.input.shape[-2])


RULES = [
    skip(
        ["*upsample_*_aa", "nn.functional.interpolate.*_aa"],
        matcher=is_one_pixel_wide,
        modes="dynamic",
        reason="eager repeats the first row of an antialiased result that is one pixel wide",
    ),
    skip(
        "nn.functional.pixel_unshuffle",
        matcher=lambda s: not s.input.numel() and s.kwargs["downscale_factor"] > 1,
        modes="dynamic",
        reason="eager returns an empty input unchanged, against its own shape rule",
    ),
    skip(
        ["aten._convolution", "nn.functional.conv?d"],
        matcher=lambda s: not s.args[0].shape[1],
        modes="dynamic",
        reason="without input channels eager drops the output channels, against its own shape rule",
    ),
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
