"""Side-by-side measurements of torchlib and `torch.onnx.export`."""
