"""`torch.onnx.ops`, with which a model names the ONNX node that it wants."""

from collections.abc import Sequence
from typing import Any

from torchlib.authoring import Int64, Node, TFloat, Type, Value, builder, dtypes, op, torch_op


@torch_op("onnx::Attention.opset23", trace_only=True)
def onnx_attention(
    Q: TFloat,
    K: TFloat,
    V: TFloat,
    attn_mask: Value | None = None,
    past_key: TFloat | None = None,
    past_value: TFloat | None = None,
    is_causal: bool = False,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> tuple[TFloat, ...]:
    if attn_mask is not None:
        keys = K.size(-2) + (0 if past_key is None else past_key.size(-2))
        attn_mask = op.Expand(attn_mask, [Q.size(-2), keys])
    heads = {"q_num_heads": q_num_heads, "kv_num_heads": kv_num_heads} if Q.rank == 3 else {}
    return op.Attention(
        *(Q, K, V, attn_mask, past_key, past_value),
        is_causal=is_causal,
        qk_matmul_output_mode=qk_matmul_output_mode,
        scale=scale,
        softcap=softcap,
        softmax_precision=softmax_precision,
        **heads,
    )


@torch_op("onnx::RotaryEmbedding.opset23", trace_only=True)
def onnx_rotary_embedding(
    x: TFloat,
    cos_cache: TFloat,
    sin_cache: TFloat,
    position_ids: Int64 | None = None,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> TFloat:
    return op.RotaryEmbedding(
        *(x, cos_cache, sin_cache, position_ids),
        interleaved=interleaved,
        num_heads=num_heads or None,
        rotary_embedding_dim=rotary_embedding_dim,
    )


@torch_op(("onnx_symbolic::_symbolic", "onnx_symbolic::_symbolic_multi_out"), trace_only=True)
def onnx_symbolic(
    inputs: Any,
    op_type: str,
    attr_keys: Sequence[str],
    attr_types: Sequence[str],
    attr_pos: Any,
    attr_ints: Sequence[int],
    attr_floats: Sequence[float],
    attr_strs: Sequence[str],
    metadata_props_keys: Sequence[str],
    metadata_props_values: Sequence[str],
    domain: str = "",
    version: int | None = None,
    onnx_dtype: int | None = None,
    onnx_dtypes: Sequence[int] | None = None,
    shape: Any = None,
    shapes: Any = None,
) -> Any:
    """The node exactly as the model describes it."""
    pools: dict[str, Sequence[Any]] = {"i": attr_ints, "f": attr_floats, "s": attr_strs}
    attributes = {
        key: list(pools[kind[0]][start:end]) if kind[1:] else pools[kind][start]
        for key, kind, (start, end) in zip(attr_keys, attr_types, attr_pos)
    }
    domain = "" if domain == "ai.onnx" else domain
    if domain:
        builder().domains[domain] = version or 1
    metadata = dict(zip(metadata_props_keys, metadata_props_values))
    node = Node(op_type, inputs, attributes, domain=domain, metadata=metadata)
    numbers: Sequence[Any] = onnx_dtypes or [onnx_dtype]
    dims = [tuple(getattr(n, "value", n) for n in sizes) for sizes in (shapes if onnx_dtypes else [shape])]
    outputs = builder().append(node, [*map(Type, map(dtypes.to_torch, numbers), dims)])
    return outputs if onnx_dtypes else outputs[0]
