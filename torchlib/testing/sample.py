"""One call of an op."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch

from torchlib.testing._torch import pytree, unseeded
from torchlib.testing.settings import dtype_name


@dataclass(frozen=True, eq=False)
class Sample:
    """The call `op(input, *args, **kwargs)`. Matchers, judges and repairs are given one."""

    op: Callable[..., Any]
    index: int
    input: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @cached_property
    def leaves(self) -> list[Any]:
        return pytree.tree_leaves((self.input, self.args, self.kwargs))

    @cached_property
    def tensors(self) -> list[torch.Tensor]:
        return [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        """The argument given at `position` (`input` is 0) or as `name`."""
        positional = (self.input, *self.args)
        return positional[position] if position < len(positional) else self.kwargs.get(name, default)

    def map(self, kind: type, function: Callable[[Any], Any]) -> Self:
        """A copy in which `function` has replaced each argument of type `kind`, however deeply nested."""
        input, args, kwargs = pytree.tree_map_only(kind, function, (self.input, self.args, self.kwargs))
        return replace(self, input=input, args=args, kwargs=kwargs)

    def with_tensors(self, tensors: Iterable[torch.Tensor]) -> Self:
        supply = iter(tensors)
        return self.map(torch.Tensor, lambda _: next(supply))

    def copy(self) -> Self:
        """Fresh tensors that own their storage, as a model's inputs do, and that an op may overwrite."""
        return self.map(torch.Tensor, lambda tensor: tensor.detach().clone())

    def call(self) -> list[Any]:
        """The op's results as a flat list."""
        with unseeded():
            result = self.op(self.input, *self.args, **self.kwargs)
        leaves = pytree.tree_leaves(list(result) if isinstance(result, torch.Size) else result)
        return [leaf for leaf in leaves if leaf is not None]

    def __str__(self) -> str:
        shown = self.map(torch.Tensor, _Shown)
        keywords = (f"{name}={value!r}" for name, value in shown.kwargs.items())
        return f"({', '.join([*map(repr, (shown.input, *shown.args)), *keywords])})"


@dataclass(repr=False)
class _Shown:
    tensor: torch.Tensor

    def __repr__(self) -> str:
        return f"{dtype_name(self.tensor.dtype)}[{','.join(map(str, self.tensor.shape))}]"
