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
    return sample if all(len(x) == sample.input.shape[sample.args[2]] for x in sample.tensors[1:]) else None


def one_number_a_channel(sample: Sample) -> Sample | None:
    """Eager does not always check a norm's weights against its input, and reads past their end."""
    return sample if all(x.shape == sample.input.shape[1:2] for x in sample.tensors[1:]) else None


def one_norm_a_slice(sample: Sample) -> Sample | None:
    """Eager's fused kernel reads the first numbers of a `g` of any shape, and dies on an empty input."""
    g, dim = sample.args[0], sample.argument(2, "dim", 0)
    return not_empty(sample) if g.numel() == (1 if dim == -1 else sample.input.shape[dim]) else None


def leaves_enough_to_wrap(sample: Sample) -> Sample | None:
    """Where circular padding crops away what the other side repeats, eager returns uninitialised memory."""
    pad = sample.args[0]
    sides = zip(reversed(sample.input.shape), pad[::2], pad[1::2])
    return sample if all(size + min(a, 0) + min(b, 0) >= max(a, b) for size, a, b in sides) else None


def with_a_kernel(sample: Sample) -> Sample | None:
    """`conv_tbc` alone among the convolutions accepts a weight without elements."""
    return sample if sample.args[0].numel() else None


def one_scale_a_token(sample: Sample) -> Sample | None:
    """Eager takes any scales that broadcast, though the op is defined for one a token."""
    return sample if all(x.shape == (*sample.input.shape[:-1], 1) for x in sample.tensors[1:]) else None


RULES = [
    repair("quantized_decomposed.*quantize_per_token", one_scale_a_token),
    repair(["*upsample_*_aa", "nn.functional.interpolate.*_aa"], wider_than_a_pixel),
    repair(["nn.functional.pixel_unshuffle", "aten.native_dropout*"], not_empty),
    repair("quantized_decomposed.*_per_channel", one_scale_a_channel),
    repair(["aten._convolution", "aten.convolution", "nn.functional.conv?d"], with_input_channels),
    repair(["*batch_norm*", "*instance_norm*"], one_number_a_channel),
    repair("aten._weight_norm", one_norm_a_slice),
    repair("conv_tbc", with_a_kernel),
    repair("nn.functional.pad.circular", leaves_enough_to_wrap),
    xfail(
        "nn.functional.local_response_norm",
        "runtime-error",
        "a dimension has become static",
        matcher=lambda s: not s.input.numel(),
        modes="dynamic",
        reason="PyTorch's Python returns early for an empty input, and only the example's branch is exported",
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
