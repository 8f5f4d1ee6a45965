"""Python's own functions keep a size dynamic, and are themselves again afterwards."""

import math
import sys
from math import sqrt

import numpy as np
import pytest
import torch

from tests.helpers import assert_matches

R, ROWS = torch.randn, [{0: "n"}]


def rows(x):
    return len(x)


def tells_the_real_int(x):
    assert int is int
    half = int(x.shape[0] * 0.5)
    wide = torch.ones(1, dtype=float) * len(x)
    return x[:half] * wide * float(rows(x)) * len(x)


def unpacks(x):
    height, width = map(int, x.shape)
    return x.reshape(width, height)


FUNCTIONS = [
    lambda x: x.view(len(x), 2, 2),
    lambda x: x[torch.arange(len(x)), 0],
    lambda x: x[: min(x.shape[0], 7)],
    lambda x: x * max(x.shape),
    lambda x: x * max(n + 1 for n in x.shape),
    lambda x: x.sum() / max(x.numel(), 1),
    lambda x: x.sum() / max((x > 0).sum(), 1),
    lambda x: min(x.sum(), x.square().sum() - 9),
    lambda x: x * max(x.sum().item(), 0.5),
    lambda x: x[: int((x[:, 0] > 0).sum())],
    lambda x: x * int(x.shape[0] > 7) + float(x.sum()),
    lambda x: x * math.sqrt(x.shape[0]) + math.pow(x.shape[0], 2) * math.pi,
    lambda x: x * sqrt(len(x)),
    lambda x: x.reshape(int(np.prod(x.shape))) * np.float32(2),
    lambda x: x.reshape(np.prod(x.shape).item()),
    lambda x: x * x.shape.numel() + x.shape[1:].numel() + len(range(1, len(x), 2)) + len(x.tolist()),
    lambda x: x * math.log(len(x) + 1) + math.exp(-len(x)) + math.sin(x.sum()) + math.log(len(x) + 1, 3),
    lambda x: x * math.ceil(math.log2(len(x) + 1)) + math.gcd(len(x), 6) + math.isqrt(len(x)),
    lambda x: x * math.atan2(len(x), 2) + math.isfinite(x.sum().item()) + isinstance(len(x) > 2, bool),
    lambda x: x * np.sqrt(len(x)) + np.log(len(x) + 1).item() + np.maximum(len(x), 2),
    lambda x: x[: np.ceil(len(x) / 2).astype(int)] + int(np.floor(len(x) / 3)) + np.clip(len(x), 2, 5),
    lambda x: x * torch.from_numpy(1 / (np.arange(len(x))[:, None] + 1)).float(),
    lambda x: x * torch.tensor(np.sin(np.arange(1, len(x) + 1, dtype=np.float32)))[:, None],
    eval("lambda x: x * len(x) + math.log(int(x.shape[0]) + 1) + np.sqrt(max(x.shape))"),  # it has no source
    lambda x: x * 2 if type(x.shape[0]) is int else x,
    lambda x: x * 2 if (x.shape[0] > 3) is True else x,
    lambda x: x * torch.Tensor([len(x)]) + torch.LongTensor([len(x)]) + len(x).bit_length(),
    lambda x: x * [2, 3, 5][len(x) % 3] + (x[:, 0].sum(), x[:, 1].sum())[(x.sum() > 0).long()],
    tells_the_real_int,
    unpacks,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_size_stays_dynamic(function):
    before, tracing = dict(globals()), sys.gettrace()
    program = assert_matches(function, (R(6, 4),), *((R(n, 4),) for n in (0, 1, 3, 9)), dynamic=ROWS)
    assert not program.assumptions
    assert (globals(), sys.gettrace()) == (before, tracing)


def test_an_int_that_beats_a_float_stays_an_int():
    assert_matches(lambda x: x * max(x.shape[0], 0.5), (torch.arange(3),), (torch.arange(5),), dynamic=ROWS)


def test_a_user_s_own_function_of_that_name_is_left_alone():
    names = {"max": lambda a, b: a + b}
    function = eval("lambda x: x * max(len(x), 7)", names)
    assert_matches(function, (R(6),), (R(9),), dynamic=ROWS)


def test_a_model_that_needs_the_plain_number_gets_it_with_a_check():
    function = lambda x: x * int.bit_length(int(x.shape[0] * 0.5))
    assert assert_matches(function, (R(6),), (R(7),), dynamic=ROWS).assumptions
