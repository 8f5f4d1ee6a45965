"""Real models with dynamic sizes, for the tests and the benchmarks. Weights come from Hugging Face."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
import transformers


@dataclasses.dataclass
class Case:
    model: torch.nn.Module
    inputs: Callable[[int, int], tuple[Any, ...]]
    """From a batch size and a length."""
    dynamic_shapes: tuple[Any, ...]


class Call(torch.nn.Module):
    """Gives a model positional inputs and a single output."""

    def __init__(self, model: torch.nn.Module, names: list[str], **fixed: Any) -> None:
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs)), **self.fixed)[0]


class CachedDecoder(torch.nn.Module):
    """One decoding step, with the keys and values of every layer as inputs and outputs."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, past: list[tuple[torch.Tensor, torch.Tensor]]
    ) -> Any:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(past):
            cache.update(keys, values, layer)
        logits = self.model(input_ids=ids, attention_mask=mask, past_key_values=cache).logits
        return logits, [(layer.keys, layer.values) for layer in cache.layers]


TEXT = {0: "batch", 1: "length"}
TARGET = {0: "batch", 1: "target_length"}


def tokens(batch: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, -2:] = 0
    return torch.randint(5, 500, (batch, length)), mask


def text_case(model: torch.nn.Module, **fixed: Any) -> Case:
    return Case(Call(model, ["input_ids", "attention_mask"], **fixed), tokens, ((TEXT, TEXT),))


def image_case(model: torch.nn.Module, resizable: bool) -> Case:
    def inputs(batch: int, length: int) -> tuple[torch.Tensor]:
        return (torch.randn(batch, 3, *((160 + 8 * length, 256 - length) if resizable else (224, 224))),)

    axes = {0: "batch", 2: "height", 3: "width"} if resizable else {0: "batch"}
    return Case(Call(model, ["pixel_values"]), inputs, ((axes,),))


def cached_case(model: transformers.PreTrainedModel) -> Case:
    layers, heads, depth = (
        model.config.num_hidden_layers,
        model.config.num_key_value_heads,
        model.config.head_dim,
    )

    def inputs(batch: int, length: int) -> tuple[Any, ...]:
        past = [tuple(torch.randn(batch, heads, length + 2, depth) for _ in range(2)) for _ in range(layers)]
        return tokens(batch, length)[0], torch.ones(batch, 2 * length + 2, dtype=torch.int64), past

    cached = {0: "batch", 2: "past"}
    return Case(CachedDecoder(model), inputs, (TEXT, {0: "batch", 1: "total"}, [(cached, cached)] * layers))


def minilm() -> Case:
    return text_case(transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"))


def distilgpt2() -> Case:
    return text_case(
        transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), use_cache=False
    )


def t5() -> Case:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    call = Call(model, ["input_ids", "attention_mask", "decoder_input_ids"], use_cache=False)
    return Case(call, lambda b, n: (*tokens(b, n), tokens(b, n + 3)[0]), ((TEXT, TEXT, TARGET),))


def resnet() -> Case:
    return image_case(
        transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"), True
    )


def vit() -> Case:
    return image_case(
        transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"), False
    )


def whisper() -> Case:
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    call = Call(model, ["input_features", "decoder_input_ids"], use_cache=False)
    return Case(call, lambda b, n: (torch.randn(b, 80, 3000), tokens(b, n)[0]), (({0: "batch"}, TARGET),))


def llama(layers: int = 4) -> Case:
    """With random weights."""
    config = transformers.LlamaConfig(
        vocab_size=1000,
        hidden_size=256,
        intermediate_size=688,
        num_hidden_layers=layers,
        num_attention_heads=8,
        num_key_value_heads=2,
    )
    return cached_case(transformers.LlamaForCausalLM(config))


def smollm() -> Case:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return cached_case(transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32))


REAL_MODELS = {build.__name__: build for build in (minilm, distilgpt2, t5, resnet, vit, whisper, llama)}


def qwen3() -> Case:
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.Qwen3Config(vocab_size=1000, num_hidden_layers=3, head_dim=32, **sizes)
    return text_case(transformers.Qwen3ForCausalLM(config), use_cache=False)


def convnext() -> Case:
    return image_case(transformers.ConvNextModel(transformers.ConvNextConfig(depths=[1, 1, 3, 1])), True)


def mobilenet() -> Case:
    return image_case(
        transformers.MobileNetV2Model(transformers.MobileNetV2Config(initializer_range=0.2)), False
    )


class Shifted(torch.nn.Linear):
    """Mixes each position with the one before, by writing through views."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = super().forward(x)
        y[:, 1:, :16] += x[:, :-1, :16]
        y[..., ::2].tanh_()
        return y


class Unusual(torch.nn.Linear):
    """Calls ops that have no translation of their own."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = super().forward(x)
        return torch.dstack([y[..., :32].fliplr(), torch.linalg.vecdot(x, y)[..., None].tanh() + y[..., 32:]])


def _stack_of(layer: type[torch.nn.Linear]) -> Case:
    model = torch.nn.Sequential(*(layer(64, 64) for _ in range(12))).eval()
    return Case(model, lambda batch, length: (torch.randn(batch, length, 64),), (TEXT,))


VARIED_MODELS = {
    **{build.__name__: build for build in (qwen3, convnext, mobilenet)},
    "writes through views": lambda: _stack_of(Shifted),
    "decomposed ops": lambda: _stack_of(Unusual),
}
"""With random weights."""
