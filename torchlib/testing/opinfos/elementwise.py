"""The prims, Scalar overloads and core forms of elementwise ops. Each entry calls several of a kind."""

from collections.abc import Callable
from typing import Any

import torch

from torchlib.testing import opinfo

aten, prims = torch.ops.aten, torch.ops.prims

_FLOATS, _INTS, _COMPLEX = ["float32", "float64"], ["int8", "int64"], ["complex64"]
_ORDERINGS = "eq ne lt le gt ge"
_BITWISE = "bitwise_and bitwise_or bitwise_xor"
_SHIFTS = "bitwise_left_shift bitwise_right_shift"


def _calling(namespace: Any, names: str, overload: str = "default") -> Callable[..., Any]:
    ops = [getattr(getattr(namespace, name), overload) for name in names.split()]
    return lambda *args: [op(*args) for op in ops]


def _one(make: Any) -> list[Any]:
    return [(make(3, 4),), (make(),)]


def _two(make: Any) -> list[Any]:
    return [(make(3, 4), make(3, 4, exclude_zero=True))]


def _number(make: Any) -> Any:
    return make(exclude_zero=True).item()


def _number_second(make: Any) -> list[Any]:
    return [(make(3, 4), _number(make))]


def _number_first(make: Any) -> list[Any]:
    return [(_number(make), make(3, 4, exclude_zero=True))]


_PRIMS = [
    ("circular", "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", _one, _FLOATS + _COMPLEX),
    ("exponential", "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal", _one, _FLOATS + _COMPLEX),
    ("float_unary", "erf erfc frexp isfinite", _one, _FLOATS),
    ("rounding", "abs neg sign floor ceil round trunc clone", _one, _FLOATS + _INTS),
    ("complex_parts", "real imag conj conj_physical", _one, _COMPLEX),
    ("bitwise_not", "bitwise_not", _one, [*_INTS, "bool"]),
    ("arithmetic", "sub div fmod remainder", _two, _FLOATS + _INTS),
    ("ordered", f"add mul maximum minimum fmax fmin {_ORDERINGS}", _two, [*_FLOATS, *_INTS, "bool"]),
    ("float_binary", "atan2 hypot nextafter pow", _two, _FLOATS),
    ("bitwise", _BITWISE, _two, [*_INTS, "bool"]),
    ("int_binary", "gcd shift_left shift_right_arithmetic", _two, _INTS),
]
_ATEN = [
    ("ordered", f"add mul {_ORDERINGS}", "Scalar", _number_second, [*_FLOATS, *_INTS, "bool"]),
    ("arithmetic", "sub rsub div true_divide floor_divide", "Scalar", _number_second, _FLOATS + _INTS),
    ("floor_divide", "floor_divide", "Scalar", _number_second, ["uint8"]),
    ("remainders", "fmod remainder copysign", "Scalar", _number_second, _FLOATS + _INTS),
    ("remainder", "remainder", "Scalar_Tensor", _number_first, _FLOATS + _INTS),
    ("xlogy", "xlogy", "Scalar_Self", _number_first, _FLOATS),
    ("xlogy", "xlogy", "Scalar_Other", _number_second, _FLOATS),
    ("bitwise", f"{_BITWISE} __and__ __or__ __xor__", "Scalar", _number_second, [*_INTS, "bool"]),
    ("bitwise", _BITWISE, "Scalar_Tensor", _number_first, [*_INTS, "bool"]),
    ("bitwise", "__and__ __or__ __xor__", "Tensor", _two, [*_INTS, "bool"]),
    ("shifts", _SHIFTS, "Tensor_Scalar", _number_second, _INTS),
    ("shifts", _SHIFTS, "Scalar_Tensor", _number_first, _INTS),
    ("shifts", "__lshift__ __rshift__", "Tensor", _two, _INTS),
    ("shifts", "__lshift__ __rshift__", "Scalar", _number_second, _INTS),
    ("clamps", "clamp_min clamp_max clip", "default", _number_second, _FLOATS + _INTS),
    ("clip", "clip", "Tensor", _two, _FLOATS + _INTS),
    ("aliases", "alias detach lift_fresh lift_fresh_copy _neg_view", "default", _one, _FLOATS + _COMPLEX),
    ("conjugates", "_conj _conj_physical", "default", _one, _COMPLEX),
    ("log_sigmoid_forward", "log_sigmoid_forward", "default", _one, _FLOATS),
    ("_prelu_kernel", "_prelu_kernel", "default", _two, _FLOATS),
]


def _where_forms(x: torch.Tensor, y: torch.Tensor) -> list[torch.Tensor]:
    mask = x > y
    return [
        prims.where(mask, x, y),
        aten.where.ScalarSelf(mask, -0.0, y),
        aten.where.ScalarOther(mask, x, 2),
        aten.where.Scalar(mask, 1, 2.5),
    ]


def _casts(x: torch.Tensor, y: torch.Tensor) -> list[torch.Tensor]:
    wide = prims.convert_element_type(y, torch.float64)
    return [
        aten._to_copy(x, dtype=torch.int16),
        aten.to.other(x, wide),
        aten.to.dtype_layout(x, dtype=torch.float16),
        x.type_as(wide),
        aten.copy(x, wide[0]),
        prims.device_put(x, torch.device("cpu")),
    ]


def _rounded_by_scalar(x: torch.Tensor, y: Any) -> list[torch.Tensor]:
    return [aten.div.Scalar_mode(x, y, rounding_mode=mode) for mode in (None, "trunc", "floor")]


def _inactive_dropouts(x: torch.Tensor) -> list[Any]:
    kept, mask = aten.native_dropout(x, 0.5, False)  # eager's mask has the dtype of an empty input
    dropouts = _calling(aten, "dropout feature_dropout alpha_dropout feature_alpha_dropout")
    return [*dropouts(x, 0.5, False), kept, mask.to(torch.uint8)]


def _foreach(x: torch.Tensor, y: torch.Tensor) -> list[Any]:
    written = [x + 1, y[0] + 1]
    torch._foreach_mul_(written, [2, 3])
    return [
        written,
        torch._foreach_add([x, y], [y, x], alpha=2),
        torch._foreach_addcmul([x, y], [y, x], [y, y], 0.5),
        torch._foreach_maximum([x, y], 0.5),
        torch._foreach_pow(2, [x, y]),
        torch._foreach_norm([x, y], 1),
    ]


OPINFOS = [
    opinfo("float_power.scalar", torch.float_power, lambda make: [(make(3, 2), 2), (make(4), 3.0)]),
    *(opinfo(f"prims.{name}", _calling(prims, ops), samples, kinds) for name, ops, samples, kinds in _PRIMS),
    *(
        opinfo(f"aten.{name}.{form}", _calling(aten, ops, form), samples, kinds)
        for name, ops, form, samples, kinds in _ATEN
    ),
    opinfo("prims.signbit", lambda x: prims.signbit(x).to(torch.uint8), _one, _FLOATS + _INTS),
    opinfo("aten.div.Scalar_mode", _rounded_by_scalar, _number_second, [*_FLOATS, *_INTS, "uint8"]),
    opinfo("aten.pow.Scalar", aten.pow.Scalar, _number_first),
    opinfo("aten.float_power.Scalar", aten.float_power.Scalar, _number_first, _FLOATS + _INTS),
    opinfo("aten.where.forms", _where_forms, _two, _FLOATS + _INTS),
    opinfo("aten.casts", _casts, _two, _FLOATS + _INTS),
    opinfo("aten.inactive_dropouts", _inactive_dropouts, lambda make: [(make(2, 3, 4),)], _FLOATS),
    opinfo(
        "aten.softmaxes",
        _calling(aten, "_softmax _log_softmax"),
        lambda make: [(make(3, 4), 0, False)],
        _FLOATS,
    ),
    opinfo("aten.foreach", _foreach, _two, _FLOATS),
]
