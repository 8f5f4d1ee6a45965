"""Everything that an op function needs, in one import."""

from torchlib.authoring.dispatcher import aten
from torchlib.authoring.promotion import ACCUMULATE, COMMON, SELECT, STEPWISE, TO_FLOAT
from torchlib.authoring.registry import temporary_registrations, torch_op
from torchlib.authoring.tables import one_to_one
from torchlib.authoring.types import (
    Bool, Dtypes, Int64, Scalar, Size, Sizes, TAny, TAny2, TBool, TComplex, TFloat, TFloat2, TInexact, TInt,
    TIntegral, TNumber, TOrdered, TReal, TSignedInt, TUnsignedInt,
)
from torchlib.errors import UnsupportedError
from torchlib.graph import dtypes
from torchlib.graph.context import builder, op
from torchlib.graph.control import branch, loop, require
from torchlib.graph.legalise import native
from torchlib.graph.tensors import (
    as_size, broadcast, broadcast_shape, cast, const, from_pair, full, iota, is_static, known, make_complex,
    move_axis, reshape, size_max, size_min, to_pair, wrap_dim,
)
from torchlib.graph.value import INT64_MAX, Value

__all__ = ["aten", "ACCUMULATE", "COMMON", "SELECT", "STEPWISE", "one_to_one", "TO_FLOAT", "temporary_registrations", "torch_op", "Bool", "Dtypes", "Int64", "Scalar", "Size", "Sizes", "TAny", "TAny2", "TBool", "TComplex", "TFloat", "TFloat2", "TInexact", "TInt", "TIntegral", "TNumber", "TOrdered", "TReal", "TSignedInt", "TUnsignedInt", "UnsupportedError", "dtypes", "builder", "op", "branch", "loop", "require", "native", "as_size", "broadcast", "broadcast_shape", "cast", "const", "from_pair", "full", "iota", "is_static", "known", "make_complex", "move_axis", "reshape", "size_max", "size_min", "to_pair", "wrap_dim", "INT64_MAX", "Value"]
