"""Every private torch name that the harness uses. Apart from the core's because `op_db` is slow to import."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # defines the quantized_decomposed ops
from torch.testing._internal import common_methods_invocations as _database
from torch.testing._internal.common_dtype import _dispatch_dtypes as dtype_set
from torch.testing._internal.opinfo.core import OpInfo, SampleInput
from torch.utils import _pytree as pytree

__all__ = ["OpInfo", "SampleInput", "dtype_set", "op_db", "pytree", "quantized", "unseeded"]

op_db: list[OpInfo] = _database.op_db
quantized = torch.ops.quantized_decomposed


@contextlib.contextmanager
def unseeded() -> Iterator[None]:
    """Stop `op_db` from reseeding around its random ops, which would hide that they are random."""

    def call(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return op(*args, **kwargs)

    original, _database.wrapper_set_seed = _database.wrapper_set_seed, call
    try:
        yield
    finally:
        _database.wrapper_set_seed = original
