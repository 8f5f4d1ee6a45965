"""Any container goes in and comes out, and wrappers take `dynamic_shapes` like the module inside."""

import collections
import dataclasses

import pytest
import torch
import transformers

import torchlib
from tests.helpers import Function, assert_matches, export

R, BATCH = torch.randn, {0: "batch"}


@dataclasses.dataclass(frozen=True)
class Batch:
    features: torch.Tensor
    scale: float
    mask: torch.Tensor | None = None


class Record(dict):
    pass


class Holder:
    def __init__(self, features, scale):
        self.features, self.scale, self.me = features, scale, self


class Slotted:
    __slots__ = ("features", "scale")

    def __init__(self, features, scale):
        self.features, self.scale = features, scale


def part(held, name):
    return held[name] if hasattr(held, "keys") else getattr(held, name)


@pytest.mark.parametrize("kind", [Batch, Record, Holder, Slotted, collections.UserDict])
def test_a_container_as_input_and_output(kind):
    class Model(torch.nn.Module):
        def forward(self, held, bias):
            return kind(features=part(held, "features") * part(held, "scale") + bias, scale=None)

    example, x = kind(features=(first := R(2, 3)), scale=2.0), R(5, 3)
    program = torchlib.export(
        Model(), (example, R(3)), dynamic_shapes=({"features": BATCH}, None), verify=True
    )
    assert part(example, "features") is first
    assert [value.name for value in program.model.graph.inputs] == ["held_features", "bias"]
    assert [value.name for value in program.model.graph.outputs] == ["features"]
    torch.testing.assert_close(program(kind(features=x, scale=2.0), x[0]), (x * 2 + x[0],))
    with pytest.raises(ValueError, match="held_scale was fixed at 2"):
        program(kind(features=x, scale=3.0), x[0])


def cache_of(layers, batch, length):
    cache = transformers.DynamicCache()
    for layer in range(layers):
        cache.update(R(batch, 2, length, 8), R(batch, 2, length, 8), layer)
    return cache


def tensors_of(cache):
    return [x for layer in cache.layers for x in (layer.keys, layer.values)]


@pytest.mark.parametrize("past", [3, 0])
@pytest.mark.parametrize("nested", [False, True])
@torch.no_grad()
def test_a_language_model_takes_and_gives_its_cache(past, nested):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=50, num_hidden_layers=2, **sizes)
    ).eval()

    def inputs(batch, length, past):
        mask = torch.ones(batch, past + length, dtype=torch.int64)
        return {
            "input_ids": torch.randint(50, (batch, length)),
            "attention_mask": mask,
            "past_key_values": cache_of(2, batch, past),
        }

    cached = {0: "batch", 2: "past"}
    shapes = {"input_ids": {0: "batch", 1: "length"}, "attention_mask": {0: "batch", 1: "total"}}
    shapes["past_key_values"] = [[cached, cached]] * 2 if nested else cached
    example = inputs(1, 2, past)
    program = torchlib.export(model, kwargs=example, dynamic_shapes=shapes)
    assert example["past_key_values"].get_seq_length() == past
    for sizes in [(2, 5, 0), (3, 1, 7), (1, 1, 1)]:
        given = inputs(*sizes)
        actual, expected = program(**given), model(**given)
        torch.testing.assert_close([*actual], [expected.logits, *tensors_of(expected.past_key_values)])


@torch.no_grad()
def test_an_encoder_decoder_cache():
    config = transformers.T5Config(vocab_size=50, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    decoder = transformers.T5Model(config).decoder.eval()

    def inputs(batch, past, source):
        cache = transformers.EncoderDecoderCache(cache_of(1, batch, past), cache_of(1, batch, source))
        return {
            "input_ids": torch.randint(50, (batch, 1)),
            "encoder_hidden_states": R(batch, source, 16),
            "past_key_values": cache,
        }

    own, cross = {0: "batch", 2: "past"}, {0: "batch", 2: "source"}
    shapes = {
        "input_ids": BATCH,
        "encoder_hidden_states": {0: "batch", 1: "source"},
        "past_key_values": [own, own, cross, cross],
    }
    program, given = torchlib.export(decoder, kwargs=inputs(2, 3, 4), dynamic_shapes=shapes), inputs(3, 6, 2)
    torch.testing.assert_close(program(**given)[0], decoder(**given).last_hidden_state)


def test_a_cache_that_is_only_updated_becomes_further_outputs():
    def step(x, cache):
        return cache.update(x, -x, 0)[0].sum(2)

    x, cache = R(1, 2, 1, 8), cache_of(1, 1, 3)
    program = export(step, (x, cache), [None, {2: "past"}])
    assert [value.name for value in program.model.graph.outputs][1] == "args_1_layers_0_keys.updated"
    actual = program(x, cache := cache_of(1, 1, 5))
    torch.testing.assert_close([*actual], [step(x, cache), *tensors_of(cache)])


@pytest.mark.parametrize(
    "wrap", [torch.compile, torch.nn.DataParallel, lambda model: model.compile() or model]
)
@pytest.mark.parametrize("shapes", [(BATCH,), {"input": BATCH}])
def test_wrapped_modules(wrap, shapes):
    model, x = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh()), R(5, 3)
    expected = model(x)
    torch.testing.assert_close(
        torchlib.export(wrap(model), (R(2, 3),), dynamic_shapes=shapes)(x), (expected,)
    )


def test_a_compiled_function_inside_forward():
    compiled, x = torch.compile(lambda x: x[1:].sin() * x.shape[0], fullgraph=True), R(6)
    torch.testing.assert_close(export(compiled, (R(3),), [BATCH])(x), (x[1:].sin() * 6,))


@pytest.mark.parametrize(
    "shapes",
    [
        {"x": BATCH, "y": BATCH},
        {"x": BATCH, "others": {"y": BATCH}},
        (BATCH, BATCH, None),
        (BATCH, {"y": BATCH}),
    ],
)
def test_a_forward_with_keywords(shapes):
    class Model(torch.nn.Module):
        def forward(self, x, **others):
            return x - others["y"] * others["by"]

    program = torchlib.export(Model(), (R(2),), kwargs={"y": R(2), "by": 3}, dynamic_shapes=shapes)
    assert [value.name for value in program.model.graph.inputs] == ["x", "y"]
    x, y = R(4), R(4)
    torch.testing.assert_close(program(y=y, by=3, x=x), (x - 3 * y,))


def test_an_int_can_be_dynamic():
    assert_matches(lambda x, n: x[:n] * n, (R(5), 2), (R(5), 4), (R(5), -1), dynamic=[None, "n"])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (({2: "n"},), "it has 2 dimensions"),
        ((BATCH, BATCH), "needs 1 entries"),
        ({"x": BATCH}, "not among"),
        (("batch",), "must be like"),
        (({0: torch.export.Dim("n", min=4)},), "outside its declared range"),
    ],
)
def test_dynamic_shapes_that_do_not_fit(shapes, message):
    with pytest.raises(ValueError, match=message):
        torchlib.export(torch.nn.Linear(3, 2), (R(2, 3),), dynamic_shapes=shapes)


def test_a_collection_of_shapes_with_one_tensor_twice():
    shapes, x = torch.export.ShapesCollection(), R(2)
    shapes[x] = {0: torch.export.Dim("n")}
    program, y = torchlib.export(Function(torch.sub), (x, x), dynamic_shapes=shapes), R(5)
    torch.testing.assert_close(program(y, 2 * y), (-y,))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: x @ x.mT, [(2, 3, 4), (5, 1, 2)]),
        (torch.nn.functional.glu, [(2, 3, 4), (3, 5, 8)]),
        (lambda x: torch.conv3d(x[:, None, None], torch.ones(2, 1, 1, 2, 2)), [(2, 4, 5), (3, 6, 7)]),
    ],
)
def test_an_exported_program_keeps_its_dynamic_sizes(function, shapes):
    example, other = map(R, shapes)
    dynamic = (([torch.export.Dim.AUTO] * 3,),)
    program = torchlib.export(torch.export.export(Function(function), (example,), dynamic_shapes=dynamic))
    other = other.repeat(1, 2, 1)
    torch.testing.assert_close(program(other)[0], function(other))
