import onnx
import onnxscript
import pytest
import torch
from onnxscript import opset18
from torch.export import Dim

import torchlib
from tests.helpers import Function, assert_matches, export, op_types


class Pair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(300, 3)

    def forward(self, x, y, scale=1.0):
        return torch.cat([self.layer(x), y]) * scale, x


X, Y = torch.randn(2, 300), torch.randn(5, 3)


def shapes(values):
    return {value.name: [str(d) for d in value.shape] for value in values}


@pytest.mark.parametrize(
    "options",
    [
        {"dynamic_shapes": ({0: "n"}, {0: "m"})},
        {"dynamic_shapes": {"y": [Dim("m"), None], "x": {0: Dim("n")}}},
        {"dynamic_axes": {"b": {0: "m"}, "a": {0: "n"}, "joined": {0: "total"}}},
    ],
)
def test_inputs_outputs_and_dimensions_take_the_callers_names(options):
    program = torchlib.export(
        Pair(), (X, Y), input_names=["a", "b"], output_names=["joined", "same"], **options
    )
    assert shapes(program.model.graph.inputs) == {"a": ["n", "300"], "b": ["m", "3"]}
    assert shapes(program.model.graph.outputs)["same"] == ["n", "300"]
    assert program(X[:1], Y[:2])[0].shape == (3, 3)


def test_keyword_arguments_and_exported_programs():
    model = Pair()
    captured = torch.export.export(model, (X,), {"y": Y, "scale": 2.0})
    for program in (torchlib.export(model, X, kwargs={"y": Y, "scale": 2.0}), torchlib.export(captured)):
        assert isinstance(program, torch.onnx.ONNXProgram)
        torch.testing.assert_close(program(X, Y), model(X, Y, 2.0))


@pytest.mark.parametrize("external", [False, True])
def test_saving(tmp_path, external):
    torchlib.export(Pair(), (X, Y), tmp_path / "m.onnx", external_data=external, opset_version=18)
    assert (tmp_path / "m.onnx.data").exists() == external
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    assert onnx.load(tmp_path / "m.onnx").opset_import[0].version == 18


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamo": False}, "cannot honour dynamo=False"),
        ({"report": True}, "cannot honour report"),
        ({"no_such": 1}, "no_such"),
        ({"opset_version": 9}, "opset_version must be"),
        ({"target": "tpu"}, "target must be"),
        ({"input_names": ["a", "a"]}, "duplicates"),
        ({"output_names": ["a", "b", "c"]}, "has 2 outputs"),
        ({"dynamic_axes": {"z": [0]}}, "not among"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_an_error(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        torchlib.export(Pair(), (X, Y), **options)


def test_a_dimension_of_1_in_the_example_stays_dynamic():
    assert_matches(
        lambda x: x.reshape(x.shape[0], -1) + 1,
        (torch.randn(1, 2, 3),),
        (torch.randn(4, 2, 3),),
        dynamic=[{0: "n"}],
    )


def test_a_model_that_cannot_be_captured():
    with pytest.raises(torchlib.CaptureError):
        export(lambda x: x if x.sum() > 0 else None, (X,))


def test_tied_weights_are_stored_once():
    model = torch.nn.Sequential(torch.nn.Embedding(50, 8), torch.nn.Linear(8, 50, bias=False))
    model[1].weight = model[0].weight
    program = assert_matches(model, (torch.tensor([[1, 2]]),))
    assert sum(value.const_value.size == 400 for value in program.model.graph.initializers.values()) == 1


@onnxscript.script()
def scripted_negation(x: onnxscript.FLOAT) -> onnxscript.FLOAT:
    return opset18.Neg(x)


@pytest.mark.parametrize("function", [scripted_negation, lambda x: opset18.Sub(opset18.CastLike(0, x), x)])
def test_a_custom_translation_table_overrides(function):
    table = {**torchlib.translation_table(), torch.ops.aten.relu.default: function}
    torch.testing.assert_close(
        export(lambda x: x.relu() * 2, (X,), custom_translation_table=table)(X), (-2 * X,)
    )


LIBRARY = torch.library.Library("composite", "DEF")
LIBRARY.define("halve(Tensor x) -> Tensor")
LIBRARY.impl("halve", lambda x: x[: x.shape[0] // 2] * 0.5, "CompositeImplicitAutograd")
LIBRARY.define("opaque(Tensor x) -> Tensor")
LIBRARY.impl("opaque", torch.clone, "CompositeExplicitAutograd")


def test_an_op_without_a_translation_is_decomposed_alone():
    assert_matches(torch.ops.composite.halve, (torch.randn(6, 2),), (torch.randn(9, 2),), dynamic=[{0: "n"}])


def test_a_model_with_no_input_and_no_result_is_refused():
    with pytest.raises(torchlib.ExportError, match="neither takes nor returns"):
        export(lambda: (), ())


def test_an_op_with_neither_is_refused_by_name():
    with pytest.raises(torchlib.ExportError, match="composite::opaque has no translation"):
        export(torch.ops.composite.opaque, (X,))


def test_the_table_leaves_complex_inputs_exportable():
    model = Function(lambda x: torch.view_as_real(torch.view_as_complex(x).reshape(-1).t().clone() * 2))
    assert "Mul" in op_types(assert_matches(model, (torch.randn(2, 3, 2),), entry="table"))


def test_one_example_tensor_for_two_inputs_keeps_them_apart():
    program = torchlib.export(Function(lambda a, b: a - 2 * b), (Y, Y))
    torch.testing.assert_close(program(Y, Y + 1), (-Y - 2,))


@pytest.mark.parametrize("entry", ["direct", "table"])
def test_an_op_of_another_domain(entry):
    microsoft = onnxscript.values.Opset("com.microsoft", 1)

    @torchlib.torch_op("aten::gelu")
    def contributed(self: onnxscript.FLOAT) -> onnxscript.FLOAT:
        return microsoft.Gelu(self) * 4.0 / 4.0

    program = assert_matches(lambda x: torch.nn.functional.gelu(x) + 1, (Y,), entry=entry)
    assert [node.op_type for node in program.model.graph if node.domain == "com.microsoft"] == ["Gelu"]
