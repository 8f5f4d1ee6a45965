"""The builder: typed values, constants, folding, dtype legalisation and inlining."""

from torchlib.graph import compositions, detours, fusions

__all__ = ["compositions", "detours", "fusions"]  # imported for the rules that they register
