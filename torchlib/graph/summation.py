"""Sums and means that have to keep their digits at any length, as PyTorch's do."""

from collections.abc import Sequence

from torchlib.graph.tensors import strict
from torchlib.graph.value import Value


def sum_over(x: Value, axes: Sequence[int], keepdim: bool = False) -> Value:
    """`axes` are sorted and not negative. An empty list means none."""
    return strict("ReduceSum", x, axes, keepdims=keepdim) if axes else x


def mean_over(x: Value, axes: Sequence[int], keepdim: bool = False) -> Value:
    return strict("ReduceMean", x, axes, keepdims=keepdim) if axes else x
