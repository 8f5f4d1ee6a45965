"""Capturing a module with `torch.export`, under the settings that `torch.onnx.export` uses."""

import threading
from typing import Any

import torch

from torchlib._torch import onnx_settings, set_onnx_exporting_flag, shape_config, user_error
from torchlib.errors import CaptureError
from torchlib.exporter.dynamic_shapes import without_names

_TRACING = threading.RLock()
"""PyTorch's tracers keep their state in globals."""


def tracing() -> Any:
    return _TRACING


def capture(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> torch.export.ExportedProgram:
    """Try the fast, non-strict tracer, then the strict one. The first failure is the one reported."""
    failures = []
    # Size-oblivious tracing lets a dimension stay dynamic though it is 0 or 1 in the example.
    with tracing(), shape_config.patch(backed_size_oblivious=True):
        for strict in (False, True):
            try:
                return _export(module, args, kwargs, without_names(dynamic_shapes), strict)
            except Exception as error:
                failures.append(error)
    raise CaptureError(f"torch.export cannot capture the model: {failures[0]}") from failures[0]


@set_onnx_exporting_flag
def _export(module: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any, strict: bool) -> Any:
    def attempt(shapes: Any) -> torch.export.ExportedProgram:
        deferred = onnx_settings.PREFER_DEFERRED_RUNTIME_ASSERTS_OVER_GUARDS
        return torch.export.export(
            module,
            args,
            kwargs,
            dynamic_shapes=shapes,
            strict=strict,
            prefer_deferred_runtime_asserts_over_guards=deferred,
        )

    try:
        return attempt(dynamic_shapes)
    except user_error() as error:
        try:
            refined = torch.export.dynamic_shapes.refine_dynamic_shapes_from_suggested_fixes(
                str(error), dynamic_shapes
            )
        except Exception:
            raise error from None
    return attempt(refined)
