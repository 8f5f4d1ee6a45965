"""Walks an ExportedProgram, making its calls to the tracer."""
