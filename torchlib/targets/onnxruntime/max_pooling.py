"""MaxPool, which passes over NaN, and starts from the lowest finite number where PyTorch starts from -inf."""

import math
from typing import Any

import torch

from torchlib.graph import dtypes
from torchlib.graph.context import builder, op
from torchlib.graph.provenance import is_not_negative, source
from torchlib.graph.replacing import users
from torchlib.graph.tensors import at_least, cast, iota, known, native, reshape
from torchlib.graph.value import Node, Value
from torchlib.graph.windows import is_plain_window, tables_of, window_maxima
from torchlib.targets.onnxruntime.dropped_nan import holds_whole_numbers, with_nan
from torchlib.targets.onnxruntime.workaround import Kind, workaround

F = torch.nn.functional

_WIDEST_BLOCK = 16
"""With a multiple of this many channels, a feature map is pooled in the blocked layout."""
_KEEP_NAN = {"Conv", "BatchNormalization", "Relu", "Add", "Mul", "Concat"}


@workaround(
    Kind.WRONG,
    "MaxPool",
    dtypes=dtypes.FLOATS,
    only_strict=True,
    spares=holds_whole_numbers,
    reproducer=lambda: (lambda x: F.max_pool2d(x, 4, return_indices=True)[1], with_nan(1, 1, 4, 4)),
)
def _index_of_the_last_nan(x: Value, **window: Any) -> tuple[Value, Value]:
    """Its indices pass over NaN, and are -1 where a window holds nothing above the lowest finite number."""
    wide = at_least(x, torch.float32)
    lowest = torch.finfo(wide.dtype).min
    raised = op.Max(wide, op.Max(wide * 0.5 + lowest / 2**24, lowest * 0.75))  # which keeps their order
    positions = cast(reshape(iota(math.prod(x.shape[2:])), x.shape[2:]), wide.dtype)
    last_nan, index = native("MaxPool", op.Where(x == x, -1, positions), **window)
    return op.MaxPool(x, **window)[0], op.Where(last_nan < 0, native("MaxPool", raised, **window)[1], index)


def _is_bounded_below(x: Value) -> bool:
    """By -1. A SiLU is the product of a value and its sigmoid."""
    x = source(x, {"MaxPool", "Unsqueeze"})
    product = x.made_by("Mul")
    is_silu = product and any(
        source(y, {"Sigmoid"}) is other
        for y, other in (product.inputs, product.inputs[::-1])
        if y is not other
    )
    is_mended_pool = (
        product and product.inputs[1].made_by("HardSigmoid") and _is_bounded_below(product.inputs[0])
    )
    return (
        is_not_negative(x)
        or bool(is_silu or is_mended_pool)
        or any(map(x.made_by, ("Tanh", "Gelu", "HardSwish")))
    )


def _spreads_nan_over_a_stride(pool: Node) -> bool:
    """Whether a NaN is sure to cover the last tap of some window, where the blocked kernel keeps it.

    A padded convolution smears one over a patch of each channel, at the edges too.
    """
    x: Any = pool.inputs[0]
    conv = source(x, {"Relu", "BatchNormalization"}).made_by("Conv")
    if not (conv and x.made_by("Relu") and x.rank == 4 and known(x.size(1) % _WIDEST_BLOCK == 0)):
        return False
    if any(set(node.attributes.get("dilations", (1,))) != {1} for node in (conv, pool)):
        return False
    pads, steps = conv.attributes.get("pads", (0,)), conv.attributes.get("strides", (1,))
    is_centred = all(known(taps == 2 * pad + 1) for taps in conv.inputs[1].shape[2:] for pad in pads)
    patch, window = (min(pads) + 1) // max(steps), pool.attributes
    first_reach = max(window["kernel_shape"]) - min(window.get("pads", (0,)))
    return is_centred and patch >= max(first_reach, *window.get("strides", (1,)))


def _one_nan_spoils_the_sample(pool: Node) -> bool:
    """Whether all that follows ends in a global mean, and some way there passes over no position."""
    pending, seen, is_reached = [(pool.outputs[0], True)], set(), False
    while pending:
        x, is_dense = pending.pop()
        for user in users(x):
            if user.op_type == "GlobalAveragePool":
                is_reached |= is_dense
            elif user.op_type not in _KEEP_NAN:
                return False
            elif (step := (user, is_dense and not _skips_positions(user))) not in seen:
                seen.add(step)
                pending.append((user.outputs[0], step[1]))
    return is_reached


def _skips_positions(node: Node) -> bool:
    """As a 1x1 convolution with a stride does, or one whose last window ends short of the edge."""
    strides = node.attributes.get("strides", (1,))
    return max(strides) > 1 + min(node.attributes.get("pads", (0,)))


def _needs_no_mending(pool: Node) -> bool:
    """Such as the stem of a ResNet classifier, which quantisers then fuse with its convolution."""
    return holds_whole_numbers(pool) or (
        _spreads_nan_over_a_stride(pool) and _one_nan_spoils_the_sample(pool)
    )


@workaround(
    Kind.WRONG,
    "MaxPool",
    dtypes=dtypes.FLOATS,
    spares=_needs_no_mending,
    reproducer=lambda: (lambda x: torch.max_pool2d(x, 2), with_nan(1, 16, 4, 4)),
)
def _times_an_average(x: Value, **window: Any) -> tuple[Value, Value] | None:
    """It drops NaN, and in the blocked layout turns -inf into the lowest finite number.

    An average keeps NaN, and these ops keep that layout. Doubling the lowest number overflows to -inf.

    MaxPool(x)  ->  MaxPool(x / 2) * (2 or NaN, from AveragePool(Relu(x)))
    """
    if not is_plain_window(window):
        return None
    indices = native("MaxPool", x, **window)[1]
    if x.dtype == torch.float64 or (window.get("dilations") and builder().opset < 19):
        return window_maxima(x, tables_of(x, **window))[0], indices
    wide, is_bounded = at_least(x, torch.float32), _is_bounded_below(x)
    means = native("AveragePool", wide if is_bounded else op.Relu(wide), **window)
    one_or_nan = op.HardSigmoid(means, alpha=1.0, beta=2.0)
    if is_bounded:
        return cast(native("MaxPool", wide, **window)[0] * one_or_nan, x.dtype), indices
    half = native("MaxPool", wide * 0.5, **window)[0]
    return cast((half + half) * one_or_nan, x.dtype), indices
