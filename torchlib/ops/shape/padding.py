"""Padding in every mode. A negative amount crops."""

from typing import Any

from torchlib.authoring import (
    INT64_MAX,
    Scalar,
    Sizes,
    TAny,
    Value,
    cast,
    known,
    op,
    require,
    size_max,
    torch_op,
)


def _by_axis(x: Value, pad: Sizes) -> list[Any]:
    """From PyTorch's pairs, which start at the last axis, to all beginnings followed by all ends."""
    pairs = [*pad, *[0] * (2 * x.rank - len(pad))]
    return [*pairs[-2::-2], *pairs[::-2]]


def _grow(x: Value, pad: Sizes, mode: str) -> Value:
    amounts = [size_max(amount, 0) for amount in pad]
    return x if all(known(amount == 0) for amount in amounts) else op.Pad(x, _by_axis(x, amounts), mode=mode)


def _crop(x: Value, pad: Sizes) -> Value:
    amounts = _by_axis(x, pad)
    for axis, (before, after) in enumerate(zip(amounts, amounts[x.rank :])):
        stop = INT64_MAX if known(after >= 0) else x.size(axis) + after
        x = op.Slice(x, [size_max(-before, 0)], [stop], [axis])
    return x


@torch_op("aten::constant_pad_nd", trace_only=True)
@torch_op("aten::pad", trace_only=True, when={"mode": "constant"})
def aten_constant_pad(self: TAny, pad: Sizes, value: Scalar = 0) -> TAny:
    if all(known(amount == 0) for amount in pad):
        return self
    return op.Pad(self, _by_axis(self, pad), cast(value, self.dtype))


@torch_op([f"aten::reflection_pad{n}d" for n in (1, 2, 3)], trace_only=True)
def aten_reflection_pad(self: TAny, padding: Sizes) -> TAny:
    """One side may mirror what the other crops."""
    return _crop(_grow(self, padding, "reflect"), padding)


@torch_op([f"aten::replication_pad{n}d" for n in (1, 2, 3)], trace_only=True)
def aten_replication_pad(self: TAny, padding: Sizes) -> TAny:
    return _crop(_grow(self, padding, "edge"), padding)


@torch_op("aten::_pad_circular", trace_only=True)
def aten_pad_circular(self: TAny, pad: Sizes) -> TAny:
    for size, before, after in zip(reversed(self.shape), pad[::2], pad[1::2]):
        require(
            size >= size_max(-before, 0) + size_max(-after, 0), "circular padding crops more than there is"
        )
    return _grow(_crop(self, pad), pad, "wrap")


_FROM_THE_INPUT = {
    "reflect": aten_reflection_pad,
    "replicate": aten_replication_pad,
    "circular": aten_pad_circular,
}


@torch_op("aten::pad", trace_only=True, when={"mode": tuple(_FROM_THE_INPUT)})
def aten_pad(self: TAny, pad: Sizes, mode: str, value: Scalar = 0) -> TAny:
    return _FROM_THE_INPUT[mode](self, pad)
