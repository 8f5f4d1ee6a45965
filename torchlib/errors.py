"""The errors that torchlib raises on purpose. Any other exception is a bug."""

from typing import Any


class ExportError(RuntimeError):
    """The model cannot be exported faithfully."""

    blockers: tuple[Any, ...] = ()
    """Every `torchlib.Blocker`, if the error is about particular ops."""


class VerificationError(ExportError):
    """The exported model does not match PyTorch."""


class CaptureError(ExportError):
    """`torch.export` could not capture the model."""


class UnsupportedError(ExportError):
    """One op cannot be translated for these arguments."""


class DispatchError(UnsupportedError):
    """No overload of an op fits the arguments."""


class RegistrationError(ValueError):
    """A `@torch_op` declaration is wrong."""
