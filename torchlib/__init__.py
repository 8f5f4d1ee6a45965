"""Fast, faithful translation of PyTorch models to ONNX."""

from torchlib import ops
from torchlib._version import __version__
from torchlib.authoring import op, torch_op
from torchlib.errors import CaptureError, DispatchError, ExportError, RegistrationError, UnsupportedError
from torchlib.exporter.api import export
from torchlib.exporter.table import translation_table

__all__ = [
    "CaptureError",
    "DispatchError",
    "ExportError",
    "RegistrationError",
    "UnsupportedError",
    "__version__",
    "export",
    "op",
    "ops",
    "torch_op",
    "translation_table",
]
