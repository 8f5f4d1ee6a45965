"""Derivatives inside `forward`. The model is traced again above autograd, whose calls are translated too."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import redispatch_function

from torchlib._torch import builtin_of, pytree
from torchlib.capture.backward import RESIZES
from torchlib.capture.tracer.numbers import active
from torchlib.capture.tracer.tensor import Traced

aten = torch.ops.aten


class NeedsAutograd(BaseException):  # not an Exception, which the model might catch
    pass


def need_autograd() -> None:
    if not active().differentiates:
        raise NeedsAutograd


def differentiate(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    need_autograd()
    with torch.autograd.set_multithreading_enabled(False):  # a device's own thread would not see the trace
        return redispatch_function(function, (), args, kwargs)


def refuse_through(subject: str, args: Any) -> None:
    """For a call whose results autograd would take for constants."""
    is_recorded = active().differentiates and torch.is_grad_enabled()
    if is_recorded and any(torch.is_tensor(x) and x.requires_grad for x in pytree.tree_leaves(args)):
        advice = "Use torch.where or plain ops, or call it under torch.no_grad()."
        active().refuse(f"it takes a derivative, which cannot pass through {subject}", advice)


@contextlib.contextmanager
def with_gradients_set_aside(module: torch.nn.Module) -> Iterator[None]:
    """`backward()` adds to the `grad` of each parameter."""
    before = [(parameter, parameter.grad) for parameter in module.parameters()]
    try:
        for parameter, _ in before:
            parameter.grad = None
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        before += [(x, None) for x, _ in active().held.values() if x.is_leaf and isinstance(x.grad, Traced)]
        for parameter, gradient in reversed(before):
            parameter.grad = gradient


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: Any = None,
    *args: Any,
    **kwargs: Any,
) -> torch.Tensor:
    """In plain ops, where PyTorch would choose a fused kernel with a backward op of its own."""
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -torch.inf)
    return aten._scaled_dot_product_attention_math(query, key, value, attn_mask, *args, **kwargs)[0]


def _resize(name: str, x: torch.Tensor, sizes: Any, *settings: Any) -> torch.Tensor:
    """The last of `settings` has the scales. C++ would work out the sizes from plain numbers."""
    scales = settings[-1] or [None] * (x.dim() - 2)
    sizes = sizes or [math.trunc(size * float(scale)) for size, scale in zip(x.shape[2:], scales)]
    return getattr(aten, name).default(x, sizes, *settings[:-1], *scales)


def _max_pool1d(x: torch.Tensor, *settings: Any, **named: Any) -> torch.Tensor:
    return aten.max_pool1d_with_indices(x, *settings, **named)[0]


HANDLERS: dict[Any, Callable[..., Any]] = {
    **{builtin_of(name): functools.partial(_resize, name) for name in RESIZES},
    torch.max_pool1d: _max_pool1d,
    torch.nn.functional.scaled_dot_product_attention: _attention,
}
"""Only for a trace above autograd."""
