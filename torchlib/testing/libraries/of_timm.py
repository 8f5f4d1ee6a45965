"""The families of timm, each by one of its smallest members."""

import functools
import re
from collections.abc import Callable

import timm
import torch

from torchlib.testing.libraries.judging import Case

_SMALL_WORDS = (
    "test",
    "atto",
    "femto",
    "pico",
    "nano",
    "xxs",
    "tiny",
    "_ti",
    "xs",
    "_t",
    "small",
    "_s",
    "b0",
    "18",
    "0",
)
_CANDIDATES = 3


def _size(name: str) -> int:
    with torch.device("meta"):
        return sum(x.numel() for x in timm.create_model(name).parameters())


def _case(family: str) -> Case:
    rank = lambda name: next(
        (at for at, word in enumerate(_SMALL_WORDS) if re.search(f"{word}(_|$|\\d)", name)), 99
    )
    model = timm.create_model(min(sorted(timm.list_models(module=family), key=rank)[:_CANDIDATES], key=_size))
    channels, height, width = model.pretrained_cfg["input_size"]
    if not model.pretrained_cfg.get("fixed_input_size"):
        height, width = min(height, 224), min(width, 224)
    sizes = (2, height, width), (1, height, width), (1, height - 64, width + 32), (3, height - 95, width - 83)
    name = next(iter(model.forward.__code__.co_varnames[1:]))
    calls = [{name: torch.randn(batch, channels, *picture)} for batch, *picture in sizes]
    return Case(model, calls, {name: {0: "batch", 2: "height", 3: "width"}})


def cases() -> dict[str, Callable[[], Case]]:
    return {family: functools.partial(_case, family) for family in timm.list_modules()}
