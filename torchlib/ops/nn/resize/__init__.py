"""Interpolation. ONNX's Resize where it reads the same coordinates as PyTorch, else gathered rows."""
