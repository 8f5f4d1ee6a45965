import io

import pytest
import torch

import torchlib
from tests.helpers import Function, assert_matches, export


def write_slice(x):
    y = x.clone()
    y[:, 1:] = x[:, :-1] * 2
    return y


def write_strided(x):
    y = x + 1
    y[..., ::2].exp_()
    return y


def read_view_after_write(x):
    y = x * 1
    row, flat = y[1], y.view(-1)
    y.mul_(3)
    flat[2:5] = 7
    return row, flat, y


def write_through_transpose_and_split(x):
    y = x.clone()
    y.t()[1].add_(1)
    y.split(2, 1)[1].mul_(2)
    return y


def reshape_that_copies(x):
    y = x.clone()
    y.t().reshape(-1).add_(1)
    return y


def cast_that_aliases(x):
    y = x.clone()
    y.to(torch.float32).add_(1)
    y.to(torch.float64).add_(10)
    return y


def dropout_that_aliases(x):
    y = x.clone()
    torch.nn.functional.dropout(y, training=False).add_(1)
    return y


def keeps_its_dtype(x):
    y = x.clone()
    y += x.double()
    return y


def changes_shape_in_place(x):
    y = x.clone()
    row = y[0]
    y.unsqueeze_(0).add_(1)
    return y, row


def out_argument(x):
    y = torch.zeros_like(x)
    torch.add(x, 2, out=y)
    return y


def under_no_grad(x):
    y = x.clone()
    with torch.no_grad():
        y[0].mul_(2)
    return y + 1


CASES = [
    write_slice,
    write_strided,
    read_view_after_write,
    write_through_transpose_and_split,
    reshape_that_copies,
    cast_that_aliases,
    dropout_that_aliases,
    keeps_its_dtype,
    changes_shape_in_place,
    out_argument,
    under_no_grad,
]


@pytest.mark.parametrize("function", CASES)
def test_writes_reach_every_alias(function):
    assert_matches(function, (torch.randn(3, 4),), (torch.randn(5, 4),), dynamic=[{0: "n"}])


@pytest.mark.parametrize("function", [write_slice, read_view_after_write, cast_that_aliases])
def test_writes_in_a_program_read_from_a_file(function):
    x, file = torch.randn(3, 4), io.BytesIO()
    torch.export.save(torch.export.export(Function(function), (x,)), file)
    expected = function(x)
    actual = torchlib.export(torch.export.load(file))(x)
    torch.testing.assert_close(actual, expected if isinstance(expected, tuple) else (expected,))


def test_a_mutated_input_is_a_further_output():
    x = torch.randn(3)
    doubled, updated = export(lambda x: x.add_(1) * 2, (x,))(x)
    torch.testing.assert_close((doubled, updated), ((x + 1) * 2, x + 1))


def test_a_mutated_buffer_is_an_optional_input_and_an_output():
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(2))

        def forward(self, x):
            self.total += x
            return self.total * 2

    model, x = Counter(), torch.tensor([1.0, 2.0])
    program = export(model, (x,))
    assert [value.name for value in program.model.graph.inputs] == ["x", "total"]
    _, total = program(x)
    torch.testing.assert_close(program(x, total), (2 * (1 + 2 * x), 1 + 2 * x))
    torch.testing.assert_close(model.total, torch.ones(2))


@pytest.mark.parametrize("layer", [torch.nn.BatchNorm1d, torch.nn.InstanceNorm1d])
def test_running_statistics_are_state_too(layer):
    model, x = layer(3, track_running_stats=True), torch.randn(4, 3, 5)
    program = export(model, (x,), training=torch.onnx.TrainingMode.PRESERVE)
    actual = dict(zip((value.name for value in program.model.graph.outputs), program(x)))
    model(x)
    for name in ("running_mean", "running_var"):
        torch.testing.assert_close(actual[f"{name}.updated"], getattr(model, name))


def through_data(x):
    y = x * 2
    y.data[0] = 7
    y.data.mul_(3)
    return y


def through_a_reshape(x):
    y = x * 2
    y.reshape(-1)[1:].add_(1)
    return y


def into_a_literal(x):
    y = torch.tensor([1.0, 2.0])
    y += x.sum(0)
    return y


@pytest.mark.parametrize("function", [through_data, through_a_reshape, into_a_literal])
def test_a_write_is_never_lost(function):
    assert_matches(function, *((torch.randn(n, 2),) for n in (3, 1, 5)), dynamic=[{0: "n"}])


def test_an_example_that_is_a_buffer_is_not_confused_with_it():
    class Shifted(torch.nn.BatchNorm1d):
        def forward(self, x):
            return x - self.running_var

    model, x = Shifted(3), torch.randn(3)
    torch.testing.assert_close(torchlib.export(model, (model.running_var,))(x)[0], model(x))


def test_each_change_of_shape_reaches_the_tensor_that_contiguous_returned():
    def f(x):
        source = x.diagonal()
        source.contiguous().unsqueeze_(1).unsqueeze_(1)
        return source

    assert_matches(f, (torch.ones(0, 5, 3),), dynamic=[dict.fromkeys(range(3), torch.export.Dim.AUTO)])
