"""The runtimes that a graph can be made for. No other package compares their names."""

from torchlib.graph.target import Target
from torchlib.targets.onnxruntime import OnnxRuntime

TARGETS = {target.name: target for target in (OnnxRuntime(), Target())}


def find_target(given: str | Target) -> Target:
    if isinstance(given, Target):
        return given
    if not isinstance(given, str) or given not in TARGETS:
        raise ValueError(f"target must be one of {tuple(TARGETS)}, not {given!r}")
    return TARGETS[given]
