"""Lists of tensors or numbers that grow in a loop or a branch.

Such a list is two tensors, so it passes through an If or a Loop as any others do: the elements of all its
items one after the other, and the shape of each item.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import torch

from torchlib._torch import builtin_of, untraced
from torchlib.capture.aliasing import share_memory
from torchlib.capture.flow import merging
from torchlib.capture.flow.heap import Blank, Carrier, Heap, Unmergeable, contents, fill
from torchlib.capture.flow.merging import Adaptable, Grows, Kind
from torchlib.capture.rewriting.sites import Misjudged, Site
from torchlib.capture.tracer.numbers import active, node_of
from torchlib.capture.tracer.rows import Rows, insist
from torchlib.capture.tracer.tensor import symbolic_size
from torchlib.graph import dtypes, scopes
from torchlib.graph.context import op
from torchlib.graph.value import Value, same_size

aten = torch.ops.aten


@dataclasses.dataclass(frozen=True, eq=False)
class _Form(Adaptable):
    """What all items have in common. A size is None if they may differ in it."""

    kind: Kind | None = None
    dims: tuple[Any, ...] = ()

    def joined(self, other: "_Form") -> "_Form":
        first, second = (self if self.kind else other), (other if other.kind else self)
        if first.kind != second.kind:
            raise Unmergeable(f"an item of a list of no fixed length would be {first.kind} or {second.kind}")
        with untraced():
            pairs = zip(*(map(scopes.lifted, form.dims) for form in (first, second)))
            dims = tuple(a if same_size(a, b) else None for a, b in pairs)
        is_same = self.kind == first.kind and all(a is b or same_size(a, b) for a, b in zip(dims, self.dims))
        return self if is_same else _Form(first.kind, dims)


class GrowingList(Rows, Carrier):
    kind = list

    def __init__(self, site: Site, items: Iterable[Any] = ()) -> None:
        self.site, self.length, self.form = site, 0, _Form()
        self.data: Any = Blank.EMPTY
        self.shapes: Any = Blank.EMPTY
        self.extend(items)

    @classmethod
    def of_numbers(cls, site: Site, x: torch.Tensor) -> "GrowingList":
        """`x.tolist()`, for one axis."""
        python = bool if x.dtype == torch.bool else float if x.is_floating_point() else int
        result, kind = cls(site), Kind(python, dtypes.NATURAL[python])
        result.length, result.form = x.shape[0], _Form(kind)
        result.data, result.shapes = (
            x.to(kind.dtype, copy=True),
            torch.zeros(x.shape[0], 1, dtype=torch.int64),
        )
        return result

    def __getitem__(self, key: Any) -> Any:
        is_forward = isinstance(key, slice) and (key.step is None or key.step > 0)
        if not is_forward or self.data is Blank.EMPTY or any(size is None for size in self.form.dims):
            return super().__getitem__(key)
        result, rows = self.frozen(), self.data.view(self.length, math.prod(self._shape()))[key]
        result.length, result.data, result.shapes = rows.shape[0], rows.flatten().clone(), self.shapes[key]
        self._share(result.data, self.data)
        return result

    def append(self, x: Any) -> None:
        with untraced():
            kind = merging.kind_of(x)
        if kind is None:
            raise Unmergeable(
                f"a list of no fixed length can hold tensors or numbers, but not a {type(x).__name__}"
            )
        x = x if isinstance(x, torch.Tensor) else torch.scalar_tensor(x, dtype=kind.dtype)
        with untraced():
            form = _Form(kind, active().read(active().cell_of(x)).shape)
        self._add(1, form, x.flatten().clone(), torch.tensor([[*x.shape, 0]]), x)

    def extend(self, items: Iterable[Any]) -> None:
        if type(items) is not GrowingList:
            for x in items:
                self.append(x)
        elif items.form.kind is not None:
            self._add(items.length, items.form, items.data.clone(), items.shapes, items.data)

    def _add(
        self, count: Any, form: _Form, data: torch.Tensor, shapes: torch.Tensor, source: torch.Tensor
    ) -> None:
        sources = [source] if self.data is Blank.EMPTY else [source, self.data]
        if self.data is not Blank.EMPTY:
            data, shapes = torch.cat([self.data, data]), torch.cat([self.shapes, shapes])
        self.length, self.form, self.data, self.shapes = (
            self.length + count,
            self.form.joined(form),
            data,
            shapes,
        )
        self._share(data, *sources)

    def insert(self, index: Any, x: Any) -> None:
        if type(index) is not int or index:
            raise Misjudged(self.site, "a list of no fixed length can only grow at its ends")
        vars(self).update(vars([x] + self))  # noqa: RUF005

    def reverse(self) -> None:
        if any(size is None for size in self.form.dims):
            raise Misjudged(
                self.site, "a list of no fixed length cannot be reversed in place if its items differ in size"
            )
        if (source := self.data) is not Blank.EMPTY:
            self.data = source.view(self.length, math.prod(self._shape())).flip(0).flatten().clone()
            self._share(self.data, source)

    def _share(self, x: torch.Tensor, *sources: torch.Tensor) -> None:
        """A list holds its items themselves, so a write to one would show in it."""
        with untraced():
            share_memory(
                active().cell_of(x), [cell for y in sources for cell in merging.end_of(y).memory], self.site
            )

    def __iadd__(self, other: Iterable[Any]) -> "GrowingList":
        self.extend(other)
        return self

    def __add__(self, other: Iterable[Any]) -> "GrowingList":
        return self.frozen().__iadd__(other)

    def __radd__(self, other: Iterable[Any]) -> "GrowingList":
        return GrowingList(self.site, other).__iadd__(self)

    def frozen(self) -> "GrowingList":
        result = GrowingList.__new__(GrowingList)
        vars(result).update(vars(self))
        return result

    copy = __copy__ = frozen

    def __getattr__(self, name: str) -> Any:
        if name in ("pop", "remove", "sort", "clear"):
            raise Misjudged(self.site, f"a list of no fixed length cannot {name}")
        return super().__getattr__(name)

    def __setitem__(self, *_: Any) -> None:
        raise Misjudged(self.site, "an item of a list of no fixed length cannot be replaced")

    __delitem__ = __setitem__

    def fixed(self) -> list[Any]:  # type: ignore[override]
        cause = "its list is used other than by a loop, an index, torch.stack or torch.cat"
        count = (
            active().questions.answer(node_of(self.length), cause, cause)
            if type(self.length) is not int
            else self.length
        )
        return [self.at(index) for index in range(count)]

    def _shape(self, index: Any = 0) -> list[Any]:
        """Of one item."""
        size_at = lambda shapes, axis: int(shapes[0, axis]) if len(shapes) else 0

        def size(axis: int, common: Any) -> Any:
            if common is None or (isinstance(common, Value) and common.hint is None):
                return _size(self.shapes[index, axis])
            return symbolic_size(common, getattr(common, "hint", 0), (size_at, (self.shapes, axis)))

        return [size(*entry) for entry in enumerate(self.form.dims)]

    def _counts(self) -> torch.Tensor:
        """Of each item's elements. A row of `shapes` ends in a 0, so that it is never empty."""
        return math.prod(self.shapes.unbind(1)[:-1], start=self.shapes[:, -1] + 1)

    def at(self, index: Any) -> Any:  # type: ignore[override]
        if self.form.kind is None:
            raise IndexError("list index out of range")
        shape = self._shape(index)
        start = (
            self._counts()[:index].sum().item()
            if any(n is None for n in self.form.dims)
            else index * math.prod(shape)
        )
        item = self.data.narrow(0, start, math.prod(shape)).view(shape).clone()
        self._share(item, self.data)
        return item if issubclass(self.form.kind.python, torch.Tensor) else item.item()

    def _require_alike(self, but: int | None = None) -> None:
        insist(self.length > 0, "expected a non-empty list of tensors")
        for axis in (axis for axis, size in enumerate(self.form.dims) if size is None and axis != but):
            insist(
                (self.shapes[:, axis] == self.shapes[0, axis]).all(), "the tensors of a list differ in size"
            )

    def stack(self, dim: int = 0) -> torch.Tensor:
        self._require_alike()
        return (
            self.data.view(self.length, *self._shape())
            .movedim(0, dim)
            .clone(memory_format=torch.contiguous_format)
        )

    def cat(self, dim: int = 0) -> torch.Tensor:
        dim = range(len(self.form.dims))[dim]
        if self.form.dims[dim] is not None:
            return self.stack(dim).flatten(dim, dim + 1).clone()
        self._require_alike(but=dim)
        shape, lengths = self._shape(), self.shapes[:, dim]
        outer, inner, ends = math.prod(shape[:dim]), math.prod(shape[dim + 1 :]), lengths.cumsum(0)
        total = _size(ends[-1])
        rows = self.data.view(outer * total, inner)
        if dim:  # the row of item k at (i, j) lies at outer * starts[k] + i * lengths[k] + j
            owners = torch.repeat_interleave(lengths, output_size=total)
            first = torch.arange(total) + (outer - 1) * (ends - lengths)[owners]
            rows = rows[first + torch.arange(outer)[:, None] * lengths[owners]]
        return rows.reshape(*shape[:dim], total, *shape[dim + 1 :]).clone()

    def padded(
        self, batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
    ) -> Any:
        self._require_alike(but=0)
        lengths, inner = self.shapes[:, :1], self._shape()[1:]
        longest = _size(lengths.max())
        places = torch.arange(longest) - (0 if padding_side == "right" else longest - lengths)
        rows = torch.cat([self.data, self.data.new_full([math.prod(inner)], padding_value)]).view(-1, *inner)
        result = rows[
            torch.where((places >= 0) & (places < lengths), places + lengths.cumsum(0) - lengths, -1)
        ]
        return result if batch_first else result.transpose(0, 1).contiguous()

    def joined_by(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        if self.form.kind is None or "out" in kwargs:
            return NotImplemented
        kwargs = {"dim" if name == "axis" else name: x for name, x in kwargs.items()}
        rank = self.form.kind.rank
        if function in (torch.tensor, torch.as_tensor) and not args and not rank:
            default = torch.get_default_dtype() if self.form.kind.python is float else self.form.kind.dtype
            return self.data.to(kwargs.get("device"), kwargs.get("dtype") or default, copy=True)
        ways: dict[Any, Any] = {torch.stack: self.stack, builtin_of("pad_sequence"): self.padded}
        ways |= dict.fromkeys((torch.cat, torch.concat, torch.concatenate, aten.cat.default), self.cat)
        ways |= {aten.stack.default: self.stack, aten.pad_sequence.default: self.padded}
        ways |= (
            {
                torch.vstack: self.cat if rank > 1 else self.stack,
                torch.hstack: lambda: self.cat(int(rank > 1)),
            }
            if rank
            else {}
        )
        return ways[function](*args, **kwargs) if function in ways else NotImplemented


class GrowingTuples(Rows, Carrier):
    """A list of tuples, as a list for each of their places."""

    kind = list
    length = property(lambda self: self.columns[0].length)

    def __init__(self, columns: Iterable[Any]) -> None:
        self.columns = tuple(columns)

    def append(self, x: Any) -> None:
        if type(x) is not tuple or len(x) != len(self.columns):
            raise Unmergeable("the items of a list of no fixed length are not all tuples of one length")
        for column, part in zip(self.columns, x):
            column.append(part)

    def extend(self, items: Iterable[Any]) -> None:
        for x in items:
            self.append(x)

    def __iadd__(self, other: Any) -> Any:
        self.extend(other)
        return self

    def at(self, index: Any) -> Any:  # type: ignore[override]
        return tuple(column.at(index) for column in self.columns)

    def fixed(self) -> list[Any]:  # type: ignore[override]
        return [*zip(*self.columns)]

    def frozen(self) -> "GrowingTuples":
        return GrowingTuples(column.frozen() for column in self.columns)


def _growing(site: Site, items: Iterable[Any], like: Any) -> Any:
    if type(like) is not tuple or not like:
        return GrowingList(site, items)
    return GrowingTuples(_growing(site, (), part) for part in like).__iadd__(items)


def _size(x: torch.Tensor) -> Any:
    """Its value, which is known not to be negative."""
    if isinstance(size := x.item(), torch.SymInt):
        with untraced():
            scopes.suppose(op.GreaterOrEqual(size.node.value, 0), True)
    return size


class _Moved:
    """Fills a list whose items have gone to a `GrowingList`, in case something unseen still refers to it."""


def let_grow(heap: Heap, growth: Grows, site: Site) -> None:
    """Put a `GrowingList` in the place of a list."""
    if (place := heap.sole_holder(growth.grown)) is None:
        raise Unmergeable(f"{growth}, and several variables refer to that list")
    holder, key = place
    fill(holder, contents(holder) | {key: moved(growth.grown, site, growth.item)})


def moved(items: list[Any], site: Site, like: Any = None) -> Any:
    """A list that can grow, in place of one that is not to be used again."""
    result, items[:] = _growing(site, items, like), [_Moved()] * (len(items) + 1)
    return result
