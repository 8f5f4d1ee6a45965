"""The default target: right and fast in ONNX Runtime on the CPU, in ops that other runtimes have too."""

from collections.abc import Sequence

import torch

from torchlib.graph.target import Rule, Target
from torchlib.targets.onnxruntime import (  # noqa: F401  (they register their workarounds)
    bugs,
    dropped_nan,
    long_sums,
    max_pooling,
    optimiser_bugs,
    other_providers,
    signed_zeros,
    slow_kernels,
)
from torchlib.targets.onnxruntime.kernels import kernel_dtypes
from torchlib.targets.onnxruntime.workaround import WORKAROUNDS, Kind, Workaround


class OnnxRuntime(Target):
    keeps_half = False

    def __init__(self, without: Workaround | None = None) -> None:
        """Leaving out a workaround shows whether it is still needed."""
        super().__init__("onnxruntime")
        # A faster form is chosen first, and is then mended like any other.
        kept = (each for each in WORKAROUNDS if each is not without)
        self.workarounds = sorted(kept, key=lambda each: each.kind is not Kind.SLOW)

    def dtypes(self, op_type: str, opset: int) -> dict[str, frozenset[torch.dtype]] | None:
        return kernel_dtypes(op_type, opset)

    def rules(self, op_type: str) -> Sequence[Rule]:
        return [each.apply for each in self.workarounds if op_type in each.op_types]
