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
@pytest.mark.parametrize(
    ("function", "size", "condition"),
    [
        (large, 3, "n (> 4|>= 5)"),
        (single, 1, "n != 1"),
        (even, 7, ".*n % 2.* == 0"),
        (small, 12, "n (< 10|<= 9)"),
    ],
)
def test_the_other_branch_fails_with_the_condition(function, size, condition, dim):
    program = assert_matches(function, (torch.randn(8),), (torch.randn(6),), dynamic=[{0: dim}])
    with pytest.raises(Exception, match=f"exported for {condition}"):
        program(torch.randn(size))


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


def test_sizes_found_equal_are_checked_unless_declared_so():
    args = torch.randn(4), torch.randn(4)
    assert op_types(export(torch.add, args, [{0: "n"}, {0: "n"}])) == ["Add"]
    with pytest.raises(Exception, match="exported for m == n"):
        export(torch.add, args, [{0: "n"}, {0: "m"}])(torch.randn(1), torch.randn(4))


def test_layout_and_short_circuited_questions_cost_nothing():
    def attend(x, weight, mask=True):
        is_causal = x.shape[2] > 1 and mask is None
        rows = F.conv1d(x, weight).transpose(1, 2).contiguous()
        return F.scaled_dot_product_attention(rows, rows, rows, is_causal=is_causal)

    weight = torch.randn(4, 3, 1)
    others = (torch.randn(1, 3, 1), weight)
    program = assert_matches(attend, (torch.randn(2, 3, 5), weight), others, dynamic=[{0: "b", 2: "t"}, None])
    assert not any("check" in node.name for node in program.model.graph)
