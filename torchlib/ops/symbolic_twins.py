"""Twins of the PyTorch functions whose ops take a length as a plain int, which fixes it at the example's.

`torchlib::name` does what the function does, and takes a symbolic length. It stands in during capture.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

_LIBRARY = torch.library.Library("torchlib", "FRAGMENT")


class Twin(NamedTuple):
    module: Any
    name: str
    length: str
    """The name of the argument that may be symbolic."""
    position: int
    takes_tensors: bool


TWINS: list[Twin] = []


def symbolic_twin(module: Any, name: str, arguments: str, like: Callable[..., torch.Tensor]) -> str:
    """Define the twin of `module.name`, and return its op name. `like` makes a tensor like its result."""
    _LIBRARY.define(f"{name}({arguments}) -> Tensor")
    _LIBRARY.impl(name, getattr(module, name), "CompositeExplicitAutograd")
    torch.library.register_fake(f"torchlib::{name}", like, lib=_LIBRARY)
    position, length = next((at, a) for at, a in enumerate(arguments.split(", ")) if a.startswith("SymInt"))
    TWINS.append(Twin(module, name, length.split()[1].partition("=")[0], position, "Tensor" in arguments))
    return f"torchlib::{name}"


def factory_twin(module: Any, name: str, arguments: str, size: Callable[..., Any] = lambda n, *_: n) -> str:
    """The twin of a function that makes a vector, of the size that `size` finds from its arguments."""
    arguments += ", *, ScalarType? dtype=None, Device? device=None"
    return symbolic_twin(
        module, name, arguments, lambda *args, **options: torch.empty(size(*args), **options)
    )
