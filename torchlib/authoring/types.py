"""The annotations of op functions. They are enforced: dispatch, errors and docs all read them."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import torch

from torchlib.graph import dtypes
from torchlib.graph.value import Value


@dataclasses.dataclass(frozen=True)
class Dtypes:
    """The dtypes that an input accepts. Inputs annotated with the same `variable` have the same dtype."""

    allowed: frozenset[torch.dtype]
    variable: str | None = None


TAny = Annotated[Value, Dtypes(dtypes.ALL, "TAny")]
TAny2 = Annotated[Value, Dtypes(dtypes.ALL, "TAny2")]
TNumber = Annotated[Value, Dtypes(dtypes.REAL | dtypes.COMPLEX, "TNumber")]
TOrdered = Annotated[Value, Dtypes(dtypes.REAL | dtypes.BOOL, "TOrdered")]
TReal = Annotated[Value, Dtypes(dtypes.REAL, "TReal")]
TInexact = Annotated[Value, Dtypes(dtypes.FLOATS | dtypes.COMPLEX, "TInexact")]
TFloat = Annotated[Value, Dtypes(dtypes.FLOATS, "TFloat")]
TFloat2 = Annotated[Value, Dtypes(dtypes.FLOATS, "TFloat2")]
TComplex = Annotated[Value, Dtypes(dtypes.COMPLEX, "TComplex")]
TIntegral = Annotated[Value, Dtypes(dtypes.INTS | dtypes.BOOL, "TIntegral")]
TInt = Annotated[Value, Dtypes(dtypes.INTS, "TInt")]
TSignedInt = Annotated[Value, Dtypes(dtypes.SIGNED, "TSignedInt")]
TUnsignedInt = Annotated[Value, Dtypes(dtypes.UNSIGNED, "TUnsignedInt")]
TBool = Annotated[Value, Dtypes(dtypes.BOOL, "TBool")]

# These are not variables, so they take no part in promotion. Nor does a plain `Value`.
Bool = Annotated[Value, Dtypes(dtypes.BOOL)]
Int64 = Annotated[Value, Dtypes(frozenset({torch.int64}))]
"""A narrower integer is widened, so this suits any index."""

# Attributes. A plain `int`, `float` or `bool` must be known at export; these need not be.
Size: TypeAlias = Annotated[Any, "size"]
"""A Python int, or a 0-d int64 value."""
Sizes: TypeAlias = Sequence[Size]
Scalar: TypeAlias = Annotated[Any, "scalar"]
"""A Python number, or a 0-d value at full precision. Use `cast` to give it a dtype."""


@dataclasses.dataclass(frozen=True, eq=False)
class Weak:
    """Marks an argument that is a Python number to PyTorch, though it is only known at run time."""

    value: Value
