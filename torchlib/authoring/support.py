"""What an overload accepts, read from its declaration."""

import torch

from torchlib.authoring.overload import Overload
from torchlib.authoring.promotion import Operand
from torchlib.graph import dtypes

COMMON_DTYPES = dtypes.BOOL | dtypes.SIGNED | dtypes.FLOATS | {torch.uint8, torch.complex64, torch.complex128}


def accepted_dtypes(overload: Overload) -> frozenset[torch.dtype]:
    """The dtypes that its main input can have, counting promotion and widening."""
    inputs = [p.annotation.tensor for p in overload.parameters if p.annotation.tensor]
    main = next((tensor for tensor in inputs if tensor.variable), inputs[0] if inputs else None)
    if main is None:
        return COMMON_DTYPES

    def fits(dtype: torch.dtype) -> bool:
        dtype = overload.promote.result_dtype([Operand(dtype)]) if overload.promote else dtype
        return bool(main.allowed & {dtype, *dtypes.WIDER.get(dtype, ())})

    return frozenset(filter(fits, COMMON_DTYPES))
