"""The errors that torchlib raises on purpose. Any other exception is a bug."""


class ExportError(RuntimeError):
    """The model cannot be exported faithfully."""


class CaptureError(ExportError):
    """`torch.export` could not capture the model."""


class UnsupportedError(ExportError):
    """One op cannot be translated for these arguments."""


class DispatchError(UnsupportedError):
    """No overload of an op fits the arguments."""


class RegistrationError(ValueError):
    """A `@torch_op` declaration is wrong."""
