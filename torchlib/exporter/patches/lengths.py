"""Capturing `istft`, windows, frequencies and `linspace` at lengths that are dynamic."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchlib._torch import pytree, shapes_from
from torchlib.ops.signal.stft import istft_like
from torchlib.ops.symbolic_twins import TWINS, Twin

_WITHOUT_EFFECT = ("layout", "pin_memory", "requires_grad")


def _or_twin(twin: Twin, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        length = args[twin.position] if len(args) > twin.position else kwargs.get(twin.length)
        if not isinstance(length, torch.SymInt) or "out" in kwargs:
            return function(*args, **kwargs)
        kwargs = {name: given for name, given in kwargs.items() if name not in _WITHOUT_EFFECT}
        if not twin.takes_tensors:
            args, kwargs = pytree.tree_map_only(torch.Tensor, torch.Tensor.item, (args, kwargs))
        return getattr(torch.ops.torchlib, twin.name)(*args, **kwargs)

    return call


@contextlib.contextmanager
def symbolic_lengths() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # To learn this shape, PyTorch would trace the op's decomposition, which takes seconds.
        stack.enter_context(shapes_from(torch.ops.aten.istft.default, istft_like))
        for twin in TWINS:
            function = getattr(twin.module, twin.name)
            setattr(twin.module, twin.name, _or_twin(twin, function))
            stack.callback(setattr, twin.module, twin.name, function)
        yield
