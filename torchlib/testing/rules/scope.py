"""OpInfo entries that are no part of inference, or that have no place in a graph."""

from torchlib.testing import skip, xfail

RULES = [
    xfail(
        "item",
        "refused",
        "no overload",
        dtypes=["complex64", "complex128"],
        reason="PyTorch has no symbolic complex number",
    ),
    skip(["*_backward", "*_backward_data"], reason="a backward op"),
    skip("broadcast_shapes", matcher=lambda s: not s.leaves, reason="neither an input nor a result"),
]
