"""Repairs to PyTorch's tracing of particular ops. Each holds only while a model is captured."""
