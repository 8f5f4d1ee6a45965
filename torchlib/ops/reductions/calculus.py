"""Derivatives and integrals of sampled functions."""

from collections.abc import Sequence
from typing import Any

from torchlib.authoring import INT64_MAX, TO_FLOAT, TInexact, Value, cast, move_axis, op, reshape, torch_op
from torchlib.ops.reductions.axes import total


@torch_op(("aten::trapezoid.dx", "aten::trapz.dx"), trace_only=True, promote=TO_FLOAT)
def aten_trapezoid(y: TInexact, dx: TInexact, dim: int = -1) -> TInexact:
    first, last = (
        total(op.Slice(y, [start], [stop], [dim]), dim) for start, stop in ((0, 1), (-1, INT64_MAX))
    )
    return (total(y, dim) - (first + last) * 0.5) * dx


def _slope_at_end(y: Sequence[Value], near: Value, far: Value, order: int) -> Value:
    """At `y[0]`, of the line or the parabola through samples that lie `near` and then `far` apart."""
    if order == 1:
        return (y[1] - y[0]) / near
    both = near + far
    return (
        y[1] * (both / (near * far)) - y[0] * ((near + both) / (near * both)) - y[2] * (near / (far * both))
    )


def _slopes(x: Value, spacing: Value, axis: int, order: int) -> Value:
    """`spacing` is one step for the whole axis, or else the coordinates along it."""
    y = move_axis(x, axis, 0)
    if spacing.rank:
        steps = op.Unsqueeze(spacing[1:] - spacing[:-1], list(range(1, x.rank)))
        before, after = steps[:-1], steps[1:]
        inner = (
            y[1:-1] * ((after - before) / (before * after))
            - y[:-2] * (after / (before * (before + after)))
            + y[2:] * (before / (after * (before + after)))
        )
        head, tail = (steps[:1], steps[1:2]), (-steps[-1:], -steps[-2:-1])
    else:
        inner = (y[2:] - y[:-2]) / spacing / 2
        head, tail = (spacing, spacing), (-spacing, -spacing)
    first = _slope_at_end([y[:1], y[1:2], y[2:3]], *head, order)
    last = _slope_at_end([y[-1:], y[-2:-1], y[-3:-2]], *tail, order)
    return move_axis(reshape(op.Concat(first, inner, last, axis=0), y.shape), 0, axis)


@torch_op(
    tuple(
        f"aten::gradient.{form}"
        for form in ("scalarrayint", "scalarrayarray", "tensorarrayint", "tensorarray")
    ),
    trace_only=True,
    promote=TO_FLOAT,
)
def aten_gradient(
    self: TInexact, spacing: Sequence[TInexact], dim: Any = None, edge_order: int = 1
) -> list[TInexact]:
    axes = range(self.rank) if dim is None else [dim] if isinstance(dim, int) else dim
    return [_slopes(self, step, axis, edge_order) for axis, step in zip(axes, spacing)]


@torch_op(
    ("aten::gradient.scalarint", "aten::gradient.scalararray", "aten::gradient.array"),
    trace_only=True,
    promote=TO_FLOAT,
)
def aten_gradient_evenly(
    self: TInexact, spacing: TInexact | None = None, dim: Any = None, edge_order: int = 1
) -> list[TInexact]:
    return aten_gradient(
        self, [cast(1, self.dtype) if spacing is None else spacing] * self.rank, dim, edge_order
    )
