"""Recurrent layers and the fused forms of attention."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from torchlib.testing import SampleInput, opinfo

aten = torch.ops.aten
Make = Callable[..., torch.Tensor]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
INEXACT = [*FLOATS, "complex64", "complex128"]
GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
FEATURES, HIDDEN, BATCH = 5, 7, 3


def _small(make: Make) -> Make:
    """Weights that do not saturate the gates or the softmax."""
    return functools.partial(make, low=-0.5, high=0.5)


def _weights(name: str, make: Make, features: int, output: int, has_biases: bool) -> list[torch.Tensor]:
    rows = GATES[name] * HIDDEN
    shapes = [(rows, features), (rows, output), *[(rows,)] * (2 * has_biases)]
    # A complex tanh has poles, near which a recurrence is chaotic.
    scale = 0.25 if make().is_complex() else 1
    return [make(*shape) * scale for shape in shapes] + [make(output, HIDDEN)] * (output != HIDDEN)


def _cells(name: str, make: Make) -> Iterator[tuple[Any, ...]]:
    make = _small(make)
    for has_biases in (True, False):
        state = [make(BATCH, HIDDEN), make(BATCH, HIDDEN)] if name == "lstm" else make(BATCH, HIDDEN)
        yield make(BATCH, FEATURES), state, *_weights(name, make, FEATURES, HIDDEN, has_biases)


def _layers(name: str, make: Make) -> Iterator[tuple[Any, ...]]:
    make = _small(make)
    for layers, directions, has_biases, batch_first, output in [
        (1, 1, True, False, HIDDEN),
        (2, 2, False, True, HIDDEN),
        (1, 2, True, True, 6 if name == "lstm" else HIDDEN),
    ]:
        inputs = [FEATURES] * directions + [output * directions] * (directions * (layers - 1))
        weights = [w for features in inputs for w in _weights(name, make, features, output, has_biases)]
        hidden, cell = make(len(inputs), BATCH, output), make(len(inputs), BATCH, HIDDEN)
        x = make(BATCH, 9, FEATURES) if batch_first else make(9, BATCH, FEATURES)
        state = [hidden, cell] if name == "lstm" else hidden
        yield x, state, weights, has_biases, layers, 0.0, False, directions == 2, batch_first


def _packed_layers(name: str, make: Make) -> Iterator[tuple[Any, ...]]:
    for x, *arguments in _layers(name, make):
        yield x, torch.tensor([8, 8, 2]), *arguments


def _run_packed(name: str, x: torch.Tensor, lengths: torch.Tensor, *arguments: Any) -> Any:
    *options, batch_first = arguments
    packed = pack_padded_sequence(x, lengths, batch_first)
    steps, *state = getattr(torch, name)(packed.data, packed.batch_sizes, *options)
    return *pad_packed_sequence(packed._replace(data=steps), batch_first, -1.0), *state


def _flash(make: Make) -> Iterator[SampleInput]:
    make = _small(make)
    mask = make(2, 1, 3, 6).index_fill(2, torch.tensor([1]), -torch.inf)
    for options in ({}, {"is_causal": True, "scale": 0.7}, {"attn_mask": mask}):
        yield SampleInput(make(2, 4, 3, 8), make(2, 2, 6, 8), make(2, 2, 6, 8), **options)


def _projections(make: Make) -> tuple[Any, ...]:
    return 8, 2, make(24, 8), make(24), make(8, 8), make(8)


def _multi_head(make: Make) -> Iterator[tuple[Any, ...]]:
    make = _small(make)
    padding, future = torch.ones(3, 5, dtype=torch.bool).triu(2), torch.ones(5, 5, dtype=torch.bool).triu(1)
    for options in ((), (padding, True, False, 1), (future, True, True, 0)):
        yield make(3, 5, 8), make(3, 5, 8), make(3, 5, 8), *_projections(make), *options


def _encoder_layer(make: Make) -> Iterator[tuple[Any, ...]]:
    make = _small(make)
    for flag in (True, False):
        weights = *(make(8) for _ in range(4)), make(6, 8), make(6), make(8, 6), make(8)
        yield make(3, 5, 8), *_projections(make), flag, flag, 1e-5, *weights


def _attention(make: Make) -> Iterator[SampleInput]:
    """Beyond PyTorch's samples: masks that broadcast or hide a whole row, and heads that are shared."""
    make = _small(make)
    hiding = torch.ones(3, 6, dtype=torch.bool).tril(-1)
    for heads, options in [
        (4, {"attn_mask": hiding}),
        (4, {"attn_mask": hiding[:2, None, None], "scale": -0.3}),
        (4, {"attn_mask": make(3, 6).masked_fill(~hiding, -torch.inf)}),
        (4, {"attn_mask": make(3, 6).masked_fill(~hiding, torch.finfo(make().dtype).min)}),
        (2, {"attn_mask": make(2, 4, 1, 6), "enable_gqa": True}),
        (1, {"is_causal": True}),
    ]:
        yield SampleInput(make(2, 4, 3, 8), make(2, heads, 6, 8), make(2, heads, 6, 5), **options)


def _symbolic(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Eager gives zeros for every symbolic node, so these are nodes that do."""
    zeros = torch.onnx.ops.symbolic("Sub", (x, x), dtype=x.dtype, shape=x.shape)
    return zeros, *torch.onnx.ops.symbolic_multi_out("Softsign", (zeros,), dtypes=[x.dtype], shapes=[x.shape])


OPINFOS = [
    opinfo("onnx.symbolic", _symbolic, lambda make: [(make(2, 3),)], ["float32"]),
    opinfo(
        "onnx.attention",
        lambda *tensors: torch.onnx.ops.attention(*tensors)[0],
        lambda make: [(make(2, 4, 3, 8, low=-1, high=1), make(2, 2, 5, 8), make(2, 2, 5, 8), make(3, 5))],
        FLOATS,
    ),
    opinfo(
        "onnx.rotary_embedding",
        torch.onnx.ops.rotary_embedding,
        lambda make: [(make(2, 5, 3, 8), make(2, 3, 4), make(2, 3, 4))],
        FLOATS,
    ),
    *(
        opinfo(f"{name}{suffix}", function, functools.partial(samples, name), INEXACT)
        for name in GATES
        for suffix, function, samples in [
            ("", getattr(torch, name), _layers),
            (".packed", functools.partial(_run_packed, name), _packed_layers),
            (".cell", getattr(torch, f"{name}_cell"), _cells),
        ]
    ),
    opinfo(
        "nn.functional.scaled_dot_product_attention.masks",
        torch.nn.functional.scaled_dot_product_attention,
        _attention,
        FLOATS,
    ),
    opinfo(
        "aten._scaled_dot_product_flash_attention_for_cpu",
        aten._scaled_dot_product_flash_attention_for_cpu,
        _flash,
        FLOATS,
    ),
    opinfo("aten._native_multi_head_attention", aten._native_multi_head_attention, _multi_head, FLOATS),
    opinfo(
        "aten._transformer_encoder_layer_fwd", aten._transformer_encoder_layer_fwd, _encoder_layer, FLOATS
    ),
]
