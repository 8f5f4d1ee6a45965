"""OpInfo entries that are no part of inference."""

from torchlib.testing import skip

RULES = [
    skip(["*_backward", "*_backward_data"], reason="a backward op"),
    skip("broadcast_shapes", matcher=lambda s: not s.leaves, reason="neither an input nor a result"),
]
