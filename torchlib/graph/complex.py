"""ONNX ops on complex values, as the same ops on their real and imaginary parts."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchlib.errors import UnsupportedError
from torchlib.graph.context import builder, op
from torchlib.graph.signatures import signature
from torchlib.graph.tensors import cast
from torchlib.graph.value import Care, Complex, Value

LINEAR = {
    *("Add", "Sub", "Neg", "Sum", "Where", "Identity", "Concat", "Split", "Slice", "Pad", "Tile", "Trilu"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Transpose", "DepthToSpace", "SpaceToDepth"),
    *("Gather", "GatherElements", "GatherND", "Compress", "ScatterElements", "ScatterND", "ReverseSequence"),
    *("ReduceSum", "ReduceMean", "CumSum", "AveragePool", "GlobalAveragePool", "Col2Im"),
}
"""Ops that move or add data, and so treat each part alone."""

RULES: dict[str, Callable[..., Any]] = {}


def rule(op_type: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda function: RULES.setdefault(op_type, function)


def emit_complex(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], care: Care) -> Any:
    """Real and complex operands may be mixed."""
    if op_type in RULES:
        return RULES[op_type](*inputs, **attributes)
    if op_type not in LINEAR or attributes.get("reduction", "none") not in ("none", "add"):
        raise UnsupportedError(f"{op_type} is not defined for complex tensors")
    found = signature(op_type)
    assert found is not None
    is_data = [
        x is not None and found.variable(at) == found.output_variables[0] for at, x in enumerate(inputs)
    ]
    real, imag = (
        builder().emit(
            op_type, [getattr(x, part) if data else x for x, data in zip(inputs, is_data)], attributes, care
        )
        for part in ("real", "imag")
    )
    return tuple(map(Complex, real, imag)) if isinstance(real, tuple) else Complex(real, imag)


def _bilinear(op_type: str, a: Value, b: Value, *bias: Value, **attributes: Any) -> Value:
    def product(x: Value, y: Value, *added: Value) -> Value:
        return builder().emit(op_type, (x, y, *added), attributes)

    real = product(a.real, b.real, *(x.real for x in bias))
    bias = tuple(x.imag for x in bias)
    if not isinstance(b, Complex):
        return Complex(real, product(a.imag, b, *bias))
    imag = product(a.real, b.imag, *bias)
    if not isinstance(a, Complex):
        return Complex(real, imag)
    return Complex(real - product(a.imag, b.imag), imag + product(a.imag, b.real))


RULES.update(
    {name: functools.partial(_bilinear, name) for name in ("Mul", "MatMul", "Conv", "ConvTranspose")}
)


@rule("Cast")
def _cast(x: Value, to: torch.dtype) -> Value:
    if x.dtype == to:
        return x
    if to == torch.bool:
        return cast(x.real, to) | cast(x.imag, to)
    if not to.is_complex:
        return cast(x.real, to)
    real = cast(x.real, to.to_real())
    return Complex(real, cast(x.imag, real.dtype) if isinstance(x, Complex) else real.imag)


RULES["CastLike"] = lambda x, like: cast(x, like.dtype)
RULES["Shape"] = lambda z, **attributes: op.Shape(z.real, **attributes)
RULES["Size"] = lambda z: op.Size(z.real)
RULES["Equal"] = lambda a, b: (a.real == b.real) & (a.imag == b.imag)
RULES["IsNaN"] = lambda z: op.IsNaN(z.real) | op.IsNaN(z.imag)
RULES["IsInf"] = lambda z: op.IsInf(z.real) | op.IsInf(z.imag)
RULES["Reciprocal"] = lambda z: 1 / z


@rule("Div")
def _divide(a: Value, b: Value) -> Value:
    """Smith's method, which does not overflow where the quotient does not."""
    if not isinstance(b, Complex):
        return Complex(a.real / b, a.imag / b)
    # `b` over the larger of its parts, without asking which that is: Where is slow on irregular masks.
    c, d = op.Clip(b.real / op.Abs(b.imag), -1, 1), op.Clip(b.imag / op.Abs(b.real), -1, 1)
    quotient = Complex(a.real * c + a.imag * d, a.imag * c - a.real * d) / (b.real * c + b.imag * d)
    return op.Where(b == 0, Complex(a.real * math.inf, a.imag * math.inf), quotient)


@rule("Abs")
def _modulus(z: Value) -> Value:
    """Real, and scaled so that the squares cannot overflow."""
    a, b = op.Abs(z.real), op.Abs(z.imag)
    major, minor, limits = op.Max(a, b), op.Min(a, b), torch.finfo(a.dtype)
    ratio = minor / op.Max(major, limits.smallest_normal * limits.eps)
    return op.Where(op.IsInf(z), math.inf, major * op.Sqrt(1 + ratio * ratio))
