"""Element types. torchlib speaks `torch.dtype` everywhere, and converts at its edges."""

import functools
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import from_torch_dtype, to_torch_dtype

from torchlib.errors import UnsupportedError

BOOL = frozenset({torch.bool})
SIGNED = frozenset({torch.int8, torch.int16, torch.int32, torch.int64})
UNSIGNED = frozenset({torch.uint8, torch.uint16, torch.uint32, torch.uint64})
INTS = SIGNED | UNSIGNED
HALVES = frozenset({torch.float16, torch.bfloat16})
WIDE_FLOATS = frozenset({torch.float32, torch.float64})
FLOATS = HALVES | WIDE_FLOATS
FLOAT8 = frozenset({torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz})
COMPLEX = frozenset({torch.complex32, torch.complex64, torch.complex128})
REAL = INTS | FLOATS
ALL = BOOL | REAL | FLOAT8 | COMPLEX

WIDER: dict[torch.dtype, tuple[torch.dtype, ...]] = {
    torch.uint8: (torch.int16, torch.int32, torch.int64),
    torch.uint16: (torch.int32, torch.int64, torch.uint32),
    torch.uint32: (torch.int64,),
    torch.int8: (torch.int16, torch.int32, torch.int64),
    torch.int16: (torch.int32, torch.int64),
    torch.int32: (torch.int64,),
    **dict.fromkeys(HALVES | FLOAT8, (torch.float32, torch.float64)),
    torch.float32: (torch.float64,),
    torch.complex32: (torch.complex64, torch.complex128),
    torch.complex64: (torch.complex128,),
}
"""The dtypes of the same kind that hold every value of a dtype, narrowest first."""

NATURAL = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
"""The dtype that holds a Python number at full precision."""


def holds(wide: torch.dtype, narrow: torch.dtype) -> bool:
    """Whether casting from `narrow` to `wide` keeps every value."""
    if wide == narrow or narrow == torch.bool or wide in WIDER.get(narrow, ()):
        return True
    return narrow in INTS and wide in WIDE_FLOATS and narrow.itemsize < wide.itemsize


def name(dtype: torch.dtype | None) -> str:
    return str(dtype).removeprefix("torch.")


@functools.cache
def to_onnx(dtype: torch.dtype) -> ir.DataType:
    if dtype not in ALL:
        raise UnsupportedError(f"ONNX has no tensors of {name(dtype)}")
    return from_torch_dtype(dtype)


@functools.cache
def to_numpy(dtype: torch.dtype) -> np.dtype:
    return to_onnx(dtype).numpy()


@functools.cache
def to_torch(dtype: Any) -> torch.dtype:
    """From a torch or NumPy dtype, an ONNX number, or an ONNX Script tensor type."""
    if isinstance(dtype, torch.dtype):
        return dtype
    if isinstance(dtype, np.dtype):
        return to_torch_dtype(ir.DataType.from_numpy(dtype))
    return to_torch_dtype(ir.DataType(getattr(dtype, "dtype", dtype)))


@functools.cache
def from_type_strings(strings: tuple[str, ...]) -> frozenset[torch.dtype]:
    """The real dtypes among ONNX type strings such as "tensor(float)"."""
    return frozenset(d for d in ALL - COMPLEX if f"tensor({to_onnx(d).name.lower()})" in strings)
