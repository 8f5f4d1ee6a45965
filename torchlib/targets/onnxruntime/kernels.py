"""The dtypes for which ONNX Runtime has CPU kernels, in every release from the oldest supported one.

`python -m tools.kernel_table` writes the table. So a file does not depend on which release is installed.
"""

import functools
import json
import pathlib

import torch

from torchlib.graph.signatures import signature

TABLE = pathlib.Path(__file__).with_name("kernels.json")

_ONLY_RAISE = {"LSTM": torch.float64, "GRU": torch.float64, "RNN": torch.float64}
"""Kernels that are listed, and do nothing but report that they are not implemented."""


@functools.cache
def _rows() -> dict[str, dict[str, str]]:
    return json.loads(TABLE.read_text(encoding="utf-8"))


@functools.cache
def kernel_dtypes(op_type: str, opset: int) -> dict[str, frozenset[torch.dtype]] | None:
    """By type variable. None if there is no kernel."""
    found = signature(op_type, opset)
    if found is None or op_type == "CastLike":  # which is Cast to a runtime
        return found.allowed if found else None
    row = _rows().get(f"{op_type}-{found.schema.since_version}")
    as_dtypes = lambda names: frozenset(getattr(torch, name) for name in names.split())
    return (
        {name: as_dtypes(names) - {_ONLY_RAISE.get(op_type)} for name, names in row.items()} if row else None
    )
