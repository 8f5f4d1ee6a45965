"""Fast, faithful translation of PyTorch models to ONNX."""

import importlib
from types import ModuleType

from torchlib._shared_settings import fewer_collections

with fewer_collections():  # this brings in every dependency
    from torchlib import ops

from torchlib._version import __version__
from torchlib.authoring import op, torch_op
from torchlib.capture.blockers import Blocker
from torchlib.errors import (
    AssumptionWarning,
    CaptureError,
    DispatchError,
    ExportError,
    RegistrationError,
    UnsupportedError,
    VerificationError,
)
from torchlib.exporter.adoption import as_default_exporter
from torchlib.exporter.api import check, export
from torchlib.exporter.program import Assumption
from torchlib.exporter.table import translation_table
from torchlib.exporter.verification import Mismatch, verify

__all__ = [
    "Assumption",
    "AssumptionWarning",
    "Blocker",
    "CaptureError",
    "DispatchError",
    "ExportError",
    "Mismatch",
    "RegistrationError",
    "UnsupportedError",
    "VerificationError",
    "__version__",
    "as_default_exporter",
    "check",
    "export",
    "op",
    "ops",
    "torch_op",
    "translation_table",
    "verify",
]


def __getattr__(name: str) -> ModuleType:
    if name == "testing":  # on first use, because PyTorch's OpInfo database takes seconds to import
        return importlib.import_module("torchlib.testing")
    raise AttributeError(f"module 'torchlib' has no attribute {name!r}")
