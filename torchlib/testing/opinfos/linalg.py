"""The core forms and older names of linear algebra ops."""

from collections.abc import Callable
from typing import Any

import torch

from torchlib.testing import SampleInput, opinfo

aten = torch.ops.aten
_DTYPES = ["float32", "float64", "complex64", "complex128"]


def _on_squares(name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    samples = lambda make: [SampleInput(make(*shape), *args, **kwargs) for shape in [(3, 3), (2, 4, 4)]]
    return opinfo(name, function, samples, _DTYPES)


def _checked_inverse(a: torch.Tensor) -> torch.Tensor:
    inverse, info = torch.linalg.inv_ex(a)
    aten._linalg_check_errors(info, "linalg.inv", is_matrix=a.ndim == 2)
    return inverse


OPINFOS = [
    *(
        _on_squares(f"aten.{name}", getattr(aten, name).default)
        for name in (
            *("_linalg_det", "_linalg_slogdet", "_linalg_eigh", "_linalg_eigvals", "_linalg_svd"),
            *("det", "slogdet", "inverse", "linalg_matrix_exp"),
        )
    ),
    _on_squares("aten.matrix_power", aten.matrix_power.default, 3),
    _on_squares("aten.linalg_cond.p_str", aten.linalg_cond.p_str, "fro"),
    _on_squares("aten._linalg_check_errors", _checked_inverse),
    _on_squares("aten._linalg_solve_ex", lambda a: aten._linalg_solve_ex(a, a.mT)),
    _on_squares("prims.svd", torch.ops.prims.svd.default, full_matrices=False),
    opinfo("matrix_exp.small", torch.matrix_exp, lambda make: [(make(2, 3, 3, low=-1, high=1),)]),
    opinfo("vander", torch.vander, lambda make: [(make(4),), (make(3), 5, True), (make(3), 1)]),
]
