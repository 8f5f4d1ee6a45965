"""Loops over dynamic sizes, and loops whose end the inputs decide, become `Loop`."""

import itertools

import pytest
import torch

import torchlib
from tests.helpers import assert_matches, export, op_types

nn, N = torch.nn, [{0: "n"}]
generator = torch.Generator().manual_seed(0)
INPUTS = [(torch.randint(-4, 9, (n, 3), generator=generator).float(),) for n in (4, 9, 1, 2, 7, 5)]
EMPTY = (torch.ones(0, 3),)
TOTAL, NEED_A_ROW = [], []


def total(function):
    """It is right for no rows too."""
    TOTAL.append(function)
    return function


def needs_a_row(function):
    NEED_A_ROW.append(function)
    return function


@total
def carries_tensors_and_numbers(x):
    state, count, scale = x.new_zeros(3), 0, 1.0
    for t in range(x.shape[0]):
        state, count, scale = state * 0.5 + x[t] * t, count + 2, scale / 2
    return state * scale, count


@total
def writes_rows(x):
    y = torch.zeros_like(x)
    previous = x.new_ones(3)
    for t, row in enumerate(x):
        y[t] = previous + row
        previous = y[t]
    return y


@total
def adds_in_place(x):
    result = torch.zeros(3)
    for t in reversed(range(1, len(x), 2)):
        result *= 2
        result += x[t]
    return result


@total
def breaks_and_continues(x):
    result = x.new_zeros(3)
    for row in x:
        if row[0] < 0:
            continue
        if row[1] > 6:
            break
        result = result + row
    else:
        result = -result
    return result


@total
def returns_from_inside(x):
    for t in range(len(x)):
        for column in range(3):
            if x[t, column] > 7:
                return x[t] * column, t
    return x.new_zeros(3), -1


@total
def halves_until_small(x):
    steps = 0
    while (x * x).sum() > 1:
        x = x / 2
        steps += 1
    return x, steps


@total
def repeats_until_a_break(x):
    while True:
        x = x / 2
        if x.abs().sum() < 1:
            break
    return x


@total
def loops_on_a_size(x):
    while len(x) > 1:
        x = x[::2] * 2
    return x


@total
def has_a_fixed_limit(x):
    for step in range(1000):
        if x.abs().sum() < 1:
            break
        x = x / (step + 2)
    return x, step


@total
def leaves_a_list_of_layers(x):
    for function in (torch.sin, torch.exp, torch.neg, torch.cos):
        x = function(x)
        if x.sum() > 5:
            break
    return x


@total
def grows_a_tensor(x):
    seen = x.new_zeros(1, 3)
    for row in x:
        seen = torch.cat([seen, (seen.sum(0) + row)[None] / 2])
    return seen


@total
def is_nested(x):
    result = x.new_zeros(len(x), len(x))
    for i in range(len(x)):
        for j in range(i + 1):
            result[i, j] = x[i] @ x[j]
    return result


@total
def has_a_range_that_is_sure_to_be_empty(x):
    for step in range(min(int(x.sum()), 0)):
        x = x + step
    return x


@total
def swaps(x):
    state = [x.new_zeros(3), x.new_ones(3)]
    for row in x:
        state = [state[1], state[0] + row]
    return state


@total
def is_inside_a_branch(x):
    if len(x) > 4:
        for t in range(4, len(x)):
            x = x + x[t].sign()
    return x


@total
def starts_from_a_python_number(x):
    result = 0
    for row in x:
        result += row
    return result + x.new_ones(3)


@total
def keeps_some_rows(x):
    rows = [x.new_zeros(3)]
    for row in x:
        if row.sum() > 4:
            rows.append(row + rows[-1])
    return torch.stack(rows), len(rows)


@total
def takes_pieces(x):
    return torch.cat([piece - piece.sum(0) for piece in x.split(2)])


@total
def loops_over_values(x):
    result = x.new_zeros(3)
    for at in (x[:, 0] > 0).nonzero()[:, 0].tolist():
        result = result * 2 + x[at]
    return result + sum(x[:, 1].long().tolist())


@needs_a_row
def stacks_its_steps(x):
    state, steps = None, []
    for row in x.unbind(0):
        state = row if state is None else (state + row).tanh()
        steps.append(state)
    return torch.stack(steps, 1), torch.cat(steps), state


@needs_a_row
def joins_pieces_of_many_sizes(x):
    pieces = []
    for t in range(len(x)):
        pieces += [x[: t + 1].T]
    rows = [piece.T for piece in pieces]
    return torch.cat(pieces, dim=1), nn.utils.rnn.pad_sequence(rows, batch_first=True), torch.cat(rows[::-1])


LAYERS = nn.ModuleList(nn.Linear(3, 3) for _ in range(3))


@total
def routes_rows_to_layers(x):
    y, choices = torch.zeros_like(x), x.argmax(1)
    for choice in choices.unique():
        y[choices == choice] = LAYERS[choice](x[choices == choice])
    return y


@total
def counts_without_an_end(x):
    for step in itertools.count(1):
        if (x := x / step).abs().sum() < 1:
            return x, step


@total
def takes_all_pairs(x):
    y = torch.zeros_like(x)
    for i, j in itertools.product(range(len(x)), range(3)):
        y[i, j] = x[i, j] * (i - j)
    return y


@total
def extends_a_list_by_values(x):
    ends = [0]
    for column in range(3):
        ends.extend((x[:, column].long() + ends[-1]).tolist())
    return torch.tensor(ends)


@needs_a_row
def fills_a_list_of_nones(x):
    steps = [None] * len(x)
    for t, row in enumerate(x):
        steps[t] = row + steps[t - 1] if t else row
    return torch.stack(steps)


@needs_a_row
def grows_at_the_front(x):
    rows = []
    for t, row in enumerate(x):
        rows.insert(0, row * t)
    backwards = torch.stack(rows)
    rows.reverse()
    return backwards, torch.stack(rows)


@needs_a_row
def collects_tuples(x):
    pairs = [(row * t, t) for t, row in enumerate(x)]
    rows, numbers = zip(*pairs)
    return torch.stack([row + n for row, n in pairs]), torch.cat(rows), torch.tensor(numbers)


NEED_A_ROW += [
    lambda x: torch.cat([piece * at for at, piece in enumerate(x.chunk(3))]),
    lambda x: torch.stack(list(map(torch.sum, x))) + torch.tensor(list(range(len(x)))),
    lambda x: torch.cat([x[:1]] * len(x)),
    lambda x: torch.stack([row[: int(n)].sum() for row, n in zip(x, x[:, 0].abs())]),
    lambda x: sum(x[t] * t for t in range(len(x))),
    lambda x: torch.tensor([t * 2 for t in range(len(x)) if t % 3 == 0]),
    lambda x: torch.stack([a * b for a in x for b in (1, 2)]),
]


@pytest.mark.parametrize("function", TOTAL)
@pytest.mark.parametrize("example", [INPUTS[0], EMPTY])
def test_a_loop_holds_at_every_length(function, example):
    program = assert_matches(function, example, *INPUTS, EMPTY, dynamic=N)
    assert torchlib.verify(program, INPUTS[1]) is None


@pytest.mark.parametrize("function", NEED_A_ROW)
def test_a_list_is_joined_after_a_loop(function):
    program = assert_matches(function, *INPUTS, dynamic=N)
    assert "Loop" in op_types(program)
    assert torchlib.verify(program, INPUTS[1]) is None


def test_a_recurrence_is_one_plain_loop():
    cell = nn.Linear(6, 3)

    def model(x):
        state, steps = x.new_zeros(x.shape[0], 3), []
        for t in range(x.shape[1]):
            state = cell(torch.cat([x[:, t], state], -1)).tanh()
            steps.append(state)
        return torch.stack(steps, 1)

    inputs = [(torch.randn(batch, time, 3),) for batch, time in ((2, 5), (3, 8), (1, 1), (0, 2))]
    program = assert_matches(model, *inputs, dynamic=[{0: "batch", 1: "time"}])
    (loop,) = (node for node in program.model.graph if node.op_type == "Loop")
    assert [node.op_type for node in loop.attributes["body"].value].count("Concat") == 1
    assert [*map(str, program.model.graph.outputs[0].shape)] == ["batch", "time", "3"]


def test_a_list_that_is_filled_out_of_order_holds_its_length():
    def model(x):
        steps = [None] * len(x)
        for t in range(len(x)):
            steps[-1 - t] = x[t]
        return torch.stack(steps)

    assert assert_matches(model, INPUTS[0], dynamic=[{0: torch.export.Dim.AUTO}]).assumptions


def test_each_round_draws_its_own_random_numbers():
    program = export(lambda x: torch.stack([torch.rand(3) + torch.randn(3) for _ in x]), INPUTS[0], N)
    assert len(program(*INPUTS[1])[0].unique()) == 27


def test_a_loop_of_fixed_length_stays_unrolled():
    def model(x):
        for _ in range(3):
            x = x * len(x)
        return x

    assert "Loop" not in op_types(assert_matches(model, *INPUTS, dynamic=N))


def indexes_a_dict(x):
    factors = {0: 2, 1: 3, 2: 4, 3: 5}
    for t in range(len(x)):
        x = x * factors[t]
    return x


def writes_to_what_it_has_appended(x):
    state, steps = torch.zeros(3), []
    for row in x:
        state += row
        steps.append(state)
    return torch.stack(steps)


def shares_its_list(x):
    steps = others = []
    for row in x:
        steps.append(row)
    return x * len(others)


@pytest.mark.parametrize("function", [indexes_a_dict, writes_to_what_it_has_appended, shares_its_list])
def test_what_cannot_be_carried_holds_the_length(function):
    with pytest.raises(
        torchlib.CaptureError, match=r"(?s)n can only be 4, because the model loops on it, and.*: for "
    ):
        export(function, INPUTS[0], N)
    program = assert_matches(function, INPUTS[0], dynamic=[{0: torch.export.Dim.AUTO}])
    with pytest.raises(Exception, match="exported for"):
        program(*INPUTS[3])
