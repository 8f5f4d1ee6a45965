"""Each way in which a size or a value can reach plain Python is proved, checked or refused."""

import contextlib
import dataclasses
import logging
import math
import warnings

import numpy as np
import pytest
import torch
from torch.export import Dim

import torchlib
from tests.helpers import Function, assert_matches, export, op_types

R, N = torch.randn, [{0: "n"}]
SIZES = [(R(n),) for n in (4, 9, 1, 0)]


def catching(x):
    with contextlib.suppress(RuntimeError):
        return x.view(3, -1)
    return x


FIXING = [
    lambda x: x * math.factorial(x.numel()),
    lambda x: x * {4: 2.0}.get(x.shape[0], 3.0),
    lambda x: x * np.hanning(x.shape[0]).sum().item(),
    lambda x: x * len({*range(x.shape[0])}),
    lambda x: x * len([0, 1] * x.shape[0]),
    lambda x: x * len(f"{x.shape[0]}"),
    lambda x: x * (2 if str(x.shape[0]) == "4" else 3),
    lambda x: x * len(sorted(x.shape[0] * "a")),
    catching,
    lambda x: torch.nn.functional.linear(x, torch.ones(2, 4)),
]


@pytest.mark.parametrize("function", FIXING)
def test_a_dimension_that_would_hold_at_one_size_is_refused_with_its_line(function):
    with pytest.raises(torchlib.CaptureError, match="n can only be 4") as caught:
        export(function, (R(4),), N)
    line = function.__code__.co_firstlineno + 2 * (function is catching)
    assert f"test_questions.py:{line}:" in str(caught.value)


@pytest.mark.parametrize("function", FIXING[:-1])
def test_an_automatic_dimension_is_checked_instead(function):
    program = assert_matches(function, (R(4),), dynamic=[{0: Dim.AUTO}])
    assert program.assumptions
    with pytest.raises(Exception, match="exported for"):
        program(R(5))


def with_messages(x):
    print(x.shape, f"{x.shape[0]:03d} rows", x)
    logging.getLogger("model").warning("%s rows", x.size(0))
    torch._assert(x.shape[0] >= 0, f"{x.shape[0]} rows are too few")
    return x + 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.shape[0] + 1 - 1 == x.numel() else x,
        lambda x: x * 2 if 2 * x.shape[0] % 2 == 0 else x,
        lambda x: x * 2 if torch.cat([x, x, x[:0]]).shape[0] // 2 == len(x.shape) * x.shape[0] else x,
        lambda x: x * 2 if x[1:].shape == x[:-1].shape and x[::2].shape[0] <= x.shape[0] else x,
        lambda x: x * 2 if torch.nn.functional.pad(x, (1, 2)).shape[0] > 2 else x,
        lambda x: x * x.shape[0] if isinstance(x.shape[0], int) and isinstance(x.shape[0] / 2, float) else x,
        lambda x: torch.tensor([[x.shape[0], 2], [x.numel() * 0.5, x.sum()]]),
        lambda x: x.new_tensor([x.shape[0] > 3, x.nbytes]) + divmod(x.shape[0], 4)[1] + round(x.shape[0] / 2),
        lambda x: x * x.stride(0) + x[1:].storage_offset() + x[::2].stride(0),
        lambda x: x[torch.tensor([1, 0]).tolist()[1] :] * float(torch.ones(3).sum()),
        lambda x: x * torch.arange(3).numpy().sum().item(),
        with_messages,
    ],
)
def test_what_can_be_proved_or_kept_leaves_no_check(function):
    with warnings.catch_warnings(action="error", category=torchlib.AssumptionWarning):
        for example in (SIZES[0], SIZES[-1]):
            assert not assert_matches(function, example, *SIZES, dynamic=N).assumptions


def is_enabled():
    return True


def moot(x, mask=1):
    length = x.shape[0]
    is_causal = length > 1 and mask is None
    if length == 1 and not is_enabled():
        x = x + 1
    count = 0 if x.numel() == 0 else length
    rows = x.new_ones(1, 2)
    if length != rows.shape[0]:
        rows = rows.expand(length, -1)
    return x + count + is_causal, rows


@pytest.mark.parametrize("example", SIZES)
def test_a_test_whose_outcome_does_not_matter(example):
    assert not assert_matches(moot, example, *SIZES, dynamic=N).assumptions


def with_a_side_effect(x):
    factors = [2]
    if x.shape[0] > 1:
        factors.append(3)
    return x * math.prod(factors)


def with_a_write(x):
    y = x * 2
    if x.shape[0] > 1:
        y.add_(1)
    return y


def with_more_than_an_expansion(x):
    rows, extra = x.new_ones(1, 2), 0
    if x.shape[0] != rows.shape[0]:
        rows = rows.expand(x.shape[0], -1)
        # A comment changes nothing.
        extra = 1
    return rows + extra


@pytest.mark.parametrize(
    "function",
    [with_a_side_effect, with_a_write, with_more_than_an_expansion, lambda x: x * (x.shape[0] > 1 and 2)],
)
def test_a_test_whose_outcome_matters(function):
    assert not assert_matches(function, *SIZES, dynamic=N).assumptions


def branching(x):
    for _ in range(3):
        x = x * 2 if x.shape[0] > 3 else x.long()
    return x


def test_assumptions_are_listed_once_with_their_line_and_warned_of_once():
    with pytest.warns(torchlib.AssumptionWarning, match="n > 3") as caught:
        (assumption,) = export(branching, (R(4),), N).assumptions
    assert len(caught) == 1
    reason = "the model branches on it, and x would be a 1-d float32 tensor or a 1-d int64 tensor"
    assert (assumption.condition, assumption.reason) == ("n > 3", reason)
    assert assumption.source.endswith("x = x * 2 if x.shape[0] > 3 else x.long()")
    found = torchlib.check(Function(branching), (R(4),), dynamic_shapes=(N,))
    assert (found, found.assumptions) == ([], [assumption])
    assert dataclasses.asdict(assumption).keys() == {"condition", "source", "reason"}


def test_a_declared_range_answers_and_is_held_to():
    program = assert_matches(branching, (R(5),), (R(4),), dynamic=[{0: Dim("n", min=4)}])
    assert not program.assumptions
    with pytest.raises(Exception, match="exported for n > 3"):
        program(R(2))


def swallowing(x):
    try:
        return x * math.factorial(int(x.sum()))
    except Exception:
        return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else None,
        lambda x: x * {0: 2, 1: 3}[int(x[0] > 0)],
        lambda x: torch.from_numpy(x.numpy() * 2),
        lambda x: x.double() if torch.rand(()) < 0.5 else x,
        swallowing,
    ],
)
def test_a_question_about_values_is_refused_with_its_line(function):
    with pytest.raises(torchlib.CaptureError, match=r"test_questions.py:\d+"):
        export(function, (R(4),))


def test_an_assertion_about_values_becomes_a_check():
    def root(x):
        if (x < 0).any():
            raise ValueError("negative")
        return x.sqrt()

    program = assert_matches(root, (torch.rand(3),), (torch.rand(5),), dynamic=N)
    with pytest.raises(Exception, match="check failed"):
        program(-torch.ones(2))


def test_a_size_that_depends_on_values():
    def pairs(x):
        kept = x[x > 0]
        return kept.view(-1, 2).sum(1) * kept.shape[0], x[: (x < 0).sum().item()]

    inputs = [(torch.tensor(x),) for x in ([1.0, -1, 2, 3, 4], [-1.0, -2], [5.0, 6, -1])]
    assert not assert_matches(pairs, *inputs, dynamic=N).assumptions


def test_thirty_chained_slices_have_one_formula():
    def shorten(x):
        for _ in range(30):
            x = x[1:] * 2
        return x

    program = assert_matches(shorten, (R(40),), (R(55),), (R(12),), dynamic=N)
    assert set(op_types(program)) == {"Slice", "Mul"}
    assert str(program.model.graph.outputs[0].shape[0]) == "max(n - 30, 0)"


def test_large_tensors_from_outside_the_model_get_a_name_each():
    first, second = R(80, 80), R(80, 80)
    assert_matches(lambda x: (x @ first + second) * torch._shape_as_tensor(x)[0], (R(1, 80),), tolerance=1e-4)


def test_composite_ops_arrive_whole_whatever_the_grad_mode():
    def model(x):
        with torch.inference_mode(False), torch.enable_grad():
            y = x[None].repeat(2, 1).flatten().chunk(2)[0]
        with torch.inference_mode():
            return y.reshape(-1, 1) * 2

    assert_matches(model, *SIZES[:3], dynamic=N)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.hann_window(x.shape[-1]) * x,
        lambda x: torch.linspace(0, 1, steps=x.shape[-1]) + torch.fft.fftfreq(x.shape[1]).sum(),
        lambda x: torch.nn.functional.avg_pool2d(x, x.shape[1:]),
        lambda x: torch.nn.functional.max_pool2d(x, kernel_size=x.size()[1:]),
        lambda x: torch.nn.functional.avg_pool1d(x, x.shape[2]),
        lambda x: torch.nn.functional.adaptive_avg_pool1d(x, x.shape[1]),
    ],
)
def test_a_size_passes_a_schema_that_takes_plain_numbers(function):
    inputs = [(R(2, *shape),) for shape in ((4, 6), (7, 3))]
    assert_matches(function, *inputs, dynamic=[{1: "h", 2: "w"}])
