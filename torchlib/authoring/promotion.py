"""PyTorch's type promotion, declared with `torch_op(promote=...)`.

It applies to the inputs annotated with the signature's first type variable.
"""

import dataclasses
from collections.abc import Sequence

import torch

from torchlib._torch import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torchlib.graph import dtypes


@dataclasses.dataclass(frozen=True)
class Operand:
    """What dispatch knows of a tensor or a number."""

    dtype: torch.dtype
    is_number: bool = False
    is_0d: bool = True
    is_static: bool = False

    def __str__(self) -> str:
        if not self.is_number:
            return f"a tensor of {dtypes.name(self.dtype)}"
        return f"{self.python_type.__name__}{'' if self.is_static else ' known only at run time'}"

    @property
    def python_type(self) -> type:
        if self.dtype.is_complex or self.dtype.is_floating_point:
            return complex if self.dtype.is_complex else float
        return bool if self.dtype == torch.bool else int


@dataclasses.dataclass(frozen=True)
class Promotion:
    integers_to: str = "same"
    """What bool and integers become: "same", "int64" or "float"."""
    widens: str = "always"
    """When PyTorch computes half precision in float32: "always", "never" or "by a scalar"."""

    def computes_wide(self, operands: Sequence[Operand]) -> bool:
        return self.widens == "always" or (self.widens == "by a scalar" and operands[-1].is_0d)

    def result_dtype(self, operands: Sequence[Operand]) -> torch.dtype:
        stand_ins = [
            x.python_type(1)
            if x.is_number
            else torch.empty(() if x.is_0d else (1,), dtype=x.dtype, device="meta")
            for x in operands
        ]
        _, dtype = elementwise_dtypes(*stand_ins, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)
        if dtype.is_floating_point or dtype.is_complex:
            return dtype
        return {"same": dtype, "int64": torch.int64, "float": torch.get_default_dtype()}[self.integers_to]


COMMON = Promotion()
"""Arithmetic in the operands' common dtype."""
TO_FLOAT = Promotion(integers_to="float")
"""Arithmetic whose result is never an integer, such as `sin` and true division."""
ACCUMULATE = Promotion(integers_to="int64")
"""Sums and products, which count in int64."""
SELECT = Promotion(widens="never")
"""Comparing, choosing and moving: operands are rounded to the common dtype and stay in it."""
STEPWISE = Promotion(widens="by a scalar")
"""Rounded division, where PyTorch rounds each step to half precision unless the divisor is a scalar."""
