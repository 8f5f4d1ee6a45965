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

    A caller's choice between PyTorch's two exporters, `dynamo=`, is replaced too.
    """

    def redirected(*args: Any, **kwargs: Any) -> torch.onnx.ONNXProgram:
        return export(*args, **{**kwargs, "dynamo": True, **overrides})

    with mock.patch.object(torch.onnx, "export", redirected):
        yield
