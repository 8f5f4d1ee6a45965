"""Kernels that take several times as long as another way of saying the same."""

import math
from typing import Any

import torch

from torchlib.graph import dtypes
from torchlib.graph.compositions import activations, patches, trigonometry
from torchlib.graph.context import builder, op
from torchlib.graph.provenance import is_cast_from_bool, is_stored_finite
from torchlib.graph.summation import sum_over
from torchlib.graph.tensors import cast, is_static, known, reshape
from torchlib.graph.value import Care, Value, entries, same_size
from torchlib.targets.onnxruntime.optimiser_bugs import barrier
from torchlib.targets.onnxruntime.workaround import Kind, workaround

F = torch.nn.functional

_CHANNEL_BLOCK = 8
_SHORTEST_BLOCK = 32
_EXACT_IN_FLOAT32 = 2**24


def _maps() -> torch.Tensor:
    return torch.rand(4, 32, 64, 64)


for _op_type, _faster, _function in [
    ("Softplus", activations.softplus, F.softplus),
    ("Mish", activations.mish, F.mish),
    ("Tan", trigonometry.tan, torch.tan),
    ("Cosh", trigonometry.cosh, torch.cosh),
    ("Sinh", trigonometry.sinh, torch.sinh),
    ("Asinh", trigonometry.asinh, torch.asinh),
    ("Acosh", trigonometry.acosh, lambda x: (x + 1).acosh()),
    ("Atanh", trigonometry.atanh, torch.atanh),
]:
    workaround(
        Kind.SLOW,
        _op_type,
        dtypes=[torch.float32],
        fault="It takes one element at a time.",
        reproducer=lambda function=_function: (function, _maps()),
    )(_faster)

workaround(
    Kind.SLOW,
    "DepthToSpace",
    fault="Transposing one axis at a time is three times as fast.",
    reproducer=lambda: (lambda x: F.pixel_shuffle(x, 2), _maps()),
)(patches.depth_to_space)


@workaround(
    Kind.SLOW,
    "PRelu",
    dtypes=[torch.float32],
    reproducer=lambda: (lambda x: F.prelu(x, torch.linspace(0, 1, 32)), _maps() - 0.5),
)
def _without_branching(x: Value, slope: Value) -> Value | None:
    """It branches on each sign. The faster form multiplies the slope by 0, so that has to be finite."""
    return op.Relu(x) + op.Min(x, 0) * slope if is_stored_finite(slope) else None


@workaround(
    Kind.SLOW,
    "LayerNormalization",
    dtypes=[torch.float32],
    releases=("1.32", "1.32"),
    reproducer=lambda: (
        lambda x: F.layer_norm(x + x.neg(), [768], x[0, 0], x[0, 1]),
        torch.rand(4, 128, 768),
    ),
)
def _apart_from_a_residual(x: Value, *affine: Value, **options: Any) -> Any:
    """With an Add before it, it is fused into SkipLayerNormalization, which takes six times as long."""
    residual = x.made_by("Add")
    if residual and all(y.dims and y.rank == 3 for y in residual.inputs):
        return op.LayerNormalization(barrier(x), *affine, **options)
    return None


@workaround(Kind.SLOW, "MatMul", reproducer=lambda: (torch.mv, torch.rand(1024, 1024), torch.rand(1024)))
def _without_vectors(a: Value, b: Value) -> Value | None:
    """It takes each product with a vector alone and unvectorised, which is 7 to 90 times as slow."""
    if not a.dims or not b.dims:
        return None
    if b.rank == 1 < a.rank:
        return op.Squeeze(a @ b[:, None], [a.rank - 1])
    if a.dtype not in dtypes.WIDE_FLOATS:
        return None
    if a.rank == b.rank == 1:
        return sum_over(a * b, [0])
    if a.rank == b.rank > 2 and same_size(a.dims[-2], 1) and same_size(b.dims[-1], 1):
        return sum_over(a * op.Unsqueeze(op.Squeeze(b, [b.rank - 1]), [b.rank - 2]), [a.rank - 1], True)
    return None


@workaround(
    Kind.SLOW,
    *("Softmax", "LogSoftmax"),
    takes_op_type=True,
    reproducer=lambda: (lambda x: x.softmax(1), _maps()),
)
def _beside_the_last_axis(op_type: str, x: Value, axis: int = -1) -> Value | None:
    """It swaps its axis with the last, which is six times as fast if they are neighbours."""
    if x.dims is None or (axis := axis % x.rank) >= x.rank - 2:
        return None
    merged = reshape(x, [*x.shape[: axis + 1], math.prod(x.shape[axis + 1 :])])
    return reshape(builder().emit(op_type, [merged], {"axis": axis}), x.shape)


@workaround(
    Kind.SLOW,
    *("AveragePool", "MaxPool"),
    spares=lambda node: node.care is Care.STRICT,  # its indices are wanted
    dtypes=[torch.float32],
    takes_op_type=True,
    reproducer=lambda: (lambda x: F.avg_pool1d(x, 3), _maps().flatten(2)),
)
def _as_a_picture(op_type: str, x: Value, **window: Any) -> Any:
    """A sequence is pooled up to 30 times as fast as a picture one row high, in the blocked layout."""
    if not x.dims or x.rank != 3 or window.get("storage_order") or not known(x.size(1) % _CHANNEL_BLOCK == 0):
        return None
    window |= {
        name: [1, *window[name]] for name in ("kernel_shape", "strides", "dilations") if name in window
    }
    if "pads" in window:
        window["pads"] = [0, window["pads"][0], 0, window["pads"][1]]
    pooled = builder().emit(op_type, [op.Unsqueeze(x, [2])], window)
    return tuple(op.Squeeze(y, [2]) for y in pooled) if op_type == "MaxPool" else op.Squeeze(pooled, [2])


@workaround(
    Kind.SLOW,
    "Resize",
    reproducer=lambda: (lambda x: F.interpolate(x, scale_factor=2), _maps().reshape(2, 8, 32, 32, 32)),
)
def _two_axes_at_a_time(
    x: Value, roi: Any = None, scales: Any = None, sizes: Any = None, **options: Any
) -> Any:
    """Nearest neighbours in a volume take nine times as long as in its planes and then along its depth."""
    given = entries(scales if sizes is None else sizes)
    if options.get("mode") != "nearest" or options.get("axes") != (2, 3, 4) or given is None:
        return None
    name, (batch, channels, depth, *sides) = "scales" if sizes is None else "sizes", x.shape
    resize = lambda y, amounts: op.Resize(y, **options | {name: list(amounts), "axes": [2, 3]})
    planes = resize(reshape(x, [batch, channels * depth, *sides]), given[1:])
    area = math.prod(planes.shape[2:])
    volume = resize(reshape(planes, [batch, channels, depth, area]), [given[0], 1 if sizes is None else area])
    return reshape(volume, [*volume.shape[:3], *planes.shape[2:]])


@workaround(
    Kind.SLOW,
    *("ArgMax", "ArgMin"),
    dtypes=dtypes.WIDE_FLOATS,
    takes_op_type=True,
    reproducer=lambda: (lambda x: x.argmax(1), torch.rand(16, 32000)),
)
def _by_blocks(op_type: str, x: Value, axis: int = 0, keepdims: int = 1, **options: int) -> Value | None:
    """It is not vectorised and ReduceMax is. So find the best block of a long row, and search only that."""
    *outer, length = x.dims or (None,)
    widths = range(math.isqrt(length), _SHORTEST_BLOCK - 1, -1) if isinstance(length, int) else ()
    width = next((width for width in widths if length % width == 0), None)  # type: ignore[operator]
    if width is None or axis % x.rank != len(outer):
        return None
    search = lambda y, axis: builder().emit(op_type, [y], {"axis": axis, **options})
    *outer, length = x.shape
    blocks = reshape(x, [*outer, length // width, width])
    best = search(builder().emit(op_type.replace("Arg", "Reduce"), [blocks, [x.rank]], {}), x.rank - 1)
    block = op.GatherElements(blocks, op.Expand(best, [*outer, 1, width]), axis=-2)
    return op.Squeeze(best * width + search(block, x.rank), [x.rank] if keepdims else [x.rank - 1, x.rank])


@workaround(
    Kind.SLOW,
    "ReduceSum",
    dtypes=[torch.int64],
    releases=("1.32", "1.32"),
    reproducer=lambda: (lambda x: (x > 0.5).sum(-1), _maps()),
)
def _counting_in_a_narrower_dtype(x: Value, axes: Value | None = None, **options: int) -> Value | None:
    """It takes 30 times as long over int64 as over float32, which counts exactly up to 2^24."""
    if not is_cast_from_bool(x) or x.dims is None or axes is None or not (listed := entries(axes)):
        return None
    count = math.prod(map(x.size, listed))
    if not is_static(count) or count > _EXACT_IN_FLOAT32:
        return None
    return cast(op.ReduceSum(cast(x, torch.float32), axes, **options), x.dtype)
