"""`if`, `and`, `or` and early `return` on sizes and values keep both arms."""

import concurrent.futures
import dataclasses
import functools
import importlib.util
import math
import threading

import numpy as np
import pytest
import torch

import torchlib
from tests.helpers import assert_matches, export, op_types

nn, F, R, N = torch.nn, torch.nn.functional, torch.randn, [{0: "n"}]
INPUTS = [(sign * torch.arange(1.0, 3 * n + 1).view(n, 3),) for n in (4, 9, 1, 2, 0) for sign in (1, -1)]
KEPT = []


def kept(function):
    KEPT.append(function)
    return function


KEPT += [
    lambda x: x * 2 if x.shape[0] > 3 else x + 1,
    lambda x: x * (np.float64(2) if len(x) > 3 else np.sqrt(9.0)),
    lambda x: x / x.sum() if x.sum() > 0 else x,
    lambda x: x + 100 * (bool(len(x) > 3) and bool(x.sum() < 0)),
    lambda x: x * (len(x) or 7) + (not x.sum() > 0),
    lambda x: x * (2 if torch.equal(x, x.abs()) else 3),
    lambda x: x * (2 if 1 < len(x) < 5 else 3) + (len(x) in (2, 9)) + (len(x) not in [1]),
    lambda x: x + 1 if x.shape == (2, 3) else x * (x.shape[:1] != (9,)),
    lambda x: x[8] if len(x) > 8 else x.sum(0),
    lambda x: x.view(3, -1).sum(1) if len(x) % 3 == 0 and len(x) else x.new_ones(3),
    lambda x: x.squeeze(0) if len(x) == 1 else x.sum(0),
    lambda x: x * (1 / len(x) if len(x) else 0.5),
    lambda x: x * (math.log(len(x) - 4) if len(x) > 4 else 0.5),
    lambda x: x * any(part.sum() > 0 for part in (x, x[1:])) + all([len(x) > 1, x.sum() < 0]),
    lambda x: x * ((len(x) > 3 and x.sum().item() > 0) is True),
    lambda x: torch.complex(x, x) if x.sum() > 0 else torch.complex(x[:1], -x[:1]),
]


@kept
def early_returns(x):
    if len(x) == 0:
        return x.new_zeros(3), 0
    if x.sum() > 0:
        if len(x) > 3:
            return x[3], 1
        x = x * 2
    return x.amax(0), len(x)


@kept
def writes_through_a_view(x):
    y = x * 2
    row = y[:1]
    if x.sum() > 0:
        row += 1
    elif len(x) > 2:
        y[2] = 5
    return y, row


@kept
def writes_to_the_result(x):
    y = x * 2
    z = y if x.sum() > 0 else y + 1
    z.add_(1)
    return y, z


@kept
def changes_a_list_and_a_dict(x):
    factors, named = [2], {"y": x}
    if len(x) > 1:
        factors.append(3)
        named["y"] = x + 1
    return named["y"] * math.prod(factors)


@kept
def has_a_variable_on_one_path(x):
    if len(x) % 2:
        padding = x[-1:] * 2
        x = torch.cat([x, padding])
    x = x.view(len(x) // 2, 2, 3).flip(1).flatten(0, 1)
    return x


@kept
def makes_an_optional_tensor(x):
    mask, mode = None, "plain"
    if x.sum() > 0:
        mask, mode = x > 2, "masked"
    y = x if mask is None else x.masked_fill(mask, 0)
    return y * len(mode)


@dataclasses.dataclass
class Pair:
    first: torch.Tensor
    count: int


@kept
def makes_objects(x):
    pair = Pair(x, 1) if x.sum() > 0 else Pair(x[:1], len(x))
    return {"y": pair.first * pair.count}


@kept
def inside_with_and_try(x):
    with torch.no_grad():
        if len(x) > 5:
            return x
    try:
        if x.sum() > 0:
            x = x + 1
    except KeyError:
        x = x * 0
    else:
        if len(x) == 1:
            return x * 5
    finally:
        x = x * 2
    return x


@kept
def reads_in_finally_what_it_returned_with(x):
    y, scale = x * 1, 2
    try:
        if x.sum() > 0:
            scale = 3
            return y
        return y
    finally:
        y.mul_(scale)


@kept
def changes_a_closure(x):
    total = x.sum(0)

    def add(y):
        nonlocal total
        total = total + y

    if len(x) > 2:
        add(x[2])
    return total


@kept
def has_an_int_or_a_float(x):
    scale = 2 if len(x) > 3 else 0.5
    return x * scale


SETTINGS = {"scale": 1}


def set_scale(scale):
    SETTINGS["scale"] = scale


@kept
def changes_a_global_through_a_call(x):
    if x.sum() > 0:
        set_scale(3)
    y = x * SETTINGS["scale"]
    set_scale(1)
    return y


@kept
def looks_at_the_layout(x):
    y = x.new_ones(3, len(x)).t() if x.sum() > 0 else x * 1
    return y * y.is_contiguous()


def is_set(flag):
    return 2 if flag is True else 3


@kept
def passes_a_flag_to_an_identity_test(x):
    return x * is_set(bool(x.sum() > 0))


@kept
def takes_from_an_iterator(x):
    numbers = iter([2, 3])
    if len(x) > 3:
        x = x * next(numbers)
    return x * next(numbers)


def mask_for(x):
    return None if len(x) == 1 else x > 2


KEPT += [
    lambda x: x * 2 if (mask := mask_for(x)) is None else x * mask,
    lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=len(x) > 2),
    eval("lambda x: x * 2 if (x > 0).any() else x + len(x)"),  # it has no source
]


@pytest.mark.parametrize("function", KEPT)
@pytest.mark.parametrize("example", [INPUTS[0], INPUTS[5]])
def test_both_arms_are_kept(function, example):
    code = function.__code__
    program = assert_matches(function, example, *INPUTS, dynamic=N)
    assert not program.assumptions
    assert torchlib.verify(program, INPUTS[3]) is None
    assert function.__code__ is code


class Base(nn.Module):
    def forward(self, x):
        return x + 1


class Derived(Base):
    def __init__(self):
        super().__init__()
        self.__scale, self.small, self.large = 3, nn.Linear(3, 3), nn.Linear(3, 3)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        layer = self.large if len(x) > 3 else self.small
        if x.sum() > 0:
            self.calls += 1
            return super().forward(layer(x)) * self.__scale
        return layer(x) + self.calls


def test_a_method_with_super_private_names_and_state():
    model = Derived().eval()
    program, calls = export(model, INPUTS[0], N), torch.zeros(())
    for (x,) in INPUTS:
        y, calls = program(x, calls)
        torch.testing.assert_close((y, calls), (model(x), model.calls))


class Alternating(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        if self.step:
            self.count += self.step
        return x * 2 if self.count % 2 else x + 1


def test_a_branch_on_a_buffer_is_kept_only_if_the_buffer_changes():
    assert "If" not in op_types(assert_matches(Alternating(0), INPUTS[0]))
    model = Alternating(1)
    program, count = export(model, INPUTS[0]), model.count.clone()
    for _ in range(3):
        y, count = program(*INPUTS[0], count)
        torch.testing.assert_close(y, model(*INPUTS[0]))


def test_different_tests_cost_one_if_each():
    layers = [nn.Linear(3, 3) for _ in range(24)]

    def model(x):
        for layer in layers:
            x = 2 * layer(x)
            if x[0, 0] > 0:
                x = x.clamp(-4, 4)
        return x

    program = assert_matches(model, *INPUTS[:4], dynamic=N, tolerance=1e-2)
    assert op_types(program).count("If") == 24


def test_one_test_in_many_layers_is_one_condition():
    def model(x):
        for _ in range(8):
            x = x.sin() if len(x) > 3 else x.cos()
        return x

    assert op_types(assert_matches(model, *INPUTS, dynamic=N)).count("Greater") == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 2).sin() if x.sum() > 0 else torch.sin(x.mul(2)),
        lambda x: x * (len(x) + 1 if len(x) > 3 else 2 * len(x)),
    ],
)
def test_equal_arms_and_numbers_need_no_if(function):
    assert "If" not in op_types(assert_matches(function, *INPUTS, dynamic=N))


def test_an_arm_that_raises_is_a_check_with_its_message():
    def model(x):
        if len(x) > 5 or x.sum() < 0:
            y = x.sum(0)
            raise ValueError(f"too much of {len(y)} columns")
        return x * 2

    program = assert_matches(model, INPUTS[0], INPUTS[4], dynamic=N)
    assert "If" not in op_types(program)[-3:]
    for inputs in INPUTS[1:3]:
        with pytest.raises(Exception, match="too much of"):
            program(*inputs)


def test_an_arm_that_could_only_fail_is_a_check():
    model = lambda x: x.view(-1, len(x)) if len(x) == 0 else x.T
    assert assert_matches(model, *INPUTS[:4], dynamic=N).assumptions


def test_an_assertion_in_an_arm_is_checked_only_there():
    def model(x):
        if x.sum() < 0:
            assert len(x) < 5, "too long"
        return x * 2

    program = assert_matches(model, *INPUTS[:3], dynamic=N)
    with pytest.raises(Exception, match="exported for n < 5"):
        program(*INPUTS[3])


@functools.cache
def cached(x):
    return x * 2


def keeps_a_result_in_a_cache(x, test):
    y = cached(x) + 1 if test(x) else x
    return y + cached(x)


def returns_another_dtype(x, test):
    return x if test(x) else x.long()


UNMERGEABLE = [keeps_a_result_in_a_cache, returns_another_dtype]


@pytest.mark.parametrize("function", UNMERGEABLE)
def test_what_cannot_be_merged_is_checked_on_sizes(function):
    program = assert_matches(lambda x: function(x, lambda x: x.shape[0] > 3), *INPUTS[:4], dynamic=N)
    assert [assumption.condition for assumption in program.assumptions] == ["n > 3"]
    with pytest.raises(Exception, match="exported for n > 3"):
        program(*INPUTS[4])


@pytest.mark.parametrize("function", UNMERGEABLE)
def test_what_cannot_be_merged_is_refused_on_values(function):
    with pytest.raises(
        torchlib.CaptureError, match=r"(?s)cannot be kept, because .*test_branches.py:\d+: .*test\(x\)"
    ):
        export(lambda x: function(x, lambda x: x.sum() > 0), INPUTS[0], N)


def test_another_thread_can_run_a_function_while_it_is_rewritten():
    seen = []

    def model(x):
        if threading.current_thread() is threading.main_thread():
            with concurrent.futures.ThreadPoolExecutor() as pool:
                seen.append(pool.submit(model, INPUTS[1][0]).result())
        return x * len(x) if x.sum() > 0 else x - max(x.shape)

    export(model, INPUTS[0], N)
    torch.testing.assert_close(seen, [INPUTS[1][0] - 4] * max(len(seen), 2))


def test_recursion_ends_at_the_limit_on_nesting():
    def halved(x):
        return halved(x / 2) if x.abs().sum() > 1 else x

    with pytest.raises(torchlib.CaptureError, match="nest more than"):
        export(halved, INPUTS[0])


def test_a_file_that_has_changed_since_its_import_is_not_believed(tmp_path):
    (path := tmp_path / "edited.py").write_text("def f(x):\n    return x * 2 if len(x) > 3 else x + 1\n")
    module = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location("edited", path))
    spec.loader.exec_module(module)
    path.write_text(path.read_text().replace("2", "7"))
    assert_matches(module.f, *INPUTS, dynamic=N)


def test_a_squeeze_gives_the_rank_that_eager_gives():
    assert_matches(lambda x: x.squeeze().softmax(-1).sum(-1), *INPUTS[:8], dynamic=N)


def test_a_setting_that_an_arm_changes_for_good_is_checked():
    class Windows(nn.Module):
        def __init__(self):
            super().__init__()
            self.window = 3

        def forward(self, x):
            if len(x) < self.window:
                self.window = len(x)
            return x[: self.window]

    (assumption,) = assert_matches(Windows(), *INPUTS[:4], dynamic=N).assumptions
    assert (assumption.condition, "window" in assumption.reason) == ("n >= 3", True)


def test_an_attribute_that_an_arm_sets_on_a_tensor():
    def f(x):
        x.factor = 1
        if x.sum() > 0:
            x.factor = 2
        return x * x.factor

    assert_matches(f, (torch.ones(2),), (-torch.ones(2),))
