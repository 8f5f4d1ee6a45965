"""How long exports take, and how much memory."""

import compileall
import contextlib
import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import torch

import torchlib
from benchmarks.models import REAL_MODELS, VARIED_MODELS, smollm
from benchmarks.timing import best_times, checked_runner, stock, torchscript, with_table

Row = dict[str, Any]


@torch.no_grad()  # without which stock fails on T5
def export(name: str) -> Row:
    """Warm, from a module with dynamic shapes to an ONNXProgram. Each result is checked at other sizes."""
    case = (REAL_MODELS | VARIED_MODELS)[name]()
    model, args, shapes, programs = case.model, case.inputs(2, 7), case.dynamic_shapes, {}
    torchlib.export(model, args, dynamic_shapes=shapes)

    def timed(exporter: Any) -> Any:
        return lambda: programs.update({exporter: exporter(model, args, dynamic_shapes=shapes)})

    rivals = {"torchlib": timed(torchlib.export), "stock": timed(stock), "table": timed(with_table)}
    times = best_times(rivals, 0, 2)
    with contextlib.suppress(Exception):
        times |= best_times({"tracer": lambda: torchscript(model, args)}, 0, 2)
    other = case.inputs(3, 11)
    expected = model(*other)
    for exporter in (torchlib.export, with_table):
        checked_runner(programs[exporter], other, expected)
    return {
        "torchlib s": times["torchlib"],
        "stock s": times["stock"],
        "faster than stock": times["stock"] / times["torchlib"],
        "faster than TorchScript": times["tracer"] / times["torchlib"] if "tracer" in times else None,
        "table of stock": times["table"] / times["stock"],
    }


def _in_a_new_process(code: str, *arguments: str) -> float:
    command = [sys.executable, "-c", code, *arguments]
    return float(subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).split()[-1])


_FIRST_EXPORT = """
import sys, tempfile, time, torch
from benchmarks.first_export import MODELS
model, args, shapes = MODELS[sys.argv[2]]()
before = time.perf_counter()
with tempfile.TemporaryDirectory() as folder, torch.no_grad():
    if sys.argv[1] == "torchlib":
        import torchlib
        torchlib.export(model, args, folder + "/model.onnx", dynamic_shapes=shapes)
    else:
        torch.onnx.export(model, args, folder + "/model.onnx", dynamic_shapes=shapes, verbose=False)
print(time.perf_counter() - before)
"""


def first_export(name: str) -> Row:
    """In a new process that has built the model: importing the exporter, exporting and saving."""
    compileall.compile_dir(torchlib.__path__[0], quiet=1)  # as pip does
    rounds = [
        [_in_a_new_process(_FIRST_EXPORT, who, name) for who in ("torchlib", "stock")] for _ in range(2)
    ]
    ours, theirs = map(min, zip(*rounds))
    return {"torchlib s": ours, "stock s": theirs, "faster than stock": theirs / ours}


_IMPORT = """
import time, onnx, onnx_ir, onnxruntime, onnxscript, sympy, torch, torch.onnx
before = time.process_time()
import torchlib
print(time.process_time() - before)
"""
_MEMORY = """
import resource, tempfile, torch, torchlib
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
torchlib.export(torch.nn.Linear(2, 2), (torch.ones(1, 2, 2),))
model = torch.nn.Sequential(*(torch.nn.Linear(12000, 12000) for _ in range(4)))
before = peak()
with tempfile.TemporaryDirectory() as folder:
    torchlib.export(model, (torch.ones(1, 2, 12000),), folder + "/model.onnx")
print((peak() - before) * 1024 / (4 * 4 * 12000**2))
"""


class Chain(torch.nn.Module):
    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.steps = nodes // 3

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for step in range(self.steps):
            x = (x + step).tanh().t()
        return x


class Slices(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(30):
            x = x[1:] * 2
        return x


def costs() -> Iterator[tuple[str, float]]:
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2)).eval()
    x = torch.randn(2, 8)
    times = best_times({"ours": lambda: torchlib.export(model, (x,)), "stock": lambda: stock(model, (x,))}, 0)
    yield "Two-layer model, as a fraction of stock's time", times["ours"] / times["stock"]
    compileall.compile_dir(torchlib.__path__[0], quiet=1)
    yield "`import torchlib` after its dependencies, s", min(_in_a_new_process(_IMPORT) for _ in range(3))
    yield "Extra peak memory to save 2.1 GiB of weights, as a fraction of them", _in_a_new_process(_MEMORY)
    for nodes in (300, 3000, 30000):
        run = functools.partial(torchlib.export, Chain(nodes), (x,), dynamic_shapes=({0: "n"},))
        yield f"Exporting {nodes:,} nodes, ms a node", 1000 * best_times({"": run}, 0, 2)[""] / nodes
    run = functools.partial(torchlib.export, Slices(), (torch.ones(40),), dynamic_shapes=({0: "n"},))
    yield "Thirty chained `x = x[1:] * 2`, s", best_times({"": run}, 0)[""]
    case = smollm()
    with tempfile.TemporaryDirectory() as folder:
        arguments = case.model, case.inputs(2, 7), f"{folder}/model.onnx"
        run = functools.partial(torchlib.export, *arguments, dynamic_shapes=case.dynamic_shapes)
        yield "Exporting and saving SmolLM2-135M-Instruct with its cache, s", best_times({"": run}, 0)[""]
