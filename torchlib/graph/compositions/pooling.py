"""Pooling in float64 and of sequences, and max pooling that keeps NaN and -inf."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from torchlib.graph import dtypes
from torchlib.graph.context import builder, op
from torchlib.graph.control import branch
from torchlib.graph.legalise import composition, native
from torchlib.graph.numerics import is_all_finite
from torchlib.graph.rewrites import rewrite
from torchlib.graph.tensors import cast, known
from torchlib.graph.value import Value
from torchlib.graph.windows import sliding, window_maxima, window_sizes, window_sums

_BETWEEN_CONVOLUTIONS = {
    *("BatchNormalization", "Add", "Mul", "Concat", "Cast", "MaxPool", "AveragePool", "GlobalAveragePool"),
    *("Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Gelu", "Resize"),
}
_CHANNEL_BLOCK = 8
_SHARED_WINDOW = {"kernel_shape", "strides", "pads"}
"""What MaxPool and AveragePool both take in every opset."""


def is_feature_map(x: Value) -> bool:
    """Whether `x` comes from convolutions alone, so that ONNX Runtime may hold it in its blocked layout."""
    pending, seen = [x], set()
    while pending:
        node = pending.pop().node
        if node is None or node.op_type not in (*_BETWEEN_CONVOLUTIONS, "Conv"):
            return False
        if node.op_type != "Conv" and node not in seen:
            seen.add(node)
            pending += [y for y in node.inputs if y is not None and not _is_stored(y)]
    return True


def _is_stored(x: Value) -> bool:
    source = x.node.inputs[0] if x.node and x.node.op_type in ("Cast", "Expand") else x
    return source is not None and (source.const is not None or source.weight is not None)


def _is_rectified(x: Value) -> bool:
    """Whether `x` is sure not to be negative."""
    if (clip := x.made_by("Clip")) and len(clip.inputs) == 3:
        return all(y is not None and y.const is not None and y.const >= 0 for y in clip.inputs[1:])
    if node := x.made_by("Concat") or x.made_by("MaxPool") or x.made_by("Mul"):
        return all(map(_is_rectified, node.inputs))
    return any(map(x.made_by, ("Relu", "Sigmoid", "HardSigmoid")))


def _is_plain(window: dict[str, Any]) -> bool:
    return not window.get("ceil_mode") and window.get("auto_pad", "NOTSET") == "NOTSET"


def _tables(
    x: Value,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    **_: Any,
) -> list[Value]:
    count = len(kernel_shape)
    ones, pads = [1] * count, pads or [0] * 2 * count
    axes = zip(x.shape[2:], kernel_shape, strides or ones, pads, pads[count:], dilations or ones)
    return [sliding(*axis) for axis in axes]


def _as_picture(op_type: str, x: Value, **window: Any) -> Any:
    """A picture one row high can be pooled in ONNX Runtime's blocked layout, up to 30 times as fast."""
    is_sequence = x.dims and x.rank == 3 and x.dtype == torch.float32 and not window.get("storage_order")
    if builder().target != "onnxruntime" or not is_sequence or not known(x.size(1) % _CHANNEL_BLOCK == 0):
        return None
    window |= {
        name: [1, *window[name]] for name in ("kernel_shape", "strides", "dilations") if name in window
    }
    if "pads" in window:
        window["pads"] = [0, window["pads"][0], 0, window["pads"][1]]
    pooled = builder().emit(op_type, [op.Unsqueeze(x, [2])], window)
    return tuple(op.Squeeze(y, [2]) for y in pooled) if op_type == "MaxPool" else op.Squeeze(pooled, [2])


for _op_type in ("MaxPool", "AveragePool"):
    rewrite(_op_type)(functools.partial(_as_picture, _op_type))


@composition("MaxPool", distrust=dtypes.WIDE_FLOATS)
def _max_pool(x: Value, **window: Any) -> tuple[Value, Value] | None:
    """The kernel drops some NaNs, and in the blocked layout turns -inf into the lowest finite number."""
    if x.dtype == torch.int64:
        return None
    wide = cast(x, torch.float32 if dtypes.holds(torch.float32, x.dtype) else torch.float64)
    pool = lambda: native("MaxPool", wide, **window)
    if x.dtype not in dtypes.FLOATS or not _is_plain(window):
        values = pool()[0]
    elif (
        x.dtype != torch.float64
        and window.keys() <= _SHARED_WINDOW
        and is_feature_map(x)
        and _is_rectified(x)
    ):
        # A branch would leave the blocked layout, and these ops do not. The factor is 1 or NaN.
        means = op.AveragePool(wide, count_include_pad=1, **window)
        values = pool()[0] * op.HardSigmoid(means, alpha=1.0, beta=1.0)
    else:
        exact = lambda: window_maxima(wide, _tables(x, **window))[0]
        values = branch(is_all_finite(wide), lambda: pool()[0], exact)
    return cast(values, x.dtype), pool()[1]


@composition("AveragePool")
def _average_pool(x: Value, count_include_pad: int = 0, **window: Any) -> Value | None:
    if not _is_plain(window):
        return None
    tables = _tables(x, **window)
    divisor = math.prod(window["kernel_shape"]) if count_include_pad else window_sizes(tables)
    return window_sums(x, tables) / cast(divisor, x.dtype)


@composition("GlobalAveragePool")
def _global_average_pool(x: Value) -> Value:
    return op.ReduceMean(x, list(range(2, x.rank)))
