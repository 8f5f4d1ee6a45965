"""Timing rivals fairly: in turns, on one thread, by the best of many rounds."""

import contextlib
import io
import logging
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

import onnxruntime
import torch

import torchlib


def best_times(rivals: Mapping[str, Callable[[], Any]], seconds: float, least: int = 3) -> dict[str, float]:
    """Each rival's best, over rounds that last about `seconds` in all."""
    best, started, rounds = dict.fromkeys(rivals, float("inf")), time.perf_counter(), 0
    while rounds < least or time.perf_counter() - started < seconds:
        for name, run in rivals.items():
            before = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - before)
        rounds += 1
    return best


def stock(*args: Any, **options: Any) -> torch.onnx.ONNXProgram:
    logging.getLogger("torch.onnx").setLevel(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        return torch.onnx.export(*args, verbose=False, **options)


def with_table(*args: Any, **options: Any) -> torch.onnx.ONNXProgram:
    return stock(*args, custom_translation_table=torchlib.translation_table(), **options)


def torchscript(model: torch.nn.Module, args: Any) -> None:
    """The deprecated exporter, which always writes a file. It is spared the weights."""
    with mock.patch("torch._C._jit_onnx_log"):  # which prints the whole graph on failure
        stock(model, args, io.BytesIO(), dynamo=False, export_params=False)


def session(model: bytes | str, optimised_path: str = "") -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.optimized_model_filepath = optimised_path
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def checked_runner(program: torch.onnx.ONNXProgram, args: Any, expected: Any) -> Callable[[], Any]:
    """A call that runs the program. It raises now unless the program matches PyTorch."""
    leaves = torch.utils._pytree.tree_leaves
    real = lambda x: torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    running = session(program.model_proto.SerializeToString())
    tensors = [real(x).contiguous().numpy() for x in leaves(args) if torch.is_tensor(x)]
    feeds = {value.name: x for value, x in zip(program.model.graph.inputs, tensors)}
    for actual, wanted in zip(running.run(None, feeds), map(real, leaves(expected)), strict=True):
        scale = wanted.nan_to_num(0, 0, 0).abs().max().item() if wanted.is_floating_point() else 0
        torch.testing.assert_close(
            torch.from_numpy(actual), wanted, rtol=0, atol=1e-3 * scale, equal_nan=True
        )
    return lambda: running.run(None, feeds)
