"""Every private ONNX Runtime name that torchlib uses."""

from onnxruntime.capi._pybind_state import get_all_opkernel_def

__all__ = ["get_all_opkernel_def"]
