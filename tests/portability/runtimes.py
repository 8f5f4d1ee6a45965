"""Running a model in each runtime. Each function takes it and some lists of inputs, and gives their outputs.

All but OpenVINO run in a process of their own, which a crash cannot take the tests down with.
"""

import json
import os
import pathlib
import subprocess
import sys
import tempfile

import numpy as np
import torch
from torch.utils import _pytree as pytree

from torchlib.testing import openvino_runtime

HERE = pathlib.Path(__file__).parent
OLDEST = pathlib.Path(sys.prefix, "oldest-onnxruntime")
WEB = pathlib.Path(sys.prefix, "onnxruntime-web")
"""The Makefile installs these two."""


def _in_a_process(command, model, calls, **environment):
    """Tensors go both ways as files of raw bytes, which a JSON list describes."""
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "model.onnx").write_bytes(model.SerializeToString())

        def described(call, value, x):
            x.tofile(folder / (file := f"{call}-{len(os.listdir(folder))}.in"))
            return {"name": value.name, "dtype": str(x.dtype), "shape": x.shape, "file": file}

        feeds = [[described(at, *pair) for pair in zip(model.graph.input, xs)] for at, xs in enumerate(calls)]
        (folder / "inputs.json").write_text(json.dumps(feeds))
        done = subprocess.run(
            command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"exit code {done.returncode}: {done.stderr[-1000:]}")
        read = lambda y: np.fromfile(folder / y["file"], y["dtype"]).reshape(y["shape"])
        return [[*map(read, outputs)] for outputs in json.loads((folder / "outputs.json").read_text())]


def installed(model, calls):
    return _in_a_process([sys.executable, HERE / "run_onnxruntime.py"], model, calls)


def oldest(model, calls):
    assert OLDEST.is_dir(), "`make test` installs the oldest ONNX Runtime"
    return _in_a_process([sys.executable, HERE / "run_onnxruntime.py"], model, calls, PYTHONPATH=str(OLDEST))


def web(model, calls):
    return _in_a_process(["node", HERE / "run_web.cjs"], model, calls, NODE_PATH=str(WEB / "node_modules"))


def openvino(model, calls):
    return [*map(openvino_runtime.load(model), calls)]


def assert_runs_alike(runtime, program, module, *calls, tolerance=1e-4):
    """`calls` are tuples of the module's arguments."""
    arrays = [[x.contiguous().numpy() for x in pytree.tree_leaves(args)] for args in calls]
    for args, outputs in zip(calls, runtime(program.model_proto, arrays), strict=True):
        with torch.no_grad():
            expected = pytree.tree_leaves(module(*args))
        actual = [*map(torch.from_numpy, outputs)]
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
