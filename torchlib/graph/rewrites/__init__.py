"""Exact simplifications, applied as each node is emitted. A rule returns None to leave it be."""

from torchlib.graph.rewrites import arithmetic, ratios, shapes
from torchlib.graph.rewrites.registry import REWRITES

__all__ = ["REWRITES", "arithmetic", "ratios", "shapes"]
