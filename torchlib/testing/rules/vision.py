"""Pooling, patches and normalisation."""

from torchlib.testing import plant

RULES = [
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
