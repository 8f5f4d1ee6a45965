"""`torchlib.export`."""

import inspect
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

import onnx
import torch

from torchlib.exporter.capture import capture
from torchlib.exporter.dynamic_shapes import from_dynamic_axes, in_signature_order
from torchlib.exporter.program import Options, translate
from torchlib.exporter.table import overrides_from
from torchlib.graph.legalise import TARGETS
from torchlib.graph.opsets import DEFAULT_OPSET, OLDEST_OPSET
from torchlib.graph.signatures import NEWEST_OPSET

logger = logging.getLogger(__name__)

_HONOURED_ONLY_AS = {
    "dynamo": True,
    "optimize": True,
    "do_constant_folding": True,
    "verify": False,
    "report": False,
    "profile": False,
    "dump_exported_program": False,
    "artifacts_dir": ".",
    "training": torch.onnx.TrainingMode.EVAL,
    "operator_export_type": torch.onnx.OperatorExportTypes.ONNX,
    "custom_opsets": None,
    "export_modules_as_functions": False,
    "autograd_inlining": True,
}
"""The other arguments of `torch.onnx.export`, each with the one value that torchlib can honour."""


def export(
    model: torch.nn.Module | torch.export.ExportedProgram,
    args: Any = (),
    f: str | os.PathLike[str] | IO[bytes] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    external_data: bool = True,
    export_params: bool = True,
    keep_initializers_as_inputs: bool = False,
    custom_translation_table: Mapping[Any, Callable[..., Any]] | None = None,
    verbose: bool | None = None,
    target: str = "onnxruntime",
    **others: Any,
) -> torch.onnx.ONNXProgram:
    """Export a model to ONNX. The arguments are those of `torch.onnx.export`, and `target`.

    Args:
        target: "onnxruntime" casts wherever ONNX Runtime's CPU provider lacks a kernel.
            "onnx" casts only where the ONNX specification demands it.

    Raises:
        ExportError: The model cannot be captured, or cannot be translated faithfully.
    """
    opset = DEFAULT_OPSET if opset_version is None else opset_version
    _check_arguments(model, opset, target, others)
    say = print if verbose else logger.info
    if isinstance(model, torch.export.ExportedProgram):
        if dynamic_axes:
            raise ValueError(
                "dynamic_axes cannot change an ExportedProgram; pass dynamic_shapes to torch.export"
            )
        program, signature = model, None
    else:
        args = (args,) if isinstance(args, torch.Tensor) else tuple(args)
        if not kwargs and args and isinstance(args[-1], dict):  # as torch.onnx.export reads it
            args, kwargs = args[:-1], args[-1]
        if dynamic_axes and dynamic_shapes is not None:
            raise ValueError("pass either dynamic_shapes or dynamic_axes, not both")
        if dynamic_axes:
            kwargs = in_signature_order(model, kwargs or {})
            dynamic_shapes = from_dynamic_axes(
                model, args, kwargs, dynamic_axes, input_names or (), output_names or ()
            )
        elif isinstance(dynamic_shapes, torch.export.ShapesCollection):
            dynamic_shapes = dynamic_shapes.dynamic_shapes(model, args, kwargs)
        say(f"Capturing {type(model).__name__}")
        program = capture(model, args, dict(kwargs or {}), dynamic_shapes)
        signature = inspect.signature(model.forward)
    say(f"Translating {len(program.graph.nodes)} nodes to opset {opset}")
    overrides = overrides_from(custom_translation_table or {})
    options = Options(
        opset, target, input_names or (), output_names or (), dynamic_shapes, signature, overrides
    )
    result = torch.onnx.ONNXProgram(translate(program, options), program)
    if isinstance(f, str | os.PathLike):
        say(f"Saving {f}")
        result.save(
            f,
            include_initializers=export_params,
            keep_initializers_as_inputs=keep_initializers_as_inputs,
            external_data=external_data,
        )
    elif f is not None:
        onnx.save(result.model_proto, f)
    return result


def _check_arguments(model: Any, opset: Any, target: str, others: Mapping[str, Any]) -> None:
    if not isinstance(model, torch.nn.Module | torch.export.ExportedProgram) or isinstance(
        model, torch.jit.ScriptModule
    ):
        raise TypeError(
            f"the model must be a torch.nn.Module or an ExportedProgram, not {type(model).__name__}"
        )
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise ValueError(f"opset_version must be from {OLDEST_OPSET} to {NEWEST_OPSET}, not {opset!r}")
    if target not in TARGETS:
        raise ValueError(f"target must be one of {TARGETS}, not {target!r}")
    for name, given in others.items():
        if name not in _HONOURED_ONLY_AS:
            raise TypeError(f"export() got an unexpected keyword argument {name!r}")
        if given != _HONOURED_ONLY_AS[name]:
            raise ValueError(f"torchlib.export cannot honour {name}={given!r}")
