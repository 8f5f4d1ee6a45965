"""The sizes and scales of an interpolation, and how to tell them to Resize."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
import torch

from torchlib.authoring import (
    Dtypes,
    Sizes,
    Value,
    as_rows,
    as_size,
    cast,
    dtypes,
    is_static,
    known,
    op,
    size_max,
)

TPixel = Annotated[Value, Dtypes(dtypes.FLOATS | {torch.uint8}, "TPixel")]


@dataclasses.dataclass(frozen=True)
class Axis:
    size: Any
    count: Any
    """The size of the result."""
    scale: Any = None
    """If given, it sets the coordinates in place of `count / size`."""
    follows_scale: bool = False
    """Whether `count` was computed from it."""

    def step(self, dtype: torch.dtype, align_corners: bool = False) -> Value:
        """The distance between neighbouring results, in input elements."""
        if align_corners:
            return cast(self.size - 1, dtype) / cast(size_max(self.count - 1, 1), dtype)
        if self.scale is None:
            return cast(self.size, dtype) / cast(self.count, dtype)
        return cast(1 / self.scale, dtype)

    @property
    def is_set_by_count(self) -> bool:
        return self.scale is None or (
            is_static(self.size, self.scale) and known(self.size * self.scale == self.count)
        )

    @property
    def is_set_by_scale(self) -> bool:
        """Whether Resize, which holds scales in float32, comes to `count`. An equal size is only copied."""
        if self.scale is None or not is_static(self.scale):
            return False
        if not is_static(self.size, self.count):
            return self.follows_scale and (self.scale * 64).is_integer() and not 1 < self.scale < 1.5
        product = self.size * float(np.float32(self.scale))
        agrees = int(product) == int(np.float32(product)) == self.count
        return agrees and (self.count != self.size or self.scale == 1)


def axes_of(x: Value, output_size: Sizes | None, scales: Sequence[Any] | None) -> list[Axis]:
    if output_size is not None:
        scales = [None if scale is None or known(scale <= 0) else scale for scale in scales or ()]
        return list(map(Axis, x.shape[2:], output_size, scales or [None] * len(output_size)))
    scales = [float(scale) if is_static(scale) else cast(scale, torch.float64) for scale in scales or ()]
    return [
        Axis(size, as_size(cast(cast(size, torch.float64) * scale, torch.int64)), scale, True)
        for size, scale in zip(x.shape[2:], scales)
    ]


def resize(x: Value, axes: Sequence[Axis], align_corners: bool = False, **options: Any) -> Value | None:
    """None if neither sizes nor scales tell Resize the right coordinates."""
    named = list(range(x.rank - len(axes), x.rank))
    if all(axis.is_set_by_scale for axis in axes):
        return op.Resize(x, scales=[axis.scale for axis in axes], axes=named, **options)
    if align_corners or all(axis.is_set_by_count for axis in axes):
        return op.Resize(x, sizes=[axis.count for axis in axes], axes=named, **options)
    return None


def separably(
    x: Value, axes: Sequence[Axis], resample: Callable[[Axis, Value], Value], width_first: bool
) -> Value:
    for at, axis in list(enumerate(axes, 2))[:: -1 if width_first else 1]:
        x = as_rows(x, at, functools.partial(resample, axis))
    return x


def grows(axis: Axis) -> bool:
    """Going by the example. The width, which must be transposed, is best done while the picture is small."""
    size, count = (n.hint or 0 if isinstance(n, Value) else n for n in (axis.size, axis.count))
    return axis.scale > 1 if isinstance(axis.scale, float) else count > size
