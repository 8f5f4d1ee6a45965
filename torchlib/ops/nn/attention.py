"""Scaled dot-product attention."""

import math
from typing import Any

import torch

from torchlib.authoring import (
    COMMON,
    TFloat,
    Value,
    aten,
    builder,
    cast,
    iota,
    is_static,
    known,
    op,
    reshape,
    same_dims,
    size_max,
    torch_op,
)

SWAP_HEADS = (0, 2, 1, 3)
"""Between (batch, length, heads, depth) and (batch, heads, length, depth)."""


@torch_op("aten::scaled_dot_product_attention", trace_only=True, promote=COMMON, keeps_half=True)
def aten_scaled_dot_product_attention(
    query: TFloat,
    key: TFloat,
    value: TFloat,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> TFloat:
    mask = attn_mask
    if mask is not None:
        mask = mask if mask.dtype == torch.bool else cast(mask, query.dtype)
        mask, is_causal = _with_causality(mask, query, key) if is_causal else mask, False
    if query.rank == key.rank == value.rank == 4:
        (key, fewer_keys), (value, fewer_values) = _unrepeated(key, query), _unrepeated(value, query)
        enable_gqa = enable_gqa or fewer_keys or fewer_values
    if not dropout_p and _fits_attention_op(query, key, value, mask, enable_gqa) and scale != 0:
        return _attention_op(query, key, value, mask, is_causal, scale)

    def attend(bias: Value | None) -> Value:
        weights = op.Softmax(attention_scores(query, key, bias, scale, enable_gqa), axis=-1)
        return grouped_product(
            aten.dropout(weights, dropout_p, True) if dropout_p else weights, value, enable_gqa
        )

    if mask is None:
        return attend(op.Where(_causal_mask(query, key), 0, _hidden(query.dtype)) if is_causal else None)
    # A query that sees no key gives zeros. The mask tells which, and layers share that work.
    sees_any = _sees_any(mask)
    if mask.dtype != torch.bool:
        return op.Where(sees_any, attend(mask), 0)
    # Left unmasked, such a row stays finite, so Mul can stand in for the slower Where.
    return attend(op.Where(mask, 0, op.Where(sees_any, _hidden(query.dtype), 0))) * cast(
        sees_any, query.dtype
    )


@torch_op("aten::_scaled_dot_product_flash_attention_for_cpu", trace_only=True, promote=COMMON)
def aten_flash_attention_for_cpu(
    query: TFloat,
    key: TFloat,
    value: TFloat,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> tuple[TFloat, Value]:
    """Also gives the logarithm of each softmax's denominator, or 0 where the query sees no key."""
    output = aten_scaled_dot_product_attention(query, key, value, attn_mask, 0.0, is_causal, scale, True)
    bias = cast(0 if attn_mask is None else attn_mask, query.dtype)
    scores = attention_scores(
        query, key, _with_causality(bias, query, key) if is_causal else bias, scale, True
    )
    total = aten.logsumexp(scores, [-1])
    return output, op.Where(total == -math.inf, 0, total)


def _hidden(dtype: torch.dtype) -> Value:
    """What hides a score. It is finite where that is enough, since calibration fails on an infinity."""
    return cast(torch.finfo(dtype).min if dtype == torch.float32 else -math.inf, dtype)


def _causal_mask(query: Value, key: Value) -> Value:
    return iota(query.size(-2))[:, None] >= iota(key.size(-2))


def _with_causality(mask: Value, query: Value, key: Value) -> Value:
    causal = _causal_mask(query, key)
    return mask & causal if mask.dtype == torch.bool else op.Where(causal, mask, -math.inf)


def _sees_any(mask: Value) -> Value:
    return aten.any.dim(mask if mask.dtype == torch.bool else mask != -math.inf, -1, True)


def attention_scores(
    query: Value, key: Value, bias: Value | None, scale: float | None, grouped: bool
) -> Value:
    factor = 1 / op.Sqrt(cast(query.size(-1), torch.float64)) if scale is None else scale
    scores = grouped_product(query, key.mT, grouped, factor)
    return scores if bias is None else scores + bias


def grouped_product(a: Value, b: Value, grouped: bool, factor: Any = 1) -> Value:
    """(factor * a) @ b. Runtimes fold a constant factor into the product beside it.

    Grouped heads of `a` share one of `b`. They are stacked into one taller matrix, which copies nothing.
    """
    factor = cast(factor, a.dtype)
    if not grouped or known(a.size(-3) == b.size(-3)):
        return (a * factor) @ b
    *batch, heads, rows, depth = a.shape
    groups = b.size(-3)
    product = (reshape(a, [*batch, groups, heads // size_max(groups, 1) * rows, depth]) * factor) @ b
    return reshape(product, [*product.shape[:-3], heads, rows, b.size(-1)])


def _unrepeated(x: Value, query: Value) -> tuple[Value, bool]:
    """Undo a model's own repetition of key or value heads, and tell whether there was one."""
    widened = x.made_by("Cast")
    merged = (widened.inputs[0] if widened else x).made_by("Reshape")
    repeated = merged and merged.inputs[0].made_by("Expand")
    if not repeated or merged.inputs[0].rank != 5 or not known(x.size(1) == query.size(1)):
        return x, False
    source, (batch, _, length, depth) = repeated.inputs[0], x.shape
    groups, copies = merged.inputs[0].dims[1:3]
    if not (
        same_dims(source.dims, (batch, groups, 1, length, depth))
        and same_dims(merged.inputs[0].dims, (batch, groups, copies, length, depth))
        and is_static(groups, copies)
        and known(x.size(1) == groups * copies)
    ):
        return x, False
    inserted = source.made_by("Unsqueeze")
    is_direct = inserted and same_dims(inserted.inputs[0].dims, (batch, groups, length, depth))
    return cast(inserted.inputs[0] if is_direct else op.Squeeze(source, [2]), x.dtype), True


def _fits_attention_op(query: Value, key: Value, value: Value, mask: Value | None, grouped: bool) -> bool:
    """ONNX's Attention does not broadcast, and ONNX Runtime's rejects float64 and empty tensors."""
    if builder().opset < 23 or query.dtype == torch.float64 or any(x.rank != 4 for x in (query, key, value)):
        return False
    return (
        same_dims(key.shape[:2], value.shape[:2])
        and known(query.size(0) == key.size(0))
        and (grouped or known(query.size(1) == key.size(1)) or known(key.size(1) == 1))
        and not any(known(size == 0) for x in (query, key, value) for size in x.shape)
        and (mask is None or mask.rank <= 4)
    )


def _attention_op(
    query: Value, key: Value, value: Value, mask: Value | None, is_causal: bool, scale: float | None
) -> Value:
    if scale is not None and scale < 0:  # the op takes its square root
        query, scale = -query, -scale
    mask = None if mask is None else op.Expand(mask, [query.size(2), key.size(2)])
    options: dict[str, Any] = {"is_causal": is_causal or None, "scale": scale}
    swaps = [x.made_by("Transpose") for x in (query, key, value)]
    if not is_static(query.size(1), key.size(1)) or not all(
        swap and swap.attributes.get("perm") == SWAP_HEADS for swap in swaps
    ):
        return op.Attention(query, key, value, mask, **options)[0]
    # The op also reads heads that lie side by side, which saves all four transpositions.
    batch, heads, length, _ = query.shape
    q, k, v = map(merge_heads, (query, key, value))
    options |= {"q_num_heads": heads, "kv_num_heads": key.size(1)}
    output = op.Attention(q, k, v, mask, **options)[0]
    return op.Transpose(reshape(output, [batch, length, heads, value.size(3)]), perm=SWAP_HEADS)


def merge_heads(x: Value) -> Value:
    """From (batch, heads, length, depth) to (batch, length, heads * depth)."""
    batch, heads, length, depth = x.shape
    return reshape(op.Transpose(x, perm=SWAP_HEADS), [batch, length, heads * depth])
