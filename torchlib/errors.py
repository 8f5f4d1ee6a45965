"""The errors that torchlib raises on purpose. Any other exception is a bug."""

from typing import Any


class ExportError(RuntimeError):
    """The model cannot be exported faithfully."""

    blockers: tuple[Any, ...] = ()
    """Every `torchlib.Blocker`, if the error is about particular ops."""


class VerificationError(ExportError):
    """The exported model does not match PyTorch."""


class CaptureError(ExportError):
    """The model's Python fails, or does something that a graph cannot."""


class UnsupportedError(ExportError):
    """One op cannot be translated for these arguments."""


class StaticSizeError(UnsupportedError):
    """An op can only be translated if `sizes` are known at export."""

    def __init__(self, message: str, sizes: Any = ()) -> None:
        super().__init__(message)
        self.sizes = sizes


class DispatchError(UnsupportedError):
    """No overload of an op fits the arguments."""


class RegistrationError(ValueError):
    """A `@torch_op` declaration is wrong."""


class AssumptionWarning(UserWarning):
    """The exported model holds only under conditions that it checks at run time."""
