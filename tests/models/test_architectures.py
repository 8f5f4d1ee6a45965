"""Tiny transformers models with random weights, run at other sizes than they were exported at."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import pytest
import torch
import transformers

from tests.helpers import assert_matches

R = torch.randn
SIZES = [(2, 7), (3, 11), (1, 5)]
"""A batch size and a length. The first is the example."""
TOLERANCES = {torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}


@dataclasses.dataclass
class Input:
    make: Callable[[int, int], torch.Tensor]
    axes: dict[int, str]


def _padding(batch, length):
    return (torch.arange(length) < length - torch.arange(batch)[:, None]).long()


def _image_prompt(batch, length):
    """Token 3 stands for each of one picture's four patches."""
    ids = torch.randint(5, 90, (batch, length))
    ids[-1, -4:] = 3
    return ids


BATCH, LENGTH = {0: "batch"}, {0: "batch", 1: "length"}
IDS = {"input_ids": Input(lambda b, n: torch.randint(5, 90, (b, n)), LENGTH)}
TEXT = IDS | {"attention_mask": Input(_padding, LENGTH)}
TARGET = {"decoder_input_ids": Input(lambda b, n: torch.randint(90, (b, n + 2)), {0: "batch", 1: "target"})}
SQUARE = {"pixel_values": Input(lambda b, _: R(b, 3, 16, 16), BATCH)}
PICTURE = {"pixel_values": Input(lambda b, n: R(b, 3, 8 * n, 70 - n), {0: "batch", 2: "height", 3: "width"})}
WAVE = {"input_values": Input(lambda b, n: R(b, 37 * n), LENGTH)}
MEL = {"input_features": Input(lambda b, _: R(b, 8, 20), BATCH)}

ENCODER = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
WORDS = ENCODER | {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = WORDS | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "use_cache": False}
PATCHES = ENCODER | {"image_size": 16, "patch_size": 8}
BOTH_SIDES = {"d_model": 16, "use_cache": False} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}
CONVOLVED = WORDS | {
    "conv_dim": [8, 8],
    "conv_kernel": [10, 3],
    "conv_stride": [5, 2],
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
RESNET = STAGES | {"embedding_size": 8}
STATE = WORDS | {"state_size": 4, "use_cache": False}

ARCHITECTURES: dict[str, tuple[dict[str, Input], dict[str, Any]]] = {
    # Text
    "bert": (TEXT, WORDS),
    "roberta": (TEXT, WORDS),
    "deberta-v2": (
        TEXT,
        WORDS | {"relative_attention": True, "position_buckets": 4, "pos_att_type": ["c2p", "p2c"]},
    ),
    "modernbert": (
        TEXT,
        WORDS | {"num_hidden_layers": 2, "local_attention": 4, "cls_token_id": 1, "sep_token_id": 2},
    ),
    "gpt2": (TEXT, WORDS | {"use_cache": False}),
    "gpt_neox": (TEXT, WORDS | {"use_cache": False}),
    "bloom": (TEXT, WORDS | {"use_cache": False}),
    "llama": (TEXT, DECODER),
    "gemma2": (TEXT, DECODER | {"sliding_window": 4}),
    "t5": (
        TEXT | TARGET,
        {
            "vocab_size": 99,
            "d_model": 16,
            "d_kv": 8,
            "d_ff": 32,
            "num_layers": 1,
            "num_heads": 2,
            "use_cache": False,
        },
    ),
    "bart": (TEXT | TARGET, BOTH_SIDES | {"vocab_size": 99}),
    # Mixtures of experts
    "mixtral": (TEXT, DECODER),
    "qwen3_moe": (TEXT, DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}),
    # State spaces
    "mamba": ({"input_ids": Input(lambda b, _: torch.randint(90, (b, 3)), BATCH)}, STATE),  # loops in Python
    "mamba2": (IDS, STATE | {"num_heads": 4, "head_dim": 8, "n_groups": 1, "chunk_size": 4}),
    # Vision
    "vit": (SQUARE, PATCHES),
    "dinov2": (PICTURE, PATCHES),
    "swin": (
        SQUARE,
        {
            "image_size": 16,
            "patch_size": 2,
            "embed_dim": 8,
            "depths": [2],
            "num_heads": [2],
            "window_size": 4,
        },
    ),
    "convnext": (PICTURE, STAGES | {"num_stages": 2, "layer_scale_init_value": 1.0}),
    "resnet": (PICTURE, RESNET),
    "segformer": (
        PICTURE,
        STAGES | {"num_encoder_blocks": 2, "sr_ratios": [2, 1], "num_attention_heads": [1, 2]},
    ),
    # Detection
    "detr": (PICTURE, BOTH_SIDES | {"num_queries": 3, "backbone_config": RESNET | {"model_type": "resnet"}}),
    "yolos": (PICTURE, PATCHES | {"image_size": [16, 16], "num_detection_tokens": 3}),
    # Audio
    "wav2vec2": (WAVE, CONVOLVED),
    "wavlm": (WAVE, CONVOLVED),
    "whisper": (MEL | TARGET, BOTH_SIDES | {"num_mel_bins": 8, "max_source_positions": 10}),
    # Text with pictures
    "clip": (TEXT | SQUARE, {"text_config": WORDS, "vision_config": PATCHES, "projection_dim": 8}),
    "llava": (
        {"input_ids": Input(_image_prompt, LENGTH), "pixel_values": Input(lambda *_: R(1, 3, 16, 16), {})},
        {
            "text_config": DECODER | {"model_type": "llama"},
            "vision_config": PATCHES | {"model_type": "clip_vision_model"},
            "image_token_index": 3,
        },
    ),
}
HALF_PRECISION = {
    "roberta": torch.float16,
    "gemma2": torch.bfloat16,
    "gpt_neox": torch.float16,
    "qwen3_moe": torch.bfloat16,
    "vit": torch.bfloat16,
}


class Model(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.inputs, settings = ARCHITECTURES[name]
        self.dtype = HALF_PRECISION.get(name, torch.float32)
        # The usual small weights would make attention uniform, and hide its faults.
        config = transformers.AutoConfig.for_model(name, initializer_range=0.2, **copy.deepcopy(settings))
        self.model = transformers.AutoModel.from_config(config).to(self.dtype)
        self.eval()

    def example(self, batch, length):
        tensors = (given.make(batch, length) for given in self.inputs.values())
        return tuple(x.to(self.dtype) if x.is_floating_point() else x for x in tensors)

    def forward(self, *tensors):
        return self.model(**dict(zip(self.inputs, tensors)))[0]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_matches_at_other_sizes(name):
    model = Model(name)
    assert_matches(
        model,
        *(model.example(*size) for size in SIZES),
        dynamic=(tuple(given.axes for given in model.inputs.values()),),
        tolerance=TOLERANCES[model.dtype],
    )
