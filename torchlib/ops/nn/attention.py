"""Attention."""

import math

import torch

from torchlib.authoring import COMMON, TFloat, Value, cast, iota, op, torch_op


@torch_op("aten::scaled_dot_product_attention", trace_only=True, promote=COMMON, keeps_half=True)
def aten_scaled_dot_product_attention(
    query: TFloat,
    key: TFloat,
    value: TFloat,
    attn_mask: Value | None = None,
    is_causal: bool = False,
    scale: float | None = None,
) -> TFloat:
    factor = cast(1 / op.Sqrt(cast(query.size(-1), torch.float64)) if scale is None else scale, query.dtype)
    scores = (query * factor) @ key.mT
    if is_causal:
        attn_mask = iota(query.size(-2))[:, None] >= iota(key.size(-2))
    if attn_mask is None:
        return op.Softmax(scores, axis=-1) @ value
    is_flags = attn_mask.dtype == torch.bool
    bias = op.Where(attn_mask, cast(0, query.dtype), -math.inf) if is_flags else cast(attn_mask, query.dtype)
    # A query that sees no key gives zeros. The mask tells which, and is far smaller than the scores.
    sees_any = op.ReduceMax(bias, [-1]) != -math.inf
    return op.Where(sees_any, op.Softmax(scores + bias, axis=-1) @ value, 0)
