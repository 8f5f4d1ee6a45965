"""The builder: typed values, constants, folding, dtype legalisation and inlining."""

from torchlib.graph import compositions as compositions  # registers them
