"""The `_foreach_*` ops, which decompose into one ordinary op for each tensor of a list."""

from collections.abc import Callable
from typing import Any

import torch

_SPELLED_OTHERWISE: dict[str, Callable[..., Any]] = {
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "copy": torch.ops.aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": torch.linalg.vector_norm,
    "zero": torch.zeros_like,
}


def item_by_item(op_name: str) -> Callable[..., Any] | None:
    """The decomposition of a foreach op, or None for any other."""
    _, is_foreach, rest = op_name.partition("aten::_foreach_")
    name = rest.partition(".")[0]
    function = _SPELLED_OTHERWISE.get(name) or getattr(torch, name, None) if is_foreach else None
    if function is None:
        return None

    def apply(*args: Any, **kwargs: Any) -> list[Any]:
        count = next(len(x) for x in args if isinstance(x, list))
        return [
            function(*(x[at] if isinstance(x, list) else x for x in args), **kwargs) for at in range(count)
        ]

    return apply
