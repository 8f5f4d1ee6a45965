"""OpInfo entries that are no part of inference."""

from torchlib.testing import skip

RULES = [
    skip(["*_backward", "*_backward_data"], reason="a backward op"),
]
