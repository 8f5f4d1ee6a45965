"""Pooling by gathering each window, for the dtypes that have no kernel."""

import math
from typing import Any

from torchlib.graph.context import op
from torchlib.graph.legalise import composition
from torchlib.graph.tensors import cast
from torchlib.graph.value import Value
from torchlib.graph.windows import is_plain_window, tables_of, window_sizes, window_sums


@composition("AveragePool")
def _average_pool(x: Value, count_include_pad: int = 0, **window: Any) -> Value | None:
    if not is_plain_window(window):
        return None
    tables = tables_of(x, **window)
    divisor = math.prod(window["kernel_shape"]) if count_include_pad else window_sizes(tables)
    return window_sums(x, tables) / cast(divisor, x.dtype)


@composition("GlobalAveragePool")
def _global_average_pool(x: Value) -> Value:
    return op.ReduceMean(x, list(range(2, x.rank)))
