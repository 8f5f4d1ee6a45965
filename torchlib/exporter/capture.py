"""Capturing a module with `torch.export`, under the settings that `torch.onnx.export` uses."""

import contextlib
import dataclasses
import gc
import threading
import traceback
from collections.abc import Iterator
from typing import Any

import torch

from torchlib._torch import (
    broadcasting_as_in_the_example,
    cheaper_bookkeeping,
    contiguity_without_example,
    memoised_size_arithmetic,
    onnx_settings,
    pytree,
    set_onnx_exporting_flag,
    shape_config,
    user_error,
)
from torchlib.errors import CaptureError
from torchlib.exporter.assumptions import ASSUMPTIONS, range_conditions, recording_assumptions
from torchlib.exporter.dynamic_shapes import without_names
from torchlib.exporter.naming import users_line
from torchlib.exporter.patches.fakes import repaired_fakes
from torchlib.exporter.patches.lengths import symbolic_lengths
from torchlib.exporter.patches.pooling import dynamic_windows
from torchlib.exporter.patches.recurrent import recurrent_shapes
from torchlib.exporter.patches.shortcuts import quick_fakes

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
    torch.overrides.get_overridable_functions()  # cached on first use, which must not see the patches below
    # Size-oblivious tracing lets a dimension stay dynamic though it is 0 or 1 in the example.
    with (
        tracing(),
        _fewer_collections(),
        repaired_fakes(),
        quick_fakes(),
        broadcasting_as_in_the_example(),
        shape_config.patch(backed_size_oblivious=True),
        recurrent_shapes(),
        symbolic_lengths(),
        module.register_forward_hook(lambda _module, _args, output: dataclasses_as_dicts(output)),
    ):
        for strict in (False, True):
            try:
                with contextlib.nullcontext() if strict else dynamic_windows():
                    return _export(module, args, kwargs, without_names(dynamic_shapes), strict)
            except Exception as error:
                failures.append(error)
    raise CaptureError(f"torch.export cannot capture the model: {_explain(failures[0])}") from failures[0]


@contextlib.contextmanager
def _fewer_collections() -> Iterator[None]:
    """A trace makes so many objects that Python would spend a tenth of it looking for cycles."""
    youngest, *older = gc.get_threshold()
    gc.set_threshold(100 * youngest, *older)
    try:
        yield
    finally:
        gc.set_threshold(youngest, *older)


def distinct(example: Any) -> Any:
    """Given one tensor for two inputs, the trace would read only one of them."""
    leaves, structure = pytree.tree_flatten(example)
    first = {id(x): at for at, x in reversed(list(enumerate(leaves)))}
    repeated = {at for at, x in enumerate(leaves) if isinstance(x, torch.Tensor) and first[id(x)] != at}
    if not repeated:
        return example
    return pytree.tree_unflatten(
        [x.detach().clone() if at in repeated else x for at, x in enumerate(leaves)], structure
    )


def _explain(error: Exception) -> str:
    """The error's first paragraph, and the line of the user's code at which it arose."""
    frames = [(f.filename, f.lineno, f.line) for f in traceback.extract_tb(error.__traceback__)]
    paragraph = str(error).strip().partition("\n\n")[0]
    return "\n  at ".join(filter(None, [f"{type(error).__name__}: {paragraph}", users_line(frames)]))


def dataclasses_as_dicts(output: Any) -> Any:
    """`torch.export` refuses a dataclass that is not registered with it."""

    def convert(x: Any) -> Any:
        is_instance = dataclasses.is_dataclass(x) and not isinstance(x, type)
        return (
            {f.name: dataclasses_as_dicts(getattr(x, f.name)) for f in dataclasses.fields(x)}
            if is_instance
            else x
        )

    return (
        pytree.tree_map(convert, output)
        if any(map(dataclasses.is_dataclass, pytree.tree_leaves(output)))
        else output
    )


@set_onnx_exporting_flag
def _export(module: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any, strict: bool) -> Any:
    def attempt(shapes: Any) -> torch.export.ExportedProgram:
        """An op's shortcut would fix a size that is 1 in the example. Allow that only as a last resort."""
        widened: list[Any] = []
        try:
            return trace(shapes, widened)
        except Exception:
            if not widened:
                raise
        return trace(shapes, None)

    def trace(shapes: Any, widened: list[Any] | None) -> torch.export.ExportedProgram:
        deferred = onnx_settings.PREFER_DEFERRED_RUNTIME_ASSERTS_OVER_GUARDS
        with (
            recording_assumptions(widened) as assumed,
            memoised_size_arithmetic(),
            cheaper_bookkeeping(),
            contiguity_without_example(),
        ):
            program = torch.export.export(
                module,
                args,
                kwargs,
                dynamic_shapes=shapes,
                strict=strict,
                prefer_deferred_runtime_asserts_over_guards=deferred,
            )
        program.graph_module.meta[ASSUMPTIONS] = assumed
        return program

    try:
        return attempt(dynamic_shapes)
    except user_error() as error:
        try:
            refined = torch.export.dynamic_shapes.refine_dynamic_shapes_from_suggested_fixes(
                getattr(error, "msg", ""), dynamic_shapes
            )
        except Exception:
            raise error from None
    program = attempt(refined)
    program.graph_module.meta[ASSUMPTIONS] += range_conditions(program, above=0)  # no longer the caller's own
    return program
