"""Where a scatter writes, and the cheapest way to write there."""

import dataclasses
from collections.abc import Collection
from typing import Any

from torchlib.authoring import Value, broadcast, iota, is_static, move_axis, op
from torchlib.ops.indexing.gathering import FEW_ELEMENTS, SHORT_ROW, extent, has_long_rows, unexpand
from torchlib.ops.shape.views import along, flat


@dataclasses.dataclass(frozen=True)
class Targets:
    axis: int
    index: Value
    """Positions along `axis`. It has the rank of the tensor that is written to."""
    shared: Collection[int]
    """The axes that are written whole, with the same positions throughout. `index` has size 1 there."""

    @classmethod
    def slices(cls, x: Value, axis: int, index: Value) -> "Targets":
        """As in `index_copy`."""
        return cls(axis, along(flat(index), axis, x.rank), _other_axes(x, axis))

    @classmethod
    def elements(cls, x: Value, axis: int, index: Value) -> "Targets":
        """As in `scatter`."""
        return cls(axis, *unexpand(index, x, _other_axes(x, axis)))

    def shape(self, x: Value) -> list[Any]:
        """Of the updates."""
        return [(x if axis in self.shared else self.index).size(axis) for axis in range(x.rank)]

    def write(self, x: Value, updates: Value, reduction: str = "none") -> Value:
        """`updates` has the full shape, or is 0-d."""
        shape, axis = self.shape(x), self.axis
        updates = updates if updates.rank else op.Expand(updates, shape)
        if has_long_rows(x, axis) and all(later in self.shared for later in range(axis + 1, x.rank)):
            return op.ScatterND(x, self._coordinates(shape), updates, reduction=reduction)
        if reduction == "none" and self._transposing_pays(x):
            rows = op.ScatterND(move_axis(x, axis, 0), flat(self.index)[:, None], move_axis(updates, axis, 0))
            return move_axis(rows, 0, axis)
        return op.ScatterElements(x, op.Expand(self.index, shape), updates, axis=axis, reduction=reduction)

    def _coordinates(self, shape: list[Any]) -> Value:
        rank = self.axis + 1
        index = op.Squeeze(self.index, list(range(rank, len(shape))))
        leading = [along(iota(shape[axis]), axis, rank) for axis in range(self.axis)]
        return op.Concat(*(part[..., None] for part in broadcast(*leading, index)), axis=-1)

    def _transposing_pays(self, x: Value) -> bool:
        """ScatterElements takes about three times as long over an element as two transpositions."""
        if len(self.shared) < x.rank - 1 or extent(x.shape[: self.axis]) < SHORT_ROW:
            return False
        count = self.index.size(self.axis)
        most = not is_static(count) or 3 * count > extent([x.size(self.axis)])
        return most and extent(x.shape) >= FEW_ELEMENTS


def _other_axes(x: Value, axis: int) -> list[int]:
    return [other for other in range(x.rank) if other != axis]
