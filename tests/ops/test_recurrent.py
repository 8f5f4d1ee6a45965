import pathlib
import runpy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import torchlib
from tests.helpers import assert_matches, op_types

R = torch.randn
ANY_SIZE = ({0: "first", 1: "second"},)


@pytest.mark.parametrize(
    ("layer", "op_type"),
    [
        (lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True), "LSTM"),
        (lambda: nn.LSTM(3, 4, 2, proj_size=2, bidirectional=True), "Loop"),
        (lambda: nn.GRU(3, 4, bias=False), "GRU"),
        (lambda: nn.GRU(3, 4).double(), "Loop"),
        (lambda: nn.RNN(3, 4, nonlinearity="relu", bidirectional=True), "RNN"),
        (lambda: nn.RNN(3, 400), "RNN"),
    ],
)
def test_any_length_and_batch(layer, op_type):
    layer = layer().eval()
    sizes = (5, 2), (9, 4), (1, 1), (0, 3) if layer.batch_first else (3, 0)
    inputs = [(R(*size, 3, dtype=layer.weight_ih_l0.dtype),) for size in sizes]
    assert op_type in op_types(assert_matches(layer, *inputs, dynamic=ANY_SIZE))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_capture_leaves_no_trace(mode):
    def state():
        kernels = [dict(op.py_kernels) for op in (torch.ops.aten.lstm.input, torch.ops.aten.gru.data)]
        return kernels, nn.LSTM.check_forward_args, torch._VF._pad_packed_sequence

    before, layer = state(), nn.LSTM(3, 4).eval()
    with mode():
        assert_matches(layer, (R(5, 2, 3),), (R(8, 3, 3),), dynamic=ANY_SIZE)
    assert state() == before


def test_a_program_captured_elsewhere():
    layer, x = nn.GRU(3, 4).eval(), R(5, 2, 3)
    program = torchlib.export(torch.export.export(layer, (x,)))
    torch.testing.assert_close(tuple(program(x)), layer(x))


class Packed(nn.Module):
    def __init__(self, layer, is_sorted):
        super().__init__()
        self.layer, self.is_sorted = layer, is_sorted

    def forward(self, x, lengths):
        steps, state = self.layer(pack_padded_sequence(x, lengths, True, self.is_sorted))
        return pad_packed_sequence(steps, True, -1.0, None if self.is_sorted else x.size(1)), state


@pytest.mark.parametrize(
    ("layer", "is_sorted"),
    [(lambda: nn.LSTM(3, 4, 2, bidirectional=True), False), (lambda: nn.GRU(3, 4), True)],
)
def test_packed_sequences(layer, is_sorted):
    def inputs(length, *lengths):
        return R(len(lengths), length, 3), torch.tensor(sorted(lengths)[::-1] if is_sorted else lengths)

    assert_matches(
        Packed(layer(), is_sorted).eval(),
        inputs(6, 2, 6, 3),
        inputs(9, 1, 4, 7, 5),
        inputs(2, 1),
        dynamic=({0: "batch", 1: "length"}, {0: "batch"}),
    )


class Mapped(nn.Module):
    """Makes the exporter fall back on PyTorch's functionalisation, which traces the layer again."""

    def __init__(self):
        super().__init__()
        self.layer = nn.GRU(3, 4)

    def forward(self, x):
        steps = self.layer(x)[0]
        return torch.vmap(torch.sum)(steps)


def test_any_length_after_functionalisation():
    assert_matches(Mapped().eval(), (R(5, 2, 3),), (R(7, 2, 3),), dynamic=({0: "length"},))


def test_the_tagger_example():
    runpy.run_path(pathlib.Path(__file__).parents[2] / "examples" / "bilstm_tagger.py", run_name="__main__")
