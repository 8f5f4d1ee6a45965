"""The text and vision architectures of transformers, from their default configurations made small."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from torchlib.testing.libraries.judging import Case

_MOST_PARAMETERS = 60_000_000
_LONGEST_SIDE = 256
_TEXT_SIZES = ((2, 9), (3, 14), (1, 1), (1, 37))
_OTHER_MODALITIES = {"input_features", "input_values", "pixel_values_videos", "past_values", "input_points"}
_DEPTHS = (
    *("num_hidden_layers", "num_layers", "n_layer", "n_layers", "encoder_layers", "decoder_layers", "depth"),
    *("num_decoder_layers", "num_encoder_layers"),
)
_WIDTHS = {
    **dict.fromkeys(
        ("hidden_size", "d_model", "n_embd", "dim", "emb_dim", "embedding_size", "embedding_dim"), 64
    ),
    **dict.fromkeys(("word_embed_proj_dim", "attention_hidden_size", "lru_width", "pooler_hidden_size"), 64),
    **dict.fromkeys(
        ("intermediate_size", "d_ff", "ffn_dim", "d_inner", "encoder_ffn_dim", "decoder_ffn_dim"), 48
    ),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size", "ffn_hidden_size"), 32),
    **dict.fromkeys(("shared_intermediate_size", "intermediate_size_mlp", "expert_ffn_hidden_size"), 32),
    **dict.fromkeys(("num_attention_heads", "n_head", "n_heads", "num_heads", "num_key_value_heads"), 4),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads", "linear_num_value_heads"), 4),
    **dict.fromkeys(("head_dim", "d_kv", "d_head", "v_head_dim", "kv_lora_rank", "q_lora_rank"), 16),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim", "mamba_d_state", "state_size"), 16),
    **dict.fromkeys(
        ("qk_rope_head_dim", "qk_nope_head_dim", "rotary_dim", "sliding_window", "attention_window"), 8
    ),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"), 4),
    **dict.fromkeys(("num_experts_per_tok", "moe_k", "moe_topk", "linear_num_key_heads"), 2),
    **dict.fromkeys(("n_group", "topk_group", "n_groups", "first_k_dense_replace"), 1),
    **{"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_ssm": 128, "mamba_chunk_size": 8, "chunk_size": 8},
}


_REQUIRED: dict[str, dict[str, Any]] = {
    "esm": {"vocab_size": 33, "pad_token_id": 1},
    "funnel": {"architectures": ["FunnelModel"]},
}
"""What a default configuration lacks."""


def _small(config: Any, changes: dict[str, int]) -> Any:
    """With no number above that in `changes`. It has one layer of each kind, and at least two."""
    given, found = config.to_dict(), dict[str, Any]()
    kinds = [
        name
        for name, x in given.items()
        if name.endswith(("layer_types", "block_type")) and isinstance(x, list)
    ]
    rows = [*dict.fromkeys(zip(*(given[name] for name in kinds)))]
    rows = rows * 2 if len(rows) == 1 else rows
    found |= {name: [*column] for name, column in zip(kinds, zip(*rows))}
    for name, x in given.items():
        if isinstance(inner := getattr(config, name, None), transformers.PreTrainedConfig):
            found[name] = _small(inner, changes)
        elif type(x) is int and name.endswith(("token_id", "token_index")):
            found[name] = min(x, 3)
        elif type(x) is int and name in _DEPTHS and "block_sizes" not in given:
            found[name] = len(rows) or min(x, 2)
        elif type(x) is int and (name in changes or "vocab_size" in name):
            found[name] = min(x, changes.get(name, 128))
        elif name in ("depths", "block_sizes") and isinstance(x, list) and all(type(n) is int for n in x):
            found[name] = [min(n, 2) for n in x]
        elif name == "image_size" and x:
            found[name] = min(x, _LONGEST_SIDE) if type(x) is int else [min(n, _LONGEST_SIDE) for n in x]
    if "qk_rope_head_dim" in given and "head_dim" in found:
        found["head_dim"] = found["qk_rope_head_dim"]
    if given.get("num_experts_per_tok", 0) is None:
        found["num_experts_per_tok"] = 2
    # Some of these are worked out from the others, and cannot be given.
    found |= {"architectures": config.architectures} if config.architectures else {}
    return type(config)(
        **{name: x for name, x in found.items() if not isinstance(getattr(type(config), name, 0), property)}
    )


def _models(name: str) -> Iterator[Any]:
    keeps_heads = {name: n for name, n in _WIDTHS.items() if "head" not in name and n != 64}
    for changes in (_WIDTHS, keeps_heads, {}):
        with contextlib.suppress(Exception):
            config = _small(transformers.AutoConfig.for_model(name, **_REQUIRED.get(name, {})), changes)
            with torch.device("meta"):
                count = sum(x.numel() for x in transformers.AutoModel.from_config(config).parameters())
            if count <= _MOST_PARAMETERS:
                yield transformers.AutoModel.from_config(config).float().eval()


def _text(model: Any, takes: Any) -> Case:
    def call(batch: int, length: int) -> dict[str, Any]:
        given = {
            "input_ids": torch.randint(5, 25, (batch, length)),
            "attention_mask": (torch.arange(length) < length - torch.arange(batch)[:, None]).long(),
            "decoder_input_ids": torch.randint(5, 25, (batch, length // 2 + 1)),
            "use_cache": False,
        }
        return {name: x for name, x in given.items() if name in takes}

    axes = {name: {0: "batch", 1: "length"} for name in ("input_ids", "attention_mask")}
    return Case(
        model,
        [call(*sizes) for sizes in _TEXT_SIZES],
        axes | {"decoder_input_ids": {0: "batch", 1: "target"}},
    )


def _vision(model: Any, takes: Any) -> Case:
    side = getattr(model.config, "image_size", None) or 64
    height, width = (side, side) if isinstance(side, int) else side[-2:]
    sizes = (2, height, width), (1, height, width), (3, height + 32, width - 32), (1, height - 15, width + 7)
    options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}
    channels = getattr(model.config, "num_channels", 3)
    calls = [{"pixel_values": torch.randn(batch, channels, *picture)} | options for batch, *picture in sizes]
    return Case(model, calls, {"pixel_values": {0: "batch", 2: "height", 3: "width"}})


def _build(name: str, make: Callable[[Any, Any], Case], takes: Any) -> Case:
    error: Exception = RuntimeError("its default configuration gives no small model")
    for model in _models(name):
        try:
            with torch.no_grad():
                model(**(case := make(model, takes)).calls[0])
            return case
        except Exception as raised:
            error = raised
    raise error


def _case(name: str) -> Case:
    class_name = MODEL_MAPPING_NAMES[name]
    kind = getattr(transformers, class_name if isinstance(class_name, str) else class_name[0])
    takes = inspect.signature(kind.forward).parameters.keys()
    if takes & _OTHER_MODALITIES or ("input_ids" in takes) == ("pixel_values" in takes):
        raise RuntimeError("it takes neither text alone nor pictures alone")
    return _build(name, _text if "input_ids" in takes else _vision, takes)


def cases() -> dict[str, Callable[[], Case]]:
    transformers.AutoModel, transformers.PreTrainedModel  # noqa: B018  (imported once, not in every process)
    return {name: functools.partial(_case, name) for name in MODEL_MAPPING_NAMES if "timm" not in name}
