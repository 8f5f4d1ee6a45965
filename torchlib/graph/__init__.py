"""The builder: typed values, constants, folding, dtype legalisation and inlining."""

from torchlib.graph import compositions, fusions

__all__ = ["compositions", "fusions"]  # imported for the rules that they register
