"""LSTM, GRU and RNN layers: ONNX's own ops where they fit, and a loop over the steps otherwise."""

import dataclasses
from collections.abc import Sequence

import torch

from torchlib.authoring import (
    Int64,
    TInexact,
    Value,
    aten,
    builder,
    cast,
    is_static,
    loop,
    move_axis,
    op,
    reshape,
)
from torchlib.ops.recurrent.cells import LSTM, ONE_STATE, Kind, recurrent_op
from torchlib.ops.recurrent.packing import aten_pack_padded_sequence, aten_pad_packed_sequence


@dataclasses.dataclass
class _Weights:
    """Those of one direction of one layer."""

    input: Value
    hidden: Value
    biases: Sequence[Value]
    projection: Value | None


def _group(params: Sequence[Value], has_biases: bool, layers: int, directions: int) -> list[list[_Weights]]:
    each, plain = len(params) // (layers * directions), 4 if has_biases else 2
    groups = [params[at : at + each] for at in range(0, len(params), each)]
    weights = [_Weights(g[0], g[1], g[2:plain], g[plain] if each > plain else None) for g in groups]
    return [weights[at : at + directions] for at in range(0, len(weights), directions)]


def _fits_onnx(kind: Kind, weights: _Weights) -> bool:
    """ONNX has no projections. A narrow dtype is widened for the op."""
    runs = builder().target.dtypes(kind.op_type, builder().opset)
    has_kernel = runs is not None and torch.promote_types(weights.hidden.dtype, torch.float32) in runs["T"]
    return has_kernel and weights.projection is None and is_static(*weights.hidden.shape)


def _onnx_layer(
    kind: Kind, x: Value, state: Sequence[Value], layer: Sequence[_Weights], lengths: Value | None
) -> list[Value]:
    size, directions = layer[0].hidden.size(1), len(layer)

    def stacked(tensors: Sequence[Value]) -> Value:
        """With the gates in ONNX's order. Runtimes work this out as they load the model."""
        rest, gates = tensors[0].shape[1:], len(kind.gate_order)
        split = reshape(op.Concat(*tensors, axis=0), [len(tensors), gates, size, *rest])
        rows = len(tensors) // directions * gates * size
        return reshape(op.Gather(split, kind.gate_order, axis=1), [directions, rows, *rest])

    biases = [bias for weights in layer for bias in weights.biases]
    steps, *state = builder().emit(
        kind.op_type,
        [
            x,
            stacked([weights.input for weights in layer]),
            stacked([weights.hidden for weights in layer]),
            stacked(biases) if biases else None,
            None if lengths is None else cast(lengths, torch.int32),
            *state,
        ],
        {
            "hidden_size": size,
            "direction": "bidirectional" if directions == 2 else None,
            **kind.attributes(directions),
        },
    )
    if directions == 1:
        return [op.Squeeze(steps, [1]), *state]
    return [op.Reshape(move_axis(steps, 1, 2), [0, 0, 2 * size]), *state]


def _looped_layer(
    kind: Kind, x: Value, state: Sequence[Value], layer: Sequence[_Weights], lengths: Value | None
) -> list[Value]:
    def run(direction: int, weights: _Weights) -> list[Value]:
        input_bias, hidden_bias = weights.biases or (None, None)
        from_input, last = aten.linear(x, weights.input, input_bias), x.size(0) - 1
        projection = None if weights.projection is None else weights.projection.mT

        def step(count: Value, *old: Value) -> list[Value]:
            time = last - count if direction else count
            new = kind.step(from_input[time], aten.linear(old[0], weights.hidden, hidden_bias), *old)
            if projection is not None:
                new[0] = new[0] @ projection
            if lengths is not None:
                new = [op.Where((time < lengths)[:, None], *pair) for pair in zip(new, old)]
            return [*new, new[0]]

        *final, steps = loop(x.size(0), step, [part[direction] for part in state])
        return [steps[::-1] if direction else steps, *(part[None] for part in final)]

    steps, *final = zip(*(run(direction, weights) for direction, weights in enumerate(layer)))
    return [op.Concat(*steps, axis=2), *(op.Concat(*parts, axis=0) for parts in final)]


def _run_layers(
    kind: Kind,
    x: Value,
    state: Sequence[Value],
    layers: Sequence[Sequence[_Weights]],
    dropout: float,
    lengths: Value | None = None,
) -> list[Value]:
    """The last layer's steps and each part of the final state, from `x` of (time, batch, features)."""
    fits = _fits_onnx(kind, layers[0][0])
    finals = []
    for depth, layer in enumerate(layers):
        x = aten.dropout(x, dropout, True) if depth and dropout else x
        initial = [part[depth * len(layer) : (depth + 1) * len(layer)] for part in state]
        x, *final = (_onnx_layer if fits else _looped_layer)(kind, x, initial, layer, lengths)
        finals.append(final)
    return [x, *(op.Concat(*parts, axis=0) for parts in zip(*finals))]


def _run(
    kind: Kind,
    x: Value,
    batch_sizes: Value | None,
    state: Sequence[Value],
    layers: Sequence[Sequence[_Weights]],
    dropout: float,
    batch_first: bool,
) -> list[Value]:
    if batch_sizes is not None:
        padded, lengths = aten_pad_packed_sequence(x, batch_sizes, False, 0, 0)
        steps, *final = _run_layers(kind, padded, state, layers, dropout, lengths)
        return [aten_pack_padded_sequence(steps, lengths, False)[0], *final]
    steps, *final = _run_layers(kind, move_axis(x, batch_first, 0), state, layers, dropout)
    return [move_axis(steps, 0, batch_first), *final]


@recurrent_op(("aten::lstm.input", "aten::lstm.data"))
def aten_lstm(
    input: TInexact,
    hx: Sequence[TInexact],
    params: Sequence[TInexact],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
    batch_sizes: Int64 | None = None,
) -> list[TInexact]:
    layers = _group(params, has_biases, num_layers, 1 + bidirectional)
    return _run(LSTM, input, batch_sizes, hx, layers, dropout * train, batch_first)


def _register_layer(name: str, kind: Kind) -> None:
    @recurrent_op((f"aten::{name}.input", f"aten::{name}.data"))
    def aten_layer(
        input: TInexact,
        hx: TInexact,
        params: Sequence[TInexact],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool = False,
        batch_sizes: Int64 | None = None,
    ) -> list[TInexact]:
        layers = _group(params, has_biases, num_layers, 1 + bidirectional)
        return _run(kind, input, batch_sizes, [hx], layers, dropout * train, batch_first)


for _name, _kind in ONE_STATE.items():
    _register_layer(_name, _kind)
