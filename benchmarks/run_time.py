"""How fast the exported graphs run in ONNX Runtime."""

import collections
import contextlib
import functools
import importlib
import pkgutil
import tempfile
from typing import Any

import onnx
import torch

import torchlib
from benchmarks import workloads
from benchmarks.models import REAL_MODELS
from benchmarks.timing import best_times, checked_runner, session, stock
from tests.helpers import Function
from tests.portability.reproducers import export_reproducer
from torchlib.targets.onnxruntime.workaround import WORKAROUNDS, Kind

Row = dict[str, Any]
WORKLOADS = {
    name: build
    for module in pkgutil.iter_modules(workloads.__path__, f"{workloads.__name__}.")
    for name, build in importlib.import_module(module.name).WORKLOADS.items()
}
SLOW_KERNELS = {each.name: each for each in WORKAROUNDS if each.kind is Kind.SLOW}
_FUSED = ("FusedConv", "FusedGemm", "FusedMatMul", "LayerNorm", "Gelu")


def _dynamic_shapes(large: Any, small: Any) -> list[dict[int, Any]]:
    differing = lambda a, b: (axis for axis in range(a.dim()) if a.size(axis) != b.size(axis))
    return [dict.fromkeys(differing(a, b), torch.export.Dim.DYNAMIC) for a, b in zip(large, small)]


def workload(name: str) -> Row:
    """Stock has no figure where it fails to export or gives a wrong result."""
    function, large = WORKLOADS[name](max)
    small = WORKLOADS[name](min)[1]
    model, shapes = function, _dynamic_shapes(large, small)
    if not isinstance(function, torch.nn.Module):
        model, shapes = Function(function), [tuple(shapes)]
    eager = torch.no_grad()(model.eval())

    @functools.cache
    def exported(exporter: Any, size: str | None) -> torch.onnx.ONNXProgram:
        """For one size, or else dynamic."""
        return exporter(model, large if size == "large" else small, dynamic_shapes=None if size else shapes)

    row: Row = dict.fromkeys(["large", "large, dynamic", "small", "small, dynamic"])
    for size, args in {"small": small, "large": large}.items():
        for column, fixed in ((size, size), (f"{size}, dynamic", None)):
            rivals = {"torchlib": checked_runner(exported(torchlib.export, fixed), args, eager(*args))}
            with contextlib.suppress(Exception):
                if size == "small" or row[column.replace("large", "small")]:  # failing can take it minutes
                    rivals["stock"] = checked_runner(exported(stock, fixed), args, eager(*args))
            times = best_times(rivals, 0.4 if size == "large" else 0.1)
            row[column] = times["stock"] / times["torchlib"] if "stock" in times else None
            if column == "large":
                ours = times["torchlib"]
    # Apart from the rivals, since it would leave the caches cold for whichever ran next.
    theirs = best_times({"": lambda: eager(*large)}, 0.15)[""]
    return row | {"large, ms": 1000 * ours, "large, of eager": ours / theirs}


def workaround(name: str) -> Row:
    """On its reproducer. One that no longer wins has expired."""
    rivals = {}
    for rival, is_applied in {"with": True, "without": False}.items():
        program, function, args = export_reproducer(SLOW_KERNELS[name], is_applied)
        rivals[rival] = checked_runner(program, args, function(*args))
    times = best_times(rivals, 0.3)
    return {"faster than without": times["without"] / times["with"]}


@torch.no_grad()
def model(name: str) -> Row:
    """Exported with dynamic shapes, and run on one input of 256 tokens or one picture."""
    case = REAL_MODELS[name]()
    example, args = case.inputs(2, 7), case.inputs(1, 8 if name == "resnet" else 256)
    ours, theirs = (
        export(case.model, example, dynamic_shapes=case.dynamic_shapes) for export in (torchlib.export, stock)
    )
    expected = case.model(*args)
    runs = best_times({p: checked_runner(p, args, expected) for p in (ours, theirs)}, 3, 5)
    with tempfile.TemporaryDirectory() as folder:
        paths = {ours: f"{folder}/ours.onnx", theirs: f"{folder}/theirs.onnx"}
        for program, path in paths.items():
            program.save(path, external_data=True)
        loads = best_times({p: lambda path=path: session(path) for p, path in paths.items()}, 0)
        session(paths[ours], f"{folder}/optimised.onnx")
        optimised = onnx.load(f"{folder}/optimised.onnx", load_external_data=False).graph.node
    fused = collections.Counter(
        "Conv+activation" if is_activated else node.op_type
        for node in optimised
        if (is_activated := any(a.name == "activation" for a in node.attribute) and "Conv" in node.op_type)
        or any(part in node.op_type for part in _FUSED)
    )
    return {
        "faster than stock": runs[theirs] / runs[ours],
        "loading, of stock": loads[ours] / loads[theirs],
        "nodes": len(ours.model.graph),
        "stock's nodes": len(theirs.model.graph),
        "fused by ONNX Runtime": ", ".join(f"{count} {op_type}" for op_type, count in sorted(fused.items())),
    }
