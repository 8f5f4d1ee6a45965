"""How an op that has no translation is made of simpler ones."""

import functools
from collections.abc import Callable
from typing import Any

from torchlib._torch import OpOverload, decomposition_table, is_composite, run_composite
from torchlib.capture.backward import BACKWARD
from torchlib.capture.composites import COMPOSITES
from torchlib.capture.foreach import item_by_item


def decomposer(target: Any) -> Callable[..., Any] | None:
    """Ours, or else the one that eager PyTorch runs, or else the one that its compilers use."""
    if not isinstance(target, OpOverload):
        return None
    if own := COMPOSITES.get(target) or BACKWARD.get(target):
        return own
    if is_composite(target):
        return functools.partial(run_composite, target)
    return decomposition_table.get(target, item_by_item(target.name()))
