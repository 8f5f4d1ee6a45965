"""One step of each kind of recurrent layer."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from torchlib.authoring import COMMON, TInexact, Value, aten, gate, op, torch_op


@dataclasses.dataclass(frozen=True)
class Kind:
    step: Callable[..., list[Value]]
    """The next state, from the input's share of the gates, the hidden state's share, and the state."""
    op_type: str
    gate_order: Sequence[int]
    """Where PyTorch keeps each of ONNX's gates."""
    attributes: Callable[[int], dict[str, Any]] = lambda _: {}
    """From the number of directions."""


def _gates(x: Value, count: int) -> Sequence[Value]:
    return op.Split(x, [x.size(-1) // count] * count, axis=-1)


def _lstm_step(from_input: Value, from_hidden: Value, _hidden: Value, cell: Value) -> list[Value]:
    admit, keep, candidate, emit = _gates(from_input + from_hidden, 4)
    cell = gate(keep) * cell + gate(admit) * aten.tanh(candidate)
    return [gate(emit) * aten.tanh(cell), cell]


def _gru_step(from_input: Value, from_hidden: Value, hidden: Value) -> list[Value]:
    x, h = _gates(from_input, 3), _gates(from_hidden, 3)
    reset, keep = gate(x[0] + h[0]), gate(x[1] + h[1])
    candidate = aten.tanh(x[2] + reset * h[2])
    return [(hidden - candidate) * keep + candidate]


def _plain(activation: Callable[[Value], Value], name: str) -> Kind:
    return Kind(lambda x, h, _: [activation(x + h)], "RNN", [0], lambda n: {"activations": [name] * n})


LSTM = Kind(_lstm_step, "LSTM", [0, 3, 1, 2])
GRU = Kind(_gru_step, "GRU", [1, 0, 2], lambda _: {"linear_before_reset": 1})
ONE_STATE = {"gru": GRU, "rnn_tanh": _plain(aten.tanh, "Tanh"), "rnn_relu": _plain(aten.relu, "Relu")}
"""The kinds whose state is one tensor, by the name of their op."""

recurrent_op = functools.partial(torch_op, trace_only=True, promote=COMMON, keeps_half=True)


@recurrent_op("aten::lstm_cell")
def aten_lstm_cell(
    input: TInexact,
    hx: Sequence[TInexact],
    w_ih: TInexact,
    w_hh: TInexact,
    b_ih: TInexact | None = None,
    b_hh: TInexact | None = None,
) -> list[TInexact]:
    return _lstm_step(aten.linear(input, w_ih, b_ih), aten.linear(hx[0], w_hh, b_hh), *hx)


def _register_cell(name: str, kind: Kind) -> None:
    @recurrent_op(f"aten::{name}_cell")
    def aten_cell(
        input: TInexact,
        hx: TInexact,
        w_ih: TInexact,
        w_hh: TInexact,
        b_ih: TInexact | None = None,
        b_hh: TInexact | None = None,
    ) -> TInexact:
        return kind.step(aten.linear(input, w_ih, b_ih), aten.linear(hx, w_hh, b_hh), hx)[0]


for _name, _kind in ONE_STATE.items():
    _register_cell(_name, _kind)
