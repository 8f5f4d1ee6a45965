"""Sending other libraries' calls of `torch.onnx.export` through torchlib."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from torchlib.exporter.api import export


@contextlib.contextmanager
def as_default_exporter(**overrides: Any) -> Iterator[None]:
    """Inside, `torch.onnx.export` is `torchlib.export`. `overrides` replace the callers' arguments.

    A caller's choice between PyTorch's two exporters, `dynamo=`, is replaced too. One that chose the
    TorchScript exporter still gets a single file.
    """

    def redirected(*args: Any, **kwargs: Any) -> torch.onnx.ONNXProgram:
        one_file = {"external_data": False} if kwargs.get("dynamo") is False else {}
        return export(*args, **{**kwargs, "dynamo": True, **one_file, **overrides})

    with mock.patch.object(torch.onnx, "export", redirected):
        yield
