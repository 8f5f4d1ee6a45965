"""The fused ops behind the fast paths of `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`."""

import math

import torch

from torchlib.authoring import COMMON, TFloat, Value, aten, cast, op, reshape, torch_op
from torchlib.ops.nn.attention import SWAP_HEADS, merge_heads

_KEY_PADDING = 1
"""The `mask_type` of a mask over (batch, keys). The others broadcast against the scores as they are."""


@torch_op("aten::_native_multi_head_attention", trace_only=True, promote=COMMON, keeps_half=True)
def aten_native_multi_head_attention(
    query: TFloat,
    key: TFloat,
    value: TFloat,
    embed_dim: int,
    num_head: int,
    qkv_weight: TFloat,
    qkv_bias: TFloat,
    proj_weight: TFloat,
    proj_bias: TFloat,
    mask: Value | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[TFloat, TFloat]:
    depth = embed_dim // num_head

    def heads(x: Value, part: int) -> Value:
        rows = slice(part * embed_dim, (part + 1) * embed_dim)
        projected = aten.linear(x, qkv_weight[rows], qkv_bias[rows])
        return op.Transpose(reshape(projected, [*x.shape[:2], num_head, depth]), perm=SWAP_HEADS)

    scores = (heads(query, 0) * depth**-0.5) @ heads(key, 1).mT
    if mask is not None:
        hidden = cast(mask[:, None, None] if mask_type == _KEY_PADDING else mask, torch.bool)
        scores = scores + op.Where(hidden, cast(-math.inf, scores.dtype), 0)
    weights = op.Softmax(scores, axis=-1)
    output = aten.linear(merge_heads(weights @ heads(value, 2)), proj_weight, proj_bias)
    if not need_weights:
        return output, None  # type: ignore[return-value]
    return output, op.ReduceMean(weights, [1], keepdims=0) if average_attn_weights else weights


@torch_op("aten::_transformer_encoder_layer_fwd", trace_only=True, promote=COMMON)
def aten_transformer_encoder_layer_fwd(
    src: TFloat,
    embed_dim: int,
    num_heads: int,
    qkv_weight: TFloat,
    qkv_bias: TFloat,
    proj_weight: TFloat,
    proj_bias: TFloat,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: TFloat,
    norm_bias_1: TFloat,
    norm_weight_2: TFloat,
    norm_bias_2: TFloat,
    ffn_weight_1: TFloat,
    ffn_bias_1: TFloat,
    ffn_weight_2: TFloat,
    ffn_bias_2: TFloat,
    mask: Value | None = None,
    mask_type: int | None = None,
) -> TFloat:
    def attend(x: Value) -> Value:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        return aten_native_multi_head_attention(
            x, x, x, embed_dim, num_heads, *weights, mask, mask_type=mask_type
        )[0]

    def feed_forward(x: Value) -> Value:
        hidden = aten.linear(x, ffn_weight_1, ffn_bias_1)
        return aten.linear(aten.gelu(hidden) if use_gelu else aten.relu(hidden), ffn_weight_2, ffn_bias_2)

    x = src
    for block, *affine in ((attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)):
        if norm_first:
            x = x + block(aten.layer_norm(x, [embed_dim], *affine, eps))
        else:
            x = aten.layer_norm(x + block(x), [embed_dim], *affine, eps)
    return x
