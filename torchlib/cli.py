"""The `torchlib` command."""

import argparse
import contextlib
import dataclasses
import fnmatch
import importlib
import json
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import torch

import torchlib
from torchlib.authoring.overload import name_of, target_of
from torchlib.authoring.registry import all_overloads
from torchlib.authoring.support import accepted_dtypes
from torchlib.capture.blockers import summary
from torchlib.capture.decomposition import decomposer
from torchlib.exporter.api import describe
from torchlib.graph import dtypes
from torchlib.targets import TARGETS

OK, NO, BAD_INPUT = 0, 1, 2
Outcome = tuple[int, dict[str, Any], str]
"""The exit code, the result as data, and the result as text."""

_MODEL_HELP = (
    "a .pt2 file from torch.export.save, or module:callable or file.py:callable that returns "
    "an ExportedProgram, (model, args) or (model, args, dynamic_shapes)"
)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    sys.path.insert(0, os.getcwd())
    try:
        with contextlib.redirect_stdout(sys.stderr):  # whatever the user's code prints is not the result
            for module in arguments.load:
                _import(module)
            code, data, text = arguments.run(arguments)
    except torchlib.ExportError as error:
        code, text = NO, str(error)
        data = {"error": text, "blockers": [dataclasses.asdict(blocker) for blocker in error.blockers]}
    except (OSError, TypeError, ValueError) as error:
        code, data, text = BAD_INPUT, {"error": str(error)}, str(error)
    if arguments.json:
        print(json.dumps({"ok": code == OK, **data}, indent=2))
    elif "error" in data:
        print(f"torchlib: {text}", file=sys.stderr)
    else:
        print(text)
    return code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torchlib",
        description="Export PyTorch models to ONNX.",
        epilog="Exit codes: 0 success; 1 blocked, mismatched or unsupported; 2 bad input.",
    )
    parser.add_argument("--version", action="version", version=torchlib.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for run in (export, check, verify, ops):
        command = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        if run is ops:
            command.add_argument(
                "names", nargs="*", metavar="OP", help="such as add, aten::div.Tensor_mode or 'linalg_*'"
            )
            command.add_argument(
                "--dtype",
                choices=sorted(map(dtypes.name, dtypes.ALL)),
                metavar="DTYPE",
                help="only overloads that take it",
            )
        else:
            command.add_argument("model", help=_MODEL_HELP)
            command.add_argument("--opset", type=int, help="default: 20")
            command.add_argument(
                "--target", choices=TARGETS, default="onnxruntime", help="the runtime to suit the graph to"
            )
            command.add_argument(
                "--expand",
                action="append",
                default=[],
                metavar="OP",
                help="build this ONNX op from simpler ones",
            )
        if run is export:
            command.add_argument("path", nargs="?", help="the ONNX file to write")
            command.add_argument("-o", "--output", help="the same as path")
            command.add_argument("--input-names", nargs="+", metavar="NAME")
            command.add_argument("--output-names", nargs="+", metavar="NAME")
            command.add_argument(
                "--single-file", action="store_true", help="keep weights of up to 1.5 GiB in the model file"
            )
            command.add_argument(
                "--verify", action="store_true", help="write the file only if it matches PyTorch"
            )
        command.add_argument(
            "--load",
            action="append",
            default=[],
            metavar="MODULE",
            help="import it first, for its custom ops",
        )
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise ValueError(f"cannot import {name}: {error}") from error


def _read_program(path: str) -> torch.export.ExportedProgram:
    with open(path, "rb") as file:
        logging.disable(logging.WARNING)  # the loader logs a traceback before it raises
        try:
            return torch.export.load(file)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise ValueError(f"{path} is not a readable .pt2 file from torch.export.save: {cause}") from error
        finally:
            logging.disable(logging.NOTSET)


def _export_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    module, _, name = arguments.model.rpartition(":")
    if os.path.exists(arguments.model) or not (module and name.isidentifier()):
        made = _read_program(arguments.model)
    else:
        if module.endswith(".py"):  # as Python would run it, with its folder on the path
            folder, module = os.path.split(os.path.abspath(module.removesuffix(".py")))
            sys.path.insert(0, folder)
        source = _import(module.replace(os.sep, "."))
        try:
            made = getattr(source, name)()
        except Exception as error:
            raise ValueError(f"calling {arguments.model} failed: {error!r}") from error
    made = (made,) if isinstance(made, torch.export.ExportedProgram) else made
    if not isinstance(made, tuple) or not 1 <= len(made) <= 3:
        raise ValueError(
            f"{arguments.model} returned a {type(made).__name__}; the model must be {_MODEL_HELP}"
        )
    options = {"opset_version": arguments.opset, "target": arguments.target, "expand": arguments.expand}
    return dict(zip(("model", "args", "dynamic_shapes"), made)) | options


def export(arguments: argparse.Namespace) -> Outcome:
    """Write a model as ONNX."""
    path = arguments.output or arguments.path
    if not path:
        raise ValueError("name the file to write, as in: torchlib export model.pt2 model.onnx")
    if os.path.realpath(path) == os.path.realpath(arguments.model):
        raise ValueError(f"{path} is the model itself, and would be overwritten")
    graph = torchlib.export(
        f=path,
        input_names=arguments.input_names,
        output_names=arguments.output_names,
        external_data=not arguments.single_file,
        verify=arguments.verify,
        **_export_arguments(arguments),
    ).model.graph
    inputs, outputs = (
        {v.name: f"{v.dtype}{v.shape}" for v in values} for values in (graph.inputs, graph.outputs)
    )
    data = {
        "path": path,
        "opset": graph.opset_imports[""],
        "nodes": len(graph),
        "inputs": inputs,
        "outputs": outputs,
    }
    return OK, data, f"Wrote {path}: {len(graph)} nodes, opset {data['opset']}"


def check(arguments: argparse.Namespace) -> Outcome:
    """List everything that would block the export, and what the model would check at run time."""
    with warnings.catch_warnings(action="ignore", category=torchlib.AssumptionWarning):
        found = torchlib.check(**_export_arguments(arguments))
    data = {
        "blockers": [*map(dataclasses.asdict, found)],
        "assumptions": [*map(dataclasses.asdict, found.assumptions)],
    }
    lines = ["Nothing blocks the export", *([describe(found.assumptions)] if found.assumptions else [])]
    return (NO, data, summary(found)) if found else (OK, data, "\n".join(lines))


def verify(arguments: argparse.Namespace) -> Outcome:
    """Export a model and compare it with PyTorch, op by op and at other sizes."""
    given = _export_arguments(arguments)
    program = torchlib.export(**given, verify=True)
    example = program.capture.interface
    mismatch = torchlib.verify(program, example.args, example.kwargs)
    data = {"mismatch": mismatch and dataclasses.asdict(mismatch)}
    return (NO, data, str(mismatch)) if mismatch else (OK, data, "Every op matches PyTorch")


def ops(arguments: argparse.Namespace) -> Outcome:
    """Tell whether an op is supported, in which dtypes, and by which overload."""
    found: dict[str, Any] = {}
    code = OK
    for given in arguments.names or ["*::*"]:
        pattern = name_of(
            given
            if "::" in given
            else "aten::" + given.removeprefix("torch.").removeprefix("ops.").removeprefix("aten.")
        )
        matched = _overloads_matching(pattern, arguments.dtype) or _decomposed(pattern)
        found |= matched or {pattern: None}
        code = code if matched else NO
    lines = []
    for name, overloads in found.items():
        status = "not supported" if overloads is None else "decomposed by PyTorch into simpler ops"
        lines.append(name if overloads else f"{name}: {status}")
        lines += [f"  {o['name']}{o['when'] or ''}: {' '.join(o['dtypes'])}" for o in overloads or ()]
    return code, {"ops": found}, "\n".join(lines)


def _overloads_matching(pattern: str, dtype: str | None) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for overload in all_overloads():
        if any(fnmatch.fnmatchcase(overload.op_name, f"{pattern}{suffix}") for suffix in ("", ".*")):
            accepted = sorted(map(dtypes.name, accepted_dtypes(overload)))
            when = {key: [str(value) for value in values] for key, values in overload.when.items()}
            if dtype in (None, *accepted):
                entry = {"name": overload.name, "dtypes": accepted, "when": when, "since": overload.since}
                found.setdefault(overload.op_name, []).append(entry)
    return found


def _decomposed(pattern: str) -> dict[str, Any]:
    namespace, _, base = pattern.partition("::")
    packet = getattr(getattr(torch.ops, namespace, None), base.partition(".")[0], None)
    overloads: Any = getattr(
        packet, "overloads", tuple
    )()  # a namespace has other attributes too, such as `name`
    names = [name_of(getattr(packet, overload)) for overload in overloads]
    return {
        name: []
        for name in names
        if pattern in (name, name.partition(".")[0]) and decomposer(target_of(name))
    }
