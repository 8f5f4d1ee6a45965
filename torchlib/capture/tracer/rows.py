"""Sequences of a dynamic length, such as `range(n)` or the rows of a tensor."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from torchlib._torch import pytree, untraced
from torchlib.capture.tracer.numbers import active
from torchlib.graph import scopes
from torchlib.graph.control import require


class Rows:
    """A rewritten loop takes one item at a time. Anything else gets `fixed()`, which holds the length."""

    def __init__(
        self, length: Any, at: Callable[[Any], Any], fixed: Callable[[], Any], kind: type = tuple
    ) -> None:
        self.length, self.at, self.fixed, self.kind = length, at, fixed, kind

    __class__ = property(lambda self: self.kind)  # type: ignore[assignment]

    def __iter__(self) -> Iterator[Any]:
        return map(self.at, range(self.length)) if type(self.length) is int else iter(self.fixed())

    def __len__(self) -> int:
        return int(self.length)

    def __bool__(self) -> bool:
        return bool(self.length > 0)

    def __eq__(self, other: object) -> bool:
        return self.fixed() == other

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.kind, name):
            raise AttributeError(name)
        if name not in ("index", "count", "copy", "start", "stop", "step"):
            active().refuse(f"a list of no fixed length cannot {name}", "Use tensor ops.")
        return getattr(self.fixed(), name)

    def __add__(self, other: Any) -> Any:
        return self.fixed() + other

    def __radd__(self, other: Any) -> Any:
        return other + self.fixed()

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            key = key.item() if isinstance(key, torch.Tensor) else key
            insist((key >= -self.length) & (key < self.length), "index out of range")
            return self.at(key + self.length * (key < 0))
        if key == slice(None, None, -1):
            return self.picked(self.length - 1, self.length, -1, lambda: self.fixed()[key])
        if (step := 1 if key.step is None else int(key.step)) <= 0:
            return self.fixed()[key]
        clamped = lambda at: torch.sym_min(torch.sym_max(at + self.length * (at < 0), 0), self.length)
        start, stop = clamped(key.start or 0), self.length if key.stop is None else clamped(key.stop)
        return self.picked(start, count_between(start, stop, step), step, lambda: self.fixed()[key])

    def picked(self, start: Any, count: Any, step: int, fixed: Callable[[], Any]) -> "Rows":
        at = self.frozen().at
        return Rows(count, lambda index: at(start + index * step), fixed, self.kind)

    def frozen(self) -> "Rows":
        """As it is now, whatever is appended later."""
        return self

    def joined_by(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """`function(self, ...)` for `torch.cat` and its like. NotImplemented if it takes a fixed length."""
        return NotImplemented

    @classmethod
    def __torch_function__(
        cls, function: Any, _kinds: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        is_rows = lambda x: isinstance(x, Rows)
        is_first = args and is_rows(args[0])
        if (
            is_first
            and (result := args[0].joined_by(function, *args[1:], **kwargs or {})) is not NotImplemented
        ):
            return result
        args, kwargs = pytree.tree_map(
            lambda x: x.fixed() if is_rows(x) else x, (args, kwargs or {}), is_leaf=is_rows
        )
        return function(*args, **kwargs)


def insist(condition: Any, message: str) -> None:
    """What eager PyTorch fails without. It is checked, but is no assumption of the export."""
    condition = condition.item() if isinstance(condition, torch.Tensor) else condition
    if condition is False:
        raise RuntimeError(message)
    if condition is not True:
        with untraced():
            if not scopes.outcome_of(condition.node.value):
                require(condition.node.value, message, None)
                scopes.suppose(condition.node.value, True)


def count_between(start: Any, stop: Any, step: Any) -> Any:
    """The length of a range with a positive step."""
    return torch.sym_max((stop - start + step - 1) // step, 0)
