"""`x[key]` and `x[key] = value`. PyTorch does these in C++, where it would clamp slices to the example."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchlib._torch import is_batched

aten = torch.ops.aten
_LONGEST_KEY_LIST = 32


def _is_mask(key: Any) -> bool:
    return isinstance(key, torch.Tensor) and key.dtype in (torch.bool, torch.uint8)


def _is_nested(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, torch.Tensor | slice | Sequence | np.ndarray)


def _keys(key: Any) -> list[Any]:
    """As in NumPy of old, a short list of slices or of lists counts as a tuple."""
    is_tuple = isinstance(key, tuple) or (
        isinstance(key, list) and len(key) < _LONGEST_KEY_LIST and any(map(_is_nested, key))
    )
    return [
        _as_tensor(k) if isinstance(k, Sequence | np.ndarray) else k for k in (key if is_tuple else [key])
    ]


def _as_tensor(positions: Any) -> torch.Tensor:
    tensor = torch.tensor(positions)
    return tensor if _is_mask(tensor) else tensor.long()


def _number(x: Any) -> Any:
    """A bound of a slice, or a position."""
    if isinstance(x, torch.Tensor) and not x.dtype.is_floating_point:
        return x.item()
    return x if x is None or isinstance(x, int) else x.__index__()


def _basic(x: torch.Tensor, key: Any) -> tuple[torch.Tensor, list[torch.Tensor | None]]:
    """The view that the numbers, slices and Nones give, and the tensors that go on to index it."""
    keys, rank = _keys(key), x.dim()
    is_new_axis = lambda k: k is None or isinstance(k, bool | np.bool_ | torch.SymBool)
    named = sum(k.dim() if _is_mask(k) else not (k is Ellipsis or is_new_axis(k)) for k in keys)
    if named > rank:
        raise IndexError(f"too many indices for tensor of dimension {rank}")
    axis, indices = 0, list[Any]()
    for k in keys:
        if k is Ellipsis:
            axis, indices, named = axis + rank - named, indices + [None] * (rank - named), rank
        elif isinstance(k, slice):
            start, stop, step = map(_number, (k.start, k.stop, k.step))
            if not (start is None and stop is None and step is None):
                x = aten.slice.Tensor(x, axis, start, stop, 1 if step is None else step)
            axis, indices = axis + 1, [*indices, None]
        elif is_new_axis(k) or (_is_mask(k) and not k.dim()):
            flag = None if k is None else torch.as_tensor(k).bool().reshape(1)
            x, axis, indices = aten.unsqueeze.default(x, axis), axis + 1, [*indices, flag]
        elif isinstance(k, torch.Tensor) and (k.dim() or is_batched(k)):
            axis, indices = axis + (k.dim() if _is_mask(k) else 1), [*indices, k]
        elif hasattr(k, "__index__"):
            x = aten.select.int(x, axis, _number(k))
        else:
            raise IndexError(f"a tensor cannot be indexed by a {type(k).__name__}")
    while indices and indices[-1] is None:
        indices.pop()
    return x, indices


def get_item(x: torch.Tensor, key: Any) -> torch.Tensor:
    view, indices = _basic(x, key)
    if indices:
        return aten.index.Tensor(view, indices)
    return aten.alias.default(x) if view is x else view


def set_item(x: torch.Tensor, key: Any, value: Any) -> None:
    view, indices = _basic(x, key)
    if not isinstance(value, torch.Tensor):
        value = torch.scalar_tensor(value, dtype=x.dtype, device=x.device)
    if indices:
        aten.index_put_.default(view, indices, value)
        return
    while value.dim() > view.dim():  # leading axes of size 1
        value = value[0]
    aten.copy_.default(view, value)
