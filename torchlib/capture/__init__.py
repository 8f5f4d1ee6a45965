"""Turning a model into ATen calls, and each call into nodes of the graph."""
