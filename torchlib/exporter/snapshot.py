"""What a model and its inputs hold, so that whatever `forward` changes can be found and put back."""

import collections
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from torchlib._torch import inner_tensors, module_tables
from torchlib.capture.flow.heap import is_plain_object

_DEEPEST = 4
"""How many containers deep to look below a module. An attribute may lead to a trainer and its data."""
_LONGEST = 10_000
_SIMPLE = {bool, int, float, str, type(None)}
ABSENT = object()


class Change(NamedTuple):
    """Of one entry of a container, or without a key, of the whole of a list that has another length."""

    name: str
    container: Any
    key: Any
    before: Any
    after: Any

    def set(self, x: Any) -> None:
        if self.key is ABSENT:
            _fill(self.container, x)
        elif x is ABSENT:
            del self.container[self.key]
        else:
            self.container[self.key] = x

    def has_happened(self) -> bool:
        if self.key is ABSENT:
            return len(self.container) != len(self.before)
        return _contents(self.container).get(self.key, ABSENT) is not self.before


class Snapshot:
    def __init__(self, model: Any, inputs: Any = None) -> None:
        self.modules: dict[int, str] = {}
        """The name of each, by id."""
        self.tensors: dict[int, tuple[str, bool]] = {}
        """By id, each tensor's name and whether it is a parameter or a buffer."""
        self._saved: list[tuple[str, Any, Any]] = []
        self._empty: list[dict[Any, Any]] = []
        self._seen: set[int] = set()
        self._visit(model, "", 0, False)
        self._of_model = len(self._saved)
        tensors = dict(self.tensors)
        self._visit(inputs, "", -2, False)
        self.tensors = tensors

    def _visit(self, x: Any, name: str, depth: int, is_weight: bool) -> None:
        if isinstance(x, torch.Tensor):
            if id(x) not in self.tensors or (is_weight and not self.tensors[id(x)][1]):
                self.tensors[id(x)] = name, is_weight
                if inner := inner_tensors(x):
                    self._save(inner, name, depth, is_weight)
        elif isinstance(x, torch.nn.Module):
            self.modules[id(x)] = name
            self._seen.add(id(x))
            for table in module_tables(x):
                self._save(table, name, 0, True)
            self._save(vars(x), name, 0, False)
        elif depth < _DEEPEST and isinstance(x, dict | list | tuple | set | collections.deque):
            self._save(x, name, depth + 1, False)
        elif depth < _DEEPEST and is_plain_object(x) and hasattr(x, "__dict__"):
            self._seen.add(id(x))
            self._save(vars(x), name, depth + 1, False)

    def _save(self, container: Any, name: str, depth: int, is_weight: bool) -> None:
        if len(container) > _LONGEST and depth:
            return
        self._seen.add(id(container))
        self._saved.append((name, container, contents := _contents(container)))
        for key, child in contents.items():
            if type(child) is collections.OrderedDict and not child and "_hooks" in str(key):
                self._empty.append(child)  # a module has a dozen of these
            elif type(child) not in _SIMPLE and id(child) not in self._seen:
                self._visit(child, f"{name}.{key}" if name else str(key), depth, is_weight)

    def changes(self) -> Iterator[Change]:
        """Those of the model."""
        for name, container, before in self._saved[: self._of_model]:
            if not _has_changed(container, before):
                continue
            after = _contents(container)
            if isinstance(container, set) or not (isinstance(container, dict) or len(after) == len(before)):
                yield Change(name, container, ABSENT, [*before.values()], [*after.values()])
                continue
            for key in before | after:
                if (old := before.get(key, ABSENT)) is not (new := after.get(key, ABSENT)):
                    yield Change(f"{name}.{key}".lstrip("."), container, key, old, new)

    def restore(self) -> None:
        for hooks in filter(None, self._empty):
            hooks.clear()
        _restore(self._saved)

    def restore_inputs(self) -> None:
        _restore(self._saved[self._of_model :])


def _restore(saved: Iterable[tuple[str, Any, Any]]) -> None:
    for _, container, before in saved:
        if _has_changed(container, before):
            _fill(container, before if isinstance(container, dict) else before.values())


def _fill(container: Any, contents: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(contents)


def _contents(container: Any) -> dict[Any, Any]:
    return dict(container) if isinstance(container, dict) else dict(enumerate(container))


def _has_changed(container: Any, before: dict[Any, Any]) -> bool:
    if len(container) != len(before):
        return True
    is_dict = isinstance(container, dict)
    now = container.values() if is_dict else container
    return any(map(operator.is_not, now, before.values())) or (is_dict and container.keys() != before.keys())
