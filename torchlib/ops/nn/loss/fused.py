"""`linear_cross_entropy` in chunks. Those save memory for the backward pass, so the graph has none."""

from typing import Any

from torchlib.authoring import COMMON, Int64, TFloat, Value, aten, torch_op
from torchlib.ops.nn.loss.classification import aten_cross_entropy
from torchlib.ops.nn.loss.pointwise import MEAN, NONE, SUM


@torch_op("torch_nn::_linear_cross_entropy_batch_chunked_no_reduction", trace_only=True, promote=COMMON)
def linear_cross_entropy_unreduced(
    input: TFloat,
    linear_weight: TFloat,
    target: Int64,
    linear_bias: TFloat | None,
    weight: Value | None,
    ignore_index: int,
    batch_chunk_size: Any,
    acc_policy: Any,
    acc_dtype: Any,
) -> TFloat:
    return aten_cross_entropy(
        aten.linear(input, linear_weight, linear_bias), target, weight, NONE, ignore_index
    )


@torch_op("torch_nn::_linear_cross_entropy_batch_chunked", trace_only=True, promote=COMMON)
def linear_cross_entropy(
    input: TFloat,
    linear_weight: TFloat,
    target: Int64,
    linear_bias: TFloat | None,
    weight: Value | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
    batch_chunk_size: Any,
    acc_policy: Any,
    acc_dtype: Any,
    allow_retain_graph: bool,
    compute_input_grad: bool,
    compute_linear_weight_grad: bool,
    compute_linear_bias_grad: bool,
) -> tuple[TFloat | None, ...]:
    """The other results are gradients."""
    scores, mode = aten.linear(input, linear_weight, linear_bias), MEAN if reduction == "mean" else SUM
    return aten_cross_entropy(scores, target, weight, mode, ignore_index, label_smoothing), None, None, None
