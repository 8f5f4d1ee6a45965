"""Capturing `torch.istft` quickly, and with a `length` that is dynamic.

To learn the result's shape, `torch.export` runs the op's decomposition, which takes seconds on dynamic sizes.
"""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from torchlib._torch import shapes_from
from torchlib.ops.signal.stft import istft_like

_ISTFT = torch.istft
_LENGTH = 7
"""Its position among the arguments that follow the spectrum."""


def _istft(input: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    length = args[_LENGTH] if len(args) > _LENGTH else kwargs.get("length")
    return (torch.ops.torchlib.istft if isinstance(length, torch.SymInt) else _ISTFT)(input, *args, **kwargs)


@contextlib.contextmanager
def spectral_shapes() -> Iterator[None]:
    with shapes_from(torch.ops.aten.istft.default, istft_like), mock.patch.object(torch, "istft", _istft):
        yield
