"""Resizing, patches, pooling and normalisation."""

from torch import nn, randn
from torch.nn import functional as F


def maps(n, channels=64):
    return (randn(n(4, 2), channels, n(64, 12), n(64, 12)),)


def conv_block(inputs, channels):
    return nn.Sequential(
        nn.Conv2d(inputs, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()
    )


def small_cnn(n):
    model = nn.Sequential(
        conv_block(3, 32),
        nn.MaxPool2d(2),
        conv_block(32, 32),
        nn.Upsample(scale_factor=2),
        conv_block(32, 16),
        nn.AdaptiveAvgPool2d(1),
    ).eval()
    return model, (randn(1, 3, n(128, 32), n(128, 32)),)


WORKLOADS = {
    "bicubic resize": lambda n: (nn.Upsample(scale_factor=2, mode="bicubic"), maps(n, 8)),
    "bilinear resize": lambda n: (nn.Upsample(scale_factor=2, mode="bilinear"), maps(n, 16)),
    "bilinear resize, uint8": lambda n: (
        nn.Upsample(scale_factor=2, mode="bilinear"),
        (maps(n, 3)[0].mul(50).byte(),),
    ),
    "nearest resize, 3-d": lambda n: (nn.Upsample(scale_factor=2), (randn(2, 8, n(16, 4), 32, 32),)),
    "softmax over channels": lambda n: (nn.Softmax(1), maps(n, 21)),
    "F.unfold": lambda n: (lambda x: F.unfold(x, 3, padding=1), maps(n, 32)),
    "pixel_shuffle": lambda n: (nn.PixelShuffle(2), maps(n)),
    "pixel_unshuffle": lambda n: (nn.PixelUnshuffle(2), maps(n)),
    "group_norm": lambda n: (nn.GroupNorm(32, 128), maps(n, 128)),
    "adaptive_avg_pool2d": lambda n: (nn.AdaptiveAvgPool2d(7), maps(n)),
    "small CNN": small_cnn,
}
