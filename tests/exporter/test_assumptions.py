"""A size that the trace assumed never gives a wrong number, and other models pay nothing."""

import io

import pytest
import torch
from torch.export import Dim

import torchlib
from tests.helpers import Function, assert_matches, export, op_types

F = torch.nn.functional


def large(x):
    return x * 2 if x.shape[0] > 4 else x + 1


def single(x):
    # The op's own question about this size must not hide the model's.
    y = x[:, None].expand(-1, 2).t().contiguous().sum(0)
    return y + 1 if x.shape[0] == 1 else y


def even(x):
    return x * 2 if x.shape[0] % 2 == 0 else x + 1


def small(x):
    return x * 2 if x.shape[0] < 10 and x.dim() == 1 else x + 1


@pytest.mark.parametrize("dim", ["n", Dim("n")])
@pytest.mark.parametrize(("function", "size"), [(large, 3), (single, 1), (even, 7), (small, 12)])
def test_the_other_branch_is_kept(function, size, dim):
    assert not assert_matches(
        function, (torch.randn(8),), (torch.randn(size),), dynamic=[{0: dim}]
    ).assumptions


@pytest.mark.parametrize("through_a_file", [False, True])
@pytest.mark.parametrize(("function", "size"), [(large, 3), (even, 7), (small, 12)])
def test_a_program_captured_by_the_caller_keeps_its_guards(function, size, through_a_file):
    captured = torch.export.export(Function(function), (torch.randn(8),), dynamic_shapes=(({0: Dim.AUTO},),))
    if through_a_file:
        torch.export.save(captured, file := io.BytesIO())
        captured = torch.export.load(file)
    program, x = torchlib.export(captured), torch.randn(6)
    torch.testing.assert_close(program(x), (function(x),))
    with pytest.raises(Exception, match="exported for"):
        program(torch.randn(size))


def test_sizes_that_broadcast_need_no_check():
    args = torch.randn(4), torch.randn(4)
    assert op_types(export(torch.add, args, [{0: "n"}, {0: "m"}])) == ["Add"]
    assert_matches(torch.add, args, (torch.randn(1), torch.randn(4)), dynamic=[{0: "n"}, {0: "m"}])


def test_layout_and_short_circuited_questions_cost_nothing():
    def attend(x, weight, mask=True):
        is_causal = x.shape[2] > 1 and mask is None
        rows = F.conv1d(x, weight).transpose(1, 2).contiguous()
        return F.scaled_dot_product_attention(rows, rows, rows, is_causal=is_causal)

    weight = torch.randn(4, 3, 1)
    others = (torch.randn(1, 3, 1), weight)
    program = assert_matches(attend, (torch.randn(2, 3, 5), weight), others, dynamic=[{0: "b", 2: "t"}, None])
    assert not any("check" in node.name for node in program.model.graph)


def sized(*shapes):
    return [(torch.randn(shape),) for shape in shapes]


def windows(x):
    batch, height, width, depth = x.shape
    padded = F.pad(x, (0, 0, 0, -width % 4, 0, -height % 4))
    rows, columns = padded.shape[1] // 4, padded.shape[2] // 4
    mixed = padded.view(batch, rows, 4, columns, 4, depth).transpose(2, 3).flatten(3, 4).softmax(3)
    merged = mixed.unflatten(3, (4, 4)).transpose(2, 3).reshape(padded.shape)
    return merged[:, :height, :width].contiguous().view(batch, height * width, depth)


def test_an_example_that_needs_no_padding_fixes_no_layout():
    inputs = sized((1, 8, 8, 2), (3, 5, 10, 2), (2, 1, 1, 2))
    assert_matches(windows, *inputs, dynamic=[{0: "b", 1: "h", 2: "w"}])


@pytest.mark.parametrize("batch", ["b", Dim("b")])
def test_a_batch_of_one_stays_dynamic(batch):
    attention, memory = torch.nn.MultiheadAttention(4, 2, batch_first=True).eval(), torch.randn(1, 1, 3, 4)

    def model(x):
        shared = F.scaled_dot_product_attention(x[:, None], memory, memory)
        return x[:, 1:].flatten(), x.transpose(0, 1).contiguous(), attention(x, x, x), shared

    assert_matches(model, *sized((1, 5, 4), (3, 2, 4)), dynamic=[{0: batch, 1: "t"}])


def test_a_channels_last_layout_fixes_no_size():
    down, mix = torch.nn.Conv2d(2, 4, 2, 2), torch.nn.Conv2d(4, 4, 1)

    def model(x):
        return mix(F.layer_norm(down(x).permute(0, 2, 3, 1), [4]).permute(0, 3, 1, 2))

    inputs = sized((1, 2, 2, 8), (3, 2, 6, 3))
    assert_matches(model, *inputs, dynamic=[{0: "b", 2: "h", 3: "w"}])


def test_expanding_to_a_batch_of_one_fixes_nothing():
    def model(x):
        batch, positions = x.shape[0], torch.arange(x.shape[1])[None]
        if batch != positions.shape[0]:
            positions = positions.expand(batch, -1)
        return positions + 1

    assert_matches(model, *sized((1, 5), (3, 2)), dynamic=[{0: "b", 1: "t"}])


def test_a_write_that_would_reach_the_source_at_some_sizes_is_checked():
    def model(x, keeps_source=True):
        source = x + 1
        copy = source.t().contiguous().mul_(2)
        return (copy, source) if keeps_source else copy

    inputs, dynamic = sized((2, 3), (4, 2), (1, 3)), [{0: "b", 1: "t"}]
    assert_matches(lambda x: model(x, keeps_source=False), *inputs, dynamic=dynamic)
    with pytest.raises(Exception, match="contiguous is a copy"):
        assert_matches(model, *inputs[:2], dynamic=dynamic)(*inputs[2])


def test_a_size_of_one_that_is_expanded():
    assert_matches(lambda x: x.expand(3, -1) * 2, *sized((1, 4), (3, 4)), dynamic=[{0: "b"}])


def test_ops_whose_trace_would_fix_a_size():
    def model(x):
        return x.tensor_split(3, 1), torch.kron(x, x[0])

    assert_matches(model, *sized((2, 6), (3, 7), (1, 2)), dynamic=[{0: "b", 1: "t"}])


def test_cond_assumes_nothing_from_layout_or_from_an_earlier_export():
    def model(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    inputs = sized((2, 5, 3), (1, 5, 3), (3, 1, 3))
    for example in inputs[:2]:
        assert_matches(model, example, *inputs, dynamic=[{0: "b", 1: "t"}])


def captured_by_the_caller(function):
    shapes = (({0: Dim.AUTO, 1: Dim.AUTO},),)
    return torchlib.export(torch.export.export(Function(function), *sized((3, 5)), dynamic_shapes=shapes))


def test_a_guard_on_a_size_that_the_callers_trace_fixed():
    program, x = captured_by_the_caller(lambda x: x * len(x)), torch.randn(3, 7)
    torch.testing.assert_close(program(x), (x * 3,))


def test_a_short_slice_in_the_callers_trace_is_checked():
    program, x = captured_by_the_caller(lambda x: x[:, -2:].mean(1)), torch.randn(1, 4)
    torch.testing.assert_close(program(x), (x[:, -2:].mean(1),))
    with pytest.raises(Exception, match="exported for min"):
        program(torch.randn(2, 1))


CUTS = [
    lambda x: x[1:],
    lambda x: x[:-1],
    lambda x: x[:1],
    lambda x: x[-1:],
    lambda x: x.diff(dim=0),
    lambda x: x.tensor_split([1])[0],
]


@pytest.mark.parametrize("cut", CUTS)
def test_a_cut_of_an_empty_axis_runs(cut):
    assert_matches(lambda x: cut(x).exp(), *sized((4, 2), (1, 2), (0, 2)), dynamic=[{0: "n"}])


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize(
    "use", [lambda x, y: torch.cat([y, x.new_ones(1, 2)]).mean(0), lambda x, y: x.new_ones(y.shape[0] + 2)]
)
def test_its_length_is_right_where_it_matters(cut, use):
    for example in sized((4, 2), (0, 2)):
        inputs = sized((4, 2), (1, 2), (0, 2))
        assert not assert_matches(lambda x: use(x, cut(x)), example, *inputs, dynamic=[{0: "n"}]).assumptions


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: torch.cat([x.T, x.new_ones(1, x.shape[0])])[-2:],
        lambda x: x[-x.shape[1] :],
        lambda x: x.new_ones(1)[: x.shape[1]],
        lambda x: x.sum(0, keepdim=True).diagonal(),
    ],
)
def test_other_cuts_of_an_empty_axis(cut):
    count = lambda x: x.new_ones(cut(x).shape[0])
    assert_matches(count, *sized((6, 3), (1, 1), (2, 5), (4, 0)), dynamic=[{0: "n", 1: "k"}])


@pytest.mark.parametrize("first", [lambda y: y[:1], lambda y: y[-1:]])
def test_one_row_of_a_derived_length_broadcasts(first):
    for rows in (lambda x: x[::2], lambda x: x[: x.shape[0] // 2 + 1], lambda x: x[:5]):
        f = lambda x, rows=rows: rows(x) - first(rows(x))
        assert_matches(f, *sized((8, 2), (1, 2), (3, 2), (13, 2)), dynamic=[{0: "n"}])


@pytest.mark.parametrize("f", [torch.add, torch.special.xlog1py])
def test_a_dynamic_size_that_broadcasts_in_the_example(f):
    inputs = [(torch.rand(b, 1), torch.rand(n)) for b, n in [(4, 3), (2, 7), (1, 1)]]
    inputs.append((torch.rand(2, 3), torch.rand(3)))
    assert_matches(f, *inputs, dynamic=[dict.fromkeys([0, 1], Dim.AUTO), {0: Dim.AUTO}])


def test_a_cut_of_an_axis_that_is_a_quotient():
    def halves(x, y):
        return x.new_ones(x.shape[0] // y.shape[0]).cumsum(0)[1:].sum()

    inputs = [(torch.ones(a), torch.ones(b)) for a, b in [(12, 3), (10, 2)]]
    assert_matches(halves, *inputs, dynamic=[{0: "a"}, {0: "b"}])


@pytest.mark.parametrize(
    "is_filled", [lambda x: x.numel() != 0, lambda x: x.shape[0] >= 1, lambda x: x.shape[0]]
)
def test_a_branch_on_emptiness_is_kept_too(is_filled):
    total = lambda x: x.sum() if is_filled(x) else x.new_ones(())
    assert_matches(total, *sized((3, 2), (1, 2), (0, 2)), dynamic=[{0: "n"}])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: torch.nn.functional.max_pool1d(x, 3, 2, 1, ceil_mode=True),
        lambda x: torch.linalg.multi_dot([x[0, 0], x[0].T, x[0], x[0].T]),
        lambda x: x.take_along_dim(x[:1].argsort(1) * 3 - 7, 1),
        lambda x: (x[0] @ x[0].T).fill_diagonal_(0),
        lambda x: x[0].clone().fill_diagonal_(7, wrap=True),
        lambda x: torch.linalg.matrix_norm(x, 1),
        lambda x: torch.linalg.matrix_norm(x, 2, (0, 2), keepdim=True),
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.125, 3, 0, 255),
        lambda x: torch.fake_quantize_per_tensor_affine(x, torch.tensor(0.5), torch.tensor(3).int(), 0, 255),
    ],
)
def test_ops_whose_own_trace_would_fix_the_sizes(f):
    inputs = sized((2, 5, 6), (1, 9, 3), (4, 2, 11))
    assert_matches(f, *inputs, dynamic=[{0: "a", 1: "b", 2: "c"}], tolerance=1e-4)
