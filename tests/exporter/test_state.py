"""Whatever `forward` changes and a later call reads is carried, or refused with the attribute and line."""

import collections
import copy
import time

import pytest
import torch
from torch.onnx import TrainingMode

import torchlib
from tests.helpers import op_types

R, BATCH = torch.randn, ({0: "batch"},)


class Stateful(torch.nn.Module):
    def __init__(self, function, buffers=(), **attributes):
        super().__init__()
        self.function = function
        vars(self).update(attributes)
        for name in buffers:
            self.register_buffer(name, buffers[name])

    def forward(self, x):
        return self.function(self, x)


def assert_every_call_matches(model, sizes=(3, 3, 3, 3), **options):
    twin, state = copy.deepcopy(model), []
    program = torchlib.export(model, (R(3),), **options)
    for x in map(R, sizes):
        y, *state = program.run([x, *state])
        torch.testing.assert_close(y, twin(x))
    return program


def replaces(self, x):
    self.h = self.h * 0.5 + x
    return self.h * 2


def writes(self, x):
    return self.h.add_(x) * 2


def replaces_in_a_list(self, x):
    self.h[0] = self.h[0] + x
    return self.h[0] * 2


@pytest.mark.parametrize(("function", "name"), [(replaces, "h"), (writes, "h"), (replaces_in_a_list, "h.0")])
def test_a_tensor_attribute_is_state(function, name):
    model = Stateful(function, h=torch.ones(3) if name == "h" else [torch.ones(3)])
    graph = assert_every_call_matches(model, verify=True).model.graph
    assert (graph.inputs[1].name, graph.outputs[1].name) == (name, f"{name}.updated")


def counts(self, x):
    self.kept += 1
    return x * self.kept


def counts_to_a_hundred(self, x):
    self.kept += 1
    return x * 2 if self.kept % 100 == 0 else x + 1


def counts_elements(self, x):
    self.kept += x.shape[0]
    return x + self.kept


def starts_from_none(self, x):
    self.kept = x if self.kept is None else self.kept + x
    return self.kept * 2


def remembers_the_first(self, x):
    if self.kept is None:
        self.kept = x
    return x - self.kept


def toggles(self, x):
    self.kept = not self.kept
    return x * 2 if self.kept else x + 1


def grows(self, x):
    self.kept.append(x)
    return torch.stack(list(self.kept)).mean(0)


def waits_for_five(self, x):
    self.kept.append(1)
    return x * 2 if len(self.kept) >= 5 else x + 1


@pytest.mark.parametrize("dynamic", [None, BATCH])
@pytest.mark.parametrize(
    ("function", "start"),
    [
        (counts, 0),
        (counts, 0.5),
        (counts_to_a_hundred, 0),
        (counts_elements, 0),
        (starts_from_none, None),
        (remembers_the_first, None),
        (toggles, False),
        (grows, []),
        (grows, collections.deque(maxlen=4)),
        (waits_for_five, []),
        (waits_for_five, collections.deque(maxlen=5)),
    ],
)
def test_what_cannot_be_carried_is_refused_with_its_line(function, start, dynamic):
    def between_harmless_writes(self, x):
        self.before = x
        self.after = function(self, x)
        return self.after

    model = Stateful(between_harmless_writes, before=None, kept=copy.copy(start), after=None)
    with pytest.raises(torchlib.ExportError, match=r"(?s)attribute kept, .*test_state.py:\d+: self\.kept"):
        torchlib.export(model, (R(3),), dynamic_shapes=dynamic)
    assert model.kept == start


def only_writes(self, x):
    self.last, self.when = x.softmax(0), time.monotonic()
    self.calls += 1
    self.log.append(x)
    return self.last * 2 + torch.rand_like(x).floor()


def saves_work(self, x):
    if self.last is None or self.last.shape[0] < x.shape[0]:
        self.last = torch.arange(x.shape[0]).cos()
    return x * self.last[: x.shape[0]]


@pytest.mark.parametrize("function", [only_writes, saves_work])
def test_what_no_later_result_depends_on_is_no_obstacle(function):
    model = Stateful(function, last=None, calls=0, log=[])
    assert_every_call_matches(model, (3, 7, 2), dynamic_shapes=BATCH)
    assert (model.last, model.calls, model.log) == (None, 0, [])


def test_a_write_that_shows_in_another_buffer_is_refused():
    both = torch.zeros(3, 2)
    buffers = {"both": both, "left": both[:, 0], "right": both[:, 1]}
    with pytest.raises(torchlib.ExportError, match="left, which shares memory with both"):
        torchlib.export(Stateful(lambda m, x: m.left.add_(x) + m.both.sum(), buffers), (R(3),))
    assert_every_call_matches(Stateful(lambda m, x: m.left.add_(x) + m.right.sub_(x) * 2, buffers))


def test_the_default_state_is_that_of_the_export():
    model, x = Stateful(writes, {"h": torch.zeros(3)}), R(3)
    program = torchlib.export(model, (x,))
    torch.testing.assert_close(model(x), program(x)[0])


@pytest.mark.parametrize(
    ("options", "is_training", "drops"),
    [
        ({}, True, False),
        ({"training": TrainingMode.PRESERVE}, True, True),
        ({"training": TrainingMode.PRESERVE}, False, False),
        ({"training": TrainingMode.TRAINING}, False, True),
    ],
)
def test_the_mode_is_eval_unless_asked_and_the_flags_stay(options, is_training, drops):
    model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Tanh()).train(is_training)
    model[1].eval()
    program = torchlib.export(model, (torch.ones(200),), verify=True, **options)
    assert bool((program(torch.ones(200))[0] == 0).any()) == drops
    assert [m.training for m in model.modules()] == [is_training, is_training, False]


class Described(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, slope):
        return torch.from_numpy(x.numpy() * 0)

    @staticmethod
    def symbolic(g, x, slope):
        one = g.op("Constant", value_t=torch.tensor(1.0))
        return g.op("Add", g.op("LeakyRelu", x, alpha_f=slope), one)


def test_a_function_exports_as_its_symbolic_method_says():
    apply, x = Described.apply, R(7)
    program = torchlib.export(Stateful(lambda _, x: apply(x, 0.25) * 2), (R(3),), dynamic_shapes=BATCH)
    torch.testing.assert_close(program(x)[0], (torch.nn.functional.leaky_relu(x, 0.25) + 1) * 2)
    assert not apply(x, 0.25).any()


def test_a_symbolic_method_may_use_another_domain():
    class Plugin(Described):
        @staticmethod
        def forward(ctx, x):
            return x, torch.zeros(5, 2, dtype=torch.int64)

        @staticmethod
        def symbolic(g, x):
            same, kept = g.op("vendor::Keep", x, outputs=2, sizes_i=[1, 2], mode_s="all")
            return same.setType(x.type()), kept

    model = Stateful(lambda _, x: [y + 1 for y in Plugin.apply(x)])
    program = torchlib.export(model, (R(3),), custom_opsets={"vendor": 3})
    assert op_types(program).count("Keep") == 1
    assert program.model.opset_imports["vendor"] == 3
    same, kept = program.model.graph.outputs
    assert same.shape == [3]
    assert not kept.shape.is_static()


def test_a_symbolic_method_that_needs_torchscript_is_refused():
    class Old(Described):
        symbolic = staticmethod(lambda g, x, slope: x.node().kind())

    with pytest.raises(torchlib.ExportError, match=r"del Old\.symbolic"):
        torchlib.export(Stateful(lambda _, x: Old.apply(x, 0.5)), (R(3),))
