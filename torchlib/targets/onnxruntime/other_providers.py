"""Ops and dtypes that the CPU provider has, and TensorRT, WebGPU, CoreML or OpenVINO lack or mishandle."""

import math
from typing import Any

import numpy as np
import torch

from torchlib.graph import dtypes
from torchlib.graph.compositions import older_opsets
from torchlib.graph.context import builder, op
from torchlib.graph.provenance import convolved_axes
from torchlib.graph.tensors import cast
from torchlib.graph.value import Value
from torchlib.targets.onnxruntime.workaround import Kind, workaround

F = torch.nn.functional

_ROUNDED_ONCE = {"Add", "Sub", "Mul", "Div", "Sqrt", "Reciprocal", "Neg", "Pow"}


@workaround(Kind.MISSING, "IsNaN", dtypes=dtypes.WIDE_FLOATS, reproducer=lambda: (torch.isnan, torch.ones(2)))
def _unequal_to_itself(x: Value) -> Value:
    """WebGPU and CoreML lack it."""
    return x != x


@workaround(Kind.MISSING, "IsInf", dtypes=dtypes.WIDE_FLOATS, reproducer=lambda: (torch.isinf, torch.ones(2)))
def _equal_to_infinity(x: Value, **signs: int) -> Value | None:
    """WebGPU does not list it."""
    return None if signs else op.Abs(x) == math.inf


@workaround(
    Kind.MISSING,
    *("ReduceMax", "ReduceMin"),
    dtypes=dtypes.BOOL,
    takes_op_type=True,
    reproducer=lambda: (lambda x: x.amax(0), torch.ones(2) > 0),
)
def _counting_flags(op_type: str, x: Value, *axes: Value, **options: int) -> Value:
    """Other providers do not reduce bools. The CPU provider does so slowly, and fails on an empty tensor."""
    count = lambda flags: op.ReduceSum(cast(flags, torch.float32), *axes, **options)
    return count(x) > 0 if op_type == "ReduceMax" else count(~x) < 1


workaround(
    Kind.MISSING,
    "Resize",
    spares=lambda node: not convolved_axes(node.inputs[0]),
    fault="The quantisers' shape inference and the blocked layout, which a CNN needs, do not know `axes`.",
    reproducer=lambda: (lambda x: F.interpolate(F.conv2d(x, x), scale_factor=2), torch.ones(1, 1, 2, 2)),
)(older_opsets.resize_all_axes)


def _in_float32(x: Any) -> Value | None:
    """A float64 size or constant, if float32 holds it."""
    if x.const is not None:
        with np.errstate(over="ignore"):
            return cast(x, torch.float32) if np.array_equal(x.const.astype(np.float32), x.const) else None
    widened = x.made_by("Cast")
    is_narrow = widened and (
        widened.inputs[0].formula is not None or widened.inputs[0].dtype == torch.float32
    )
    return cast(widened.inputs[0], torch.float32) if is_narrow else None


@workaround(
    Kind.MISSING,
    "Cast",
    dtypes=[torch.float64],
    dynamic_axis=0,
    reproducer=lambda: (lambda x: x * x.size(0) ** -0.5, torch.ones(2)),
)
def _python_floats_in_float32(x: Value, to: torch.dtype, **_: Any) -> Value | None:
    """Most providers lack float64, in which Python computes with sizes.

    One step of arithmetic rounds alike in float32. So, but for the last digit, does `1 / sqrt(n)`.
    """
    node = x.node
    if to != torch.float32 or x.dims != () or node is None or node.op_type not in _ROUNDED_ONCE:
        return None
    is_root = lambda y: (
        node.op_type in ("Div", "Mul", "Reciprocal") and (y.made_by("Sqrt") or y.made_by("Pow"))
    )
    operands = [_python_floats_in_float32(y, to) if is_root(y) else _in_float32(y) for y in node.inputs]  # type: ignore[arg-type]
    return None if any(y is None for y in operands) else builder().emit(node.op_type, operands, {})
