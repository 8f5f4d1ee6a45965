"""Rewriting a model's functions, so that their `if`, `for`, `len` and the like call `capture.flow`."""
