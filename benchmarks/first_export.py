"""The models for a new process's first export. Each imports only what it needs, as a user's script would."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn


def encoder() -> tuple[Any, ...]:
    layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    return nn.TransformerEncoder(layer, 4).eval(), (torch.randn(2, 16, 256),), ({0: "batch", 1: "length"},)


def cnn() -> tuple[Any, ...]:
    block = lambda i, o: [nn.Conv2d(i, o, 3), nn.BatchNorm2d(o), nn.ReLU(True), nn.MaxPool2d(2)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)
    model = nn.Sequential(*block(3, 32), *block(32, 64), *block(64, 128), *head).eval()
    return model, (torch.randn(2, 3, 224, 224),), ({0: "batch", 2: "height", 3: "width"},)


def pretrained(name: str) -> tuple[Any, ...]:
    from benchmarks.models import REAL_MODELS

    case = REAL_MODELS[name]()
    return case.model, case.inputs(2, 7), case.dynamic_shapes


MODELS: dict[str, Callable[[], tuple[Any, ...]]] = {
    "nn.TransformerEncoder": encoder,
    "small CNN": cnn,
    **{name: functools.partial(pretrained, name) for name in ("minilm", "resnet", "llama")},
}
