"""Patterns that ONNX Runtime's optimiser or kernels would get wrong if they were emitted as written."""

import math

import pytest
import torch

from tests.helpers import ENTRY_POINTS, assert_matches, op_types

F = torch.nn.functional


def test_indexing_with_a_range_is_not_a_slice():
    def model(x):
        n = x.shape[0]
        return x[torch.arange(n - 1, -1, -1)], x[torch.arange(-1, n - 1)], x[-torch.arange(n)]

    assert_matches(model, (torch.randn(5, 2),), (torch.randn(1, 2),), dynamic=[{0: "n"}])


def test_an_integer_reciprocal_truncates_before_it_is_multiplied():
    x = torch.tensor([-3, -1, 1, 2])
    assert_matches(lambda x: torch.div(1, x, rounding_mode="trunc") * 10, (x,))


def test_no_cast_stands_between_a_transposition_and_a_product():
    layer = torch.nn.Linear(4, 3).bfloat16()
    args = (torch.randn(2, 5, 4).bfloat16(),)
    program = assert_matches(
        lambda x: layer(x.transpose(0, 1)), args, dynamic=[{0: "b", 1: "t"}], tolerance=0.02
    )
    (product,) = (node for node in program.model.graph if node.op_type == "MatMul")
    assert product.inputs[0].producer().op_type == "Transpose"


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_a_scaled_tensor_is_scaled_again_for_one_of_two_products(entry):
    def attend(x):
        y = x * 0.25
        return F.scaled_dot_product_attention(y, y, y, is_causal=True), (y / 3 @ x) @ y

    assert_matches(attend, (torch.randn(2, 3, 4, 4),), entry=entry)


WEIGHT, BIAS = torch.tensor([1.0, -2, 0.5, 3]), torch.tensor([0.25, 1, -1, 2])


def standardised(centred):
    return centred / (centred.pow(2).mean(-1, keepdim=True) + 0.01).sqrt() * WEIGHT + BIAS


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_what_only_resembles_a_layer_norm(entry):
    args = torch.randn(3, 4), torch.randn(3, 4)
    assert_matches(lambda x, y: standardised(x.mean(-1, keepdim=True) - x), args, entry=entry)
    assert_matches(lambda x, y: standardised(x - y.mean(-1, keepdim=True)), args, entry=entry)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bool, torch.float16, torch.float64])
@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_a_layer_norm_by_hand_after_a_cast(dtype, entry):
    normalise = lambda x: standardised(x - x.mean(-1, keepdim=True))
    x = torch.randint(9, (2, 4, 4)).to(dtype)
    assert_matches(lambda x: normalise(x.float()), (x,), entry=entry)
    assert_matches(lambda x: normalise(x.float().mT), (x,), entry=entry)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int8, torch.int32, torch.int64])
def test_a_clamp_after_a_relu(dtype):
    x = torch.tensor([-3, 0, 2, 9, math.nan if dtype.is_floating_point else 1]).to(dtype)
    for clamp in (F.relu6, lambda y: y.clamp(1, 3), lambda y: y.clamp(max=-1)):
        assert_matches(lambda x, clamp=clamp: clamp(x.relu()), (x,))


def test_the_attention_op_stands_alone_and_fails_on_empty_inputs():
    def attend(query, key):
        return F.scaled_dot_product_attention(query, key, key)

    draw = lambda b, t, n: (torch.randn(b, 2, t, 4), torch.randn(b, 2, n, 4))
    dynamic, empty = [{0: "b", 2: "t"}, {0: "b", 2: "n"}], [draw(0, 3, 4), draw(2, 0, 4), draw(2, 3, 0)]
    assert_matches(attend, draw(2, 3, 4), *empty, dynamic=dynamic)
    program = assert_matches(attend, draw(2, 3, 4), draw(1, 1, 9), dynamic=dynamic, opset_version=23)
    assert {"Attention", "If"} & set(op_types(program)) == {"Attention"}
    for inputs in empty:
        with pytest.raises(Exception, match="must be greater than 0"):
            program(*inputs)


def test_prelu_with_slopes_that_are_not_finite():
    slopes, x = torch.tensor([math.inf, -math.inf, math.nan, 0.5]), torch.tensor([[-2.0], [0.0], [3.0]])
    assert_matches(lambda x, given: (F.prelu(x, slopes), F.prelu(x, given)), (x.repeat(1, 4), slopes.clone()))


def test_convolution_with_padding_that_follows_a_size():
    down, up = torch.nn.Conv1d(2, 2, 3, 2, 1), torch.nn.ConvTranspose1d(2, 2, 3, 2, 1)

    def model(x):
        return up(down(x), output_size=x.shape[2:]), F.conv1d(x, x, padding=x.shape[2] - 1)

    assert_matches(model, (torch.randn(2, 2, 7),), (torch.randn(2, 2, 4),), dynamic=[{2: "t"}])


def test_where_is_right_whether_or_not_sizes_agree_as_in_the_example():
    pick = lambda flag, a, b: torch.where(flag, a, b).reciprocal()  # which shows the sign of a zero
    draw = lambda *rows: (torch.randn(rows[0], 3) > 0, -torch.zeros(rows[1], 3), torch.randn(rows[2], 3))
    others = [draw(*rows) for rows in [(6, 6, 6), (1, 5, 5), (5, 1, 5), (5, 5, 1), (0, 1, 0)]]
    assert_matches(pick, draw(4, 4, 4), *others, dynamic=[{0: name} for name in "abc"])


@pytest.mark.parametrize("opset", [13, 20])
def test_an_expansion_to_nothing_is_kept(opset):
    empty = lambda x: (x + 1).expand(0, -1) * 2
    dynamic, others = [{0: "n", 1: "m"}], [(torch.randn(0, 3),), (torch.randn(1, 4),)]
    assert_matches(empty, (torch.randn(1, 2),), *others, dynamic=dynamic, opset_version=opset)
