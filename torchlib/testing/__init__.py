"""The consistency harness: exported ops against PyTorch, on OpInfo samples. See docs/testing.md."""

from torchlib.testing._torch import OpInfo, SampleInput
from torchlib.testing.assertion import assert_consistent
from torchlib.testing.catalog import opinfo
from torchlib.testing.results import Outcome
from torchlib.testing.rule import judge, plant, repair, skip, xfail
from torchlib.testing.sample import Sample

__all__ = [
    "OpInfo",
    "Outcome",
    "Sample",
    "SampleInput",
    "assert_consistent",
    "judge",
    "opinfo",
    "plant",
    "repair",
    "skip",
    "xfail",
]
