"""`torchlib.export` and `torchlib.check`."""

import collections
import contextlib
import inspect
import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import IO, Any

import onnx
import torch

from torchlib._shared_settings import fewer_collections
from torchlib.authoring.dispatcher import recording
from torchlib.capture.blockers import Blocker
from torchlib.errors import AssumptionWarning, ExportError
from torchlib.exporter.capture import Capture, Options
from torchlib.exporter.dynamic_shapes import dynamic_inputs, from_dynamic_axes
from torchlib.exporter.exported_programs import capture_program, interface_of
from torchlib.exporter.files import writable_path
from torchlib.exporter.interface import Interface
from torchlib.exporter.modules import capture_module, in_mode, signature_of
from torchlib.exporter.onnx_program import Program
from torchlib.exporter.program import Assumption
from torchlib.exporter.progress import Progress
from torchlib.exporter.table import overrides_from
from torchlib.exporter.trial import try_out
from torchlib.graph.opsets import DEFAULT_OPSET, OLDEST_OPSET
from torchlib.graph.signatures import NEWEST_OPSET, signature
from torchlib.targets import find_target

_ASSUMPTIONS_SHOWN = 5
_IS_TRAINING = {
    torch.onnx.TrainingMode.EVAL: False,
    torch.onnx.TrainingMode.PRESERVE: None,
    torch.onnx.TrainingMode.TRAINING: True,
}
_HONOURED_ONLY_AS = {
    "dynamo": True,
    "optimize": True,
    "report": False,
    "profile": False,
    "dump_exported_program": False,
    "artifacts_dir": ".",
    "operator_export_type": torch.onnx.OperatorExportTypes.ONNX,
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
    verify: bool = False,
    training: torch.onnx.TrainingMode = torch.onnx.TrainingMode.EVAL,
    do_constant_folding: bool = True,
    custom_opsets: Mapping[str, int] | None = None,
    target: str = "onnxruntime",
    expand: Collection[str] = (),
    source_info: bool = False,
    **others: Any,
) -> Program:
    """Export a model to ONNX. The arguments are those of `torch.onnx.export`, and the last three.

    Args:
        verbose: True prints each stage and the overloads that were chosen. False hides the progress bar.
        verify: Run the example and other sizes, and raise before saving if a result differs from PyTorch's.
        training: The mode in which a module is exported. Its own flags are left as they were.
        do_constant_folding: False keeps every weight as it is in `state_dict()`.
        target: "onnxruntime" works round the kernels that ONNX Runtime lacks or gets wrong.
            "onnx" takes the ONNX specification at its word.
        expand: ONNX function ops, such as "Gelu", to build from simpler ops for runtimes that lack them.
        source_info: Store each node's ATen op and source line, with its local path, in the file.

    Raises:
        ExportError: The model cannot be captured, or cannot be translated faithfully.
    """
    opset = DEFAULT_OPSET if opset_version is None else opset_version
    _check_arguments(model, opset, expand, others)
    chosen_target = find_target(target)
    if training not in _IS_TRAINING:
        raise ValueError(f"training must be a torch.onnx.TrainingMode, not {training!r}")
    if isinstance(model, torch.onnx.ExportableModule) and not (kwargs or torch.is_tensor(args) or args):
        args, kwargs = model.example_arguments()
        input_names, output_names = input_names or model.input_names(), output_names or model.output_names()
        dynamic_shapes = model.dynamic_shapes() if dynamic_shapes is None else dynamic_shapes
    if isinstance(f, str | os.PathLike):
        writable_path(f)  # before the work, not after it
    elif f is not None and not (hasattr(f, "write") and export_params and not keep_initializers_as_inputs):
        raise TypeError("f must be a path, or a binary file if the weights are stored in the usual way")
    overrides = overrides_from(custom_translation_table or {})
    forward = signature_of(model) if isinstance(model, torch.nn.Module) else None
    args, kwargs = _example(args, kwargs, forward)
    capture: Callable[..., Capture]
    if forward is not None:
        if dynamic_axes:  # with which keywords become inputs in the order of the signature
            order = [*forward.parameters, *kwargs]
            kwargs = {name: kwargs[name] for name in sorted(kwargs, key=order.index)}
        interface, capture = Interface(forward, args, kwargs), capture_module
    else:
        interface, capture = interface_of(model), capture_program
    dynamic = dynamic_inputs(interface, dynamic_shapes, input_names or ())
    if dynamic_axes:
        dynamic = from_dynamic_axes(interface, dynamic_axes, input_names or (), output_names or ()) | dynamic

    exported = model if isinstance(model, torch.export.ExportedProgram) else None
    mode = contextlib.nullcontext() if exported else in_mode(model, _IS_TRAINING[training])
    declined: list[str] = []
    with mode, fewer_collections(), Progress(verbose) as progress, recording() as chosen:
        progress.stage(f"Capturing {type(model).__name__} for opset {opset}")
        options = Options(
            opset,
            chosen_target,
            input_names or (),
            output_names or (),
            overrides,
            expand,
            source_info,
            bakes_weights=do_constant_folding and export_params and not keep_initializers_as_inputs,
            custom_opsets=custom_opsets or {},
            output_axes=dynamic_axes or {},
            advance=progress.advance,
        )
        result = Program(capture(model, interface, dynamic, options), exported)
        for (op_name, overload), count in collections.Counter(
            (o.op_name, o.name) for o in chosen if verbose
        ).items():
            progress.stage(f"  {op_name} -> {overload} ({count}x)")
        if verify:
            progress.stage("Verifying")
            example = (args, kwargs) if args or kwargs or not exported else exported.example_inputs
            declined = try_out(result, exported.module() if exported else model, *example or ((), {}))
        if isinstance(f, str | os.PathLike):
            progress.stage(f"Saving {f}")
            result.save(
                f,
                include_initializers=export_params,
                keep_initializers_as_inputs=keep_initializers_as_inputs,
                external_data=external_data,
            )
        elif f is not None:
            onnx.save(result.model_proto, f)
    if result.assumptions or declined:
        lines = [describe(result.assumptions)] * bool(result.assumptions)
        lines += [f"PyTorch accepts the sizes {sizes}, and the exported model does not" for sizes in declined]
        warnings.warn(AssumptionWarning("\n".join(lines)), stacklevel=2)
    return result


def describe(assumptions: Sequence[Assumption]) -> str:
    shown = [f"  {assumption}" for assumption in assumptions[:_ASSUMPTIONS_SHOWN]]
    more = [f"  and {len(assumptions) - len(shown)} more, in program.assumptions"] * (
        len(assumptions) > len(shown)
    )
    return "\n".join(["The exported model fails at run time unless", *shown, *more])


class Findings(list[Blocker]):
    """What blocks an export. If nothing does, `assumptions` is what the exported model would check."""

    assumptions: Sequence[Assumption] = ()

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *([describe(self.assumptions)] if self.assumptions else [])])


def check(model: torch.nn.Module | torch.export.ExportedProgram, args: Any = (), **options: Any) -> Findings:
    """Everything that would block `export` with these arguments. It writes nothing."""
    findings = Findings()
    try:
        program = export(model, args, None, **{name: given for name, given in options.items() if name != "f"})
        findings.assumptions = program.assumptions
    except ExportError as error:
        findings += error.blockers or [Blocker("model", str(error))]
    return findings


def _example(
    args: Any, kwargs: Mapping[str, Any] | None, forward: inspect.Signature | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """One tensor needs no tuple, and a last dict holds keywords, unless `forward` needs it as an argument."""
    if not isinstance(args, tuple | list | torch.Tensor | None):
        raise TypeError(f"args must be a tuple or a tensor, not {type(args).__name__}")
    args = (args,) if isinstance(args, torch.Tensor) else tuple(args or ())
    if not kwargs and args and isinstance(args[-1], dict):
        with contextlib.suppress(TypeError):
            if forward is not None:
                forward.bind(*args[:-1], **args[-1])
            return args[:-1], dict(args[-1])
    return args, dict(kwargs or {})


def _check_arguments(model: Any, opset: Any, expand: Collection[str], others: Mapping[str, Any]) -> None:
    if not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        raise TypeError(
            f"the model must be a torch.nn.Module or an ExportedProgram, not {type(model).__name__}"
        )
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise ValueError(f"opset_version must be from {OLDEST_OPSET} to {NEWEST_OPSET}, not {opset!r}")
    for op_type in [expand] if isinstance(expand, str) else expand:
        if isinstance(expand, str) or not ((found := signature(op_type)) and found.is_function):
            raise ValueError(f"expand takes a list of ops that ONNX defines as functions, unlike {op_type!r}")
    for name, given in others.items():
        if name not in _HONOURED_ONLY_AS:
            raise TypeError(f"export() got an unexpected keyword argument {name!r}")
        if given != _HONOURED_ONLY_AS[name]:
            raise ValueError(f"torchlib.export cannot honour {name}={given!r}")
