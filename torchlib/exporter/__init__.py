"""From a module or an ExportedProgram to an ONNX model."""
