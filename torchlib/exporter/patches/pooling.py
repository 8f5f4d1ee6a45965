"""Capturing pooling whose window or output size is dynamic.

These ops take plain integers, so the trace would fix the size at the example's. While a model is captured,
such calls go to ops that take symbols.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional as F


def _listed(sizes: Any, count: int) -> list[Any]:
    return list(sizes) if isinstance(sizes, list | tuple) else [sizes] * count


def _adaptive_avg_pool1d(original: Callable[..., Any], input: Any, output_size: Any) -> Any:
    (size,) = _listed(output_size, 1)
    if not isinstance(size, torch.SymInt):
        return original(input, output_size)
    return F.adaptive_avg_pool2d(input.unsqueeze(-2), (1, size)).squeeze(-2)


def _pool(
    original: Callable[..., Any],
    reduce: Callable[..., Any],
    count: int,
    input: Any,
    kernel_size: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """A window that spans whole axes, as in `F.avg_pool2d(x, x.shape[2:])`, is a reduction."""
    kernel = _listed(kernel_size, count)
    if not (args or kwargs) and any(isinstance(taps, torch.SymInt) for taps in kernel):
        pooled = {
            axis: taps for axis, taps in enumerate(kernel, -count) if not statically_known_true(taps == 1)
        }
        if all(statically_known_true(taps == input.shape[axis]) for axis, taps in pooled.items()):
            return reduce(input, list(pooled), keepdim=True)
    return original(input, kernel_size, *args, **kwargs)


@contextlib.contextmanager
def dynamic_windows() -> Iterator[None]:
    replacements: dict[str, Any] = {
        "adaptive_avg_pool1d": functools.partial(_adaptive_avg_pool1d, F.adaptive_avg_pool1d)
    }
    for kind, reduce in (("avg", torch.mean), ("max", torch.amax)):
        for count in (1, 2, 3):
            name = f"{kind}_pool{count}d"
            replacements[name] = functools.partial(_pool, getattr(F, name), reduce, count)
    for name, replacement in replacements.items():
        replacement.__name__ = name  # torch.export reads it when the original dispatches on its own name
    with mock.patch.multiple(F, **replacements):
        yield
