"""Resizing, patches, pooling and normalisation."""

from torch import nn, randn
from torch.nn import functional as F


def resize(shape, size, **options):
    return lambda: (lambda x: F.interpolate(x, size, **options), (randn(shape),))


def conv_block(inputs, channels):
    return nn.Sequential(
        nn.Conv2d(inputs, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()
    )


def small_cnn():
    model = nn.Sequential(
        conv_block(3, 32),
        nn.MaxPool2d(2),
        conv_block(32, 32),
        nn.Upsample(scale_factor=2),
        conv_block(32, 16),
        nn.AdaptiveAvgPool2d(1),
    ).eval()
    return model, (randn(1, 3, 128, 128),)


WORKLOADS = {
    "bicubic resize": resize((1, 32, 64, 64), (128, 128), mode="bicubic"),
    "bilinear resize": resize((1, 64, 64, 64), (128, 128), mode="bilinear"),
    "F.unfold": lambda: (lambda x: F.unfold(x, 3, padding=1), (randn(2, 64, 56, 56),)),
    "pixel_shuffle": lambda: (nn.PixelShuffle(2), (randn(4, 64, 64, 64),)),
    "pixel_unshuffle": lambda: (nn.PixelUnshuffle(2), (randn(4, 64, 64, 64),)),
    "group_norm": lambda: (nn.GroupNorm(32, 128).eval(), (randn(4, 128, 64, 64),)),
    "adaptive_avg_pool2d": lambda: (nn.AdaptiveAvgPool2d(7), (randn(4, 256, 30, 30),)),
    "small CNN": small_cnn,
}
