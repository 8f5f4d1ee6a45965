"""Kernels that give another result than PyTorch, or fail. NaN, long sums and zeros have their own files."""

from typing import Any

import numpy as np
import torch

from torchlib.graph import dtypes
from torchlib.graph.compositions import activations, integers, reductions, scattering
from torchlib.graph.context import op
from torchlib.graph.provenance import VIEWS, is_cast_from_bool, is_stored, is_stored_finite, source
from torchlib.graph.replacing import users
from torchlib.graph.tensors import cast, known, native, size_max
from torchlib.graph.value import Node, Value, entries
from torchlib.targets.onnxruntime.workaround import Kind, workaround

F = torch.nn.functional

_PROJECTIONS = {"Conv", "MatMul", "Gemm"}
_AFTER_PROJECTIONS = VIEWS | {"Add", "Split", "Slice", "BatchNormalization"}
_THROUGH_DOUBLES = (torch.int32, torch.int64)


def _is_projected(x: Value, depth: int = 6) -> bool:
    """Whether `x` comes from a linear layer or a convolution a few steps back."""
    if x.node is None or not depth or x.node.op_type not in _PROJECTIONS | _AFTER_PROJECTIONS:
        return False
    return x.node.op_type in _PROJECTIONS or any(
        _is_projected(y, depth - 1) for y in x.node.inputs if y is not None
    )


def _is_activation(x: Value) -> bool:
    """A product with a scale, a mask, an exponential or another probability may rest on its tail."""
    x = source(x)
    is_varying = not is_stored(x) and x.dtype is not None and x.dtype.is_floating_point
    return is_varying and not any(map(x.made_by, ("Exp", "Reciprocal", "Softmax", "Sigmoid")))


def _only_gates(sigmoid: Value, logit: Value) -> bool:
    """Whether each use is `1 - sigmoid`, or scales an activation as SiLU and squeeze-and-excite do."""

    def is_gating(user: Node) -> bool:
        others: list[Any] = [x for x in user.inputs if x is not sigmoid]
        if user.op_type in VIEWS or user.op_type == "Shape":
            return user.op_type == "Shape" or _only_gates(user.outputs[0], logit)
        if len(others) != 1 or user.op_type not in ("Mul", "Add", "Sub"):
            return False
        if user.op_type != "Mul":
            return others[0].const is not None and bool(np.all(np.abs(others[0].const) >= 0.5))
        scaling = logit.made_by("Mul")
        is_own = others[0] is logit or (scaling and any(x is others[0] for x in scaling.inputs))
        return bool(is_own) or (_is_projected(logit) and _is_activation(others[0]))

    return bool(users(sigmoid)) and all(map(is_gating, users(sigmoid)))


def _is_a_gate(node: Node) -> bool:
    logit: Any = node.inputs[0]
    return logit.dtype == torch.float32 and _only_gates(node.outputs[0], logit)


@workaround(
    Kind.WRONG,
    "Sigmoid",
    dtypes=dtypes.WIDE_FLOATS,
    spares=_is_a_gate,
    reproducer=lambda: (lambda x: x.sigmoid().log(), torch.tensor([-30.0, -12])),
)
def _keeping_the_tail(x: Value) -> Value:
    """It is accurate only next to 1: 0.5% off at -12, and 0 at -18. That does no harm in a gate."""
    return activations.sigmoid(x)


workaround(
    Kind.WRONG,
    "LogSoftmax",
    dtypes=[torch.float64],
    fault="In float64 it does not spread NaN over a row that holds an infinity.",
    reproducer=lambda: (lambda x: x.log_softmax(0), torch.tensor([1, torch.inf]).double()),
)(activations.log_softmax)

workaround(
    Kind.WRONG,
    "PRelu",
    dtypes=dtypes.FLOATS,
    spares=lambda node: is_stored_finite(node.inputs[1]),
    releases=("1.32", "1.32"),
    fault="At 0 it gives 0, where PyTorch multiplies by a slope that may not be finite.",
    reproducer=lambda: (F.prelu, torch.zeros(2), torch.tensor([torch.inf])),
)(activations.prelu)

workaround(
    Kind.WRONG,
    "Pow",
    dtypes=dtypes.INTS,
    fault="It raises integers to a power in float64.",
    reproducer=lambda: (lambda x, n: x**n % 10, torch.tensor([3]), torch.tensor([39])),
)(integers.integer_power)

workaround(
    Kind.WRONG,
    "ReduceProd",
    dtypes=_THROUGH_DOUBLES,
    releases=("1.32", "1.32"),
    fault="It multiplies integers in float64, and saturates where PyTorch wraps.",
    reproducer=lambda: (lambda x: x.prod() % 10, torch.full([39], 3)),
)(reductions.product)

workaround(
    Kind.WRONG,
    "ReduceSum",
    dtypes=_THROUGH_DOUBLES,
    spares=lambda node: is_cast_from_bool(node.inputs[0]),
    releases=("1.32", "1.32"),
    fault="It adds integers in float64, which is exact only up to 2^53, and saturates where PyTorch wraps.",
    reproducer=lambda: (lambda x: x.sum() % 2, torch.tensor([2**60, 1])),
)(reductions.integer_sum)


@workaround(
    Kind.WRONG,
    "ScatterND",
    reproducer=lambda: (
        lambda x, index: x.index_add(0, index.expand(2**20), (x + 1).expand(2**20, 16)),
        *(torch.zeros(1, 16), torch.tensor([0])),
    ),
)
def _element_by_element(x: Value, indices: Value, updates: Value, reduction: str = "none") -> Value | None:
    """With a reduction, its threads lose some of the updates that go to one place."""
    return None if reduction == "none" else scattering.scatter_rows(x, indices, updates, reduction)


@workaround(
    Kind.WRONG,
    "ScatterElements",
    dtypes=dtypes.HALVES | dtypes.BOOL,
    reproducer=lambda: (
        lambda x, index: x.scatter_reduce(0, index, x, "amax"),
        *(torch.tensor([True, False]), torch.tensor([1, 1])),
    ),
)
def _in_a_dtype_that_reduces(
    x: Value, index: Value, updates: Value, reduction: str = "none", **axis: int
) -> Any:
    """It fails on most reductions of half precision, and on a maximum or a minimum of bools."""
    if x.dtype == torch.bool:  # adding is `or`, and multiplying is `and`
        logical = {"max": "add", "min": "mul"}.get(reduction)
        return logical and op.ScatterElements(x, index, updates, reduction=logical, **axis)
    if reduction == "none":
        return None
    wide = cast(x, torch.float32), index, cast(updates, torch.float32)
    return cast(op.ScatterElements(*wide, reduction=reduction, **axis), x.dtype)


@workaround(
    Kind.WRONG,
    "Pad",
    dynamic_axis=0,
    reproducer=lambda: (lambda x: F.pad(x, (1, 1), "circular"), torch.ones(0, 2, 3)),
)
def _joining_the_ends(x: Value, pads: Value, _: Any = None, axes: Any = None, mode: str = "constant") -> Any:
    """It cannot wrap an empty tensor. PyTorch wraps no further than once round, so slices serve."""
    amounts = entries(pads)
    if mode != "wrap" or amounts is None or x.dims is None:
        return None
    named = range(x.rank) if axes is None else entries(axes) or ()
    for axis, before, after in zip(named, amounts, amounts[len(named) :]):
        size = x.size(axis)
        tail = (
            []
            if known(before == 0)
            else [op.Slice(x, [-before if known(before > 0) else size - before], [2**62], [axis])]
        )
        head = [] if known(after == 0) else [op.Slice(x, [0], [after], [axis])]
        x = op.Concat(*tail, x, *head, axis=axis)
    return x


def _step_of_an_empty_batch(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    state = x.new_zeros(1, x.size(1), 1)
    return torch.gru(x, state, [weight, weight], False, 1, 0.0, False, False, False)[0]


@workaround(
    Kind.WRONG,
    *("LSTM", "GRU", "RNN"),
    takes_op_type=True,
    dynamic_axis=1,
    reproducer=lambda: (_step_of_an_empty_batch, torch.ones(2, 0, 1), torch.ones(3, 1)),
)
def _with_one_sequence_at_least(op_type: str, x: Value, *inputs: Any, **options: Any) -> Any:
    """An empty batch aborts the process."""
    batch, weights, lengths, state = x.size(1), inputs[:3], inputs[3:4], inputs[4:]
    if known(batch > 0) or any(given is not None for given in lengths) or options.get("layout"):
        return None
    padded = lambda y: op.Pad(y, [0, 0, 0, 0, size_max(1 - batch, 0), 0])
    steps, *final = native(op_type, padded(x), *weights, *lengths, *map(padded, state), **options)
    return steps[:, :, :batch], *(part[:, :batch] for part in final)


def _attention_under_the_lowest_mask(x: torch.Tensor) -> torch.Tensor:
    return F.scaled_dot_product_attention(x, x, x, x[0, 0] * torch.finfo(x.dtype).min)


@workaround(
    Kind.WRONG,
    "Attention",
    dtypes=[torch.float32],
    releases=("1.32", "1.32"),
    opset=23,
    reproducer=lambda: (_attention_under_the_lowest_mask, torch.ones(1, 1, 2, 2)),
)
def _above_the_lowest_mask(q: Value, k: Value, v: Value, mask: Any = None, *past: Any, **options: Any) -> Any:
    """It takes a row of the lowest float for a fully masked one, where PyTorch averages the values."""
    if mask is None or mask.dtype != torch.float32:
        return None
    lowest = np.finfo(np.float32).min
    raised = op.Where(mask == float(lowest), float(np.nextafter(lowest, np.float32(0))), mask)
    return native("Attention", q, k, v, raised, *past, **options)
