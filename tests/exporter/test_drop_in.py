"""Calls that were written for `torch.onnx.export` work unchanged, and declared sizes are held to."""

import onnx
import pytest
import torch

import torchlib
from tests.helpers import assert_matches, export, op_types

R, BATCH = torch.randn, {0: "batch"}


class Pair(torch.nn.Module):
    def forward(self, a, b):
        return (a * b).sum(0) / b.shape[0]


def shapes(values):
    return {value.name: [*map(str, value.shape)] for value in values}


@pytest.mark.parametrize("sizes", [(1, 6), (6, 1), (0, 1)])
def test_dimensions_with_one_name_must_have_one_size(sizes):
    program = assert_matches(Pair(), (R(4), R(4)), (R(7), R(7)), dynamic=(BATCH, BATCH))
    assert not program.assumptions
    with pytest.raises(Exception, match="one name must have one size"):
        program(*map(R, sizes))


def test_one_name_is_checked_within_a_tensor_and_for_an_int():
    program = export(lambda x, n: x.sum() * n * x.shape[1], (R(3, 3), 3), (["n", "n"], "n"))
    assert program(torch.ones(2, 2), 2)[0] == 16
    for args in [(R(2, 4), 2), (R(2, 2), 4)]:
        with pytest.raises(Exception, match="one name must have one size"):
            program(*args)


def test_one_name_on_sizes_that_differ_in_the_example_ties_nothing():
    axes = {"a": BATCH, "b": BATCH}
    program = torchlib.export(Pair(), (R(1), R(4)), input_names=["a", "b"], dynamic_axes=axes)
    a, b = R(1), R(6)
    torch.testing.assert_close(program(a, b)[0], Pair()(a, b))


def test_a_declared_range_is_checked_where_the_graph_relies_on_it():
    program = export(lambda x: x * 2 if x.shape[0] <= 8 else x, (R(4),), ({0: torch.export.Dim("n", max=8)},))
    with pytest.raises(Exception, match="n <= 8"):
        program(R(9))


def test_a_size_that_one_branch_needs_is_not_demanded_of_the_other():
    pick = lambda x: torch.cond(x.shape[0] > 2, lambda x: x[2].clone(), lambda x: x.sum(0), (x,))
    program = export(pick, (R(4, 2),), (BATCH,))
    for x in (R(1, 2), R(5, 2), R(0, 2)):
        torch.testing.assert_close(program(x)[0], x[2] if len(x) > 2 else x.sum(0))


def test_an_exportable_module_describes_its_own_export():
    class Ready(torch.onnx.ExportableModule):
        forward = lambda self, x: x + 1
        example_arguments = lambda self: ((R(2),), None)
        dynamic_shapes = lambda self: (BATCH,)
        input_names, output_names = lambda self: ["given"], lambda self: ["result"]

    graph = torchlib.export(Ready()).model.graph
    assert shapes([*graph.inputs, *graph.outputs]) == {"given": ["batch"], "result": ["batch"]}


def test_a_shapes_collection_may_hold_one_tensor_twice():
    collection, x = torch.export.ShapesCollection(), R(3)
    collection[x] = BATCH
    graph = torchlib.export(Pair(), (x, x), dynamic_shapes=collection).model.graph
    assert shapes(graph.inputs) == {"a": ["batch"], "b": ["batch"]}


def test_the_standard_domain_may_be_spelled_out():
    gelu = lambda x: torch.onnx.ops.symbolic("ai.onnx::Gelu", [x], dtype=x.dtype, shape=x.shape)
    program = export(gelu, (x := R(3),))
    onnx.checker.check_model(program.model_proto, full_check=True)
    torch.testing.assert_close(program(x)[0], torch.nn.functional.gelu(x))


def test_no_args_and_spare_input_names():
    names = ["first", "second", "optional"]
    program = torchlib.export(
        Pair(),
        None,
        kwargs={"a": R(2), "b": R(2)},
        input_names=names,
        dynamic_axes=dict.fromkeys(names, BATCH),
    )
    assert shapes(program.model.graph.inputs) == {"first": ["batch"], "second": ["batch"]}


def test_dynamic_shapes_may_be_keyed_by_input_names():
    program = torchlib.export(Pair(), (R(2), R(1)), input_names=["x", "y"], dynamic_shapes={"x": BATCH})
    assert shapes(program.model.graph.inputs) == {"x": ["batch"], "y": ["1"]}


def test_dynamic_axes_name_those_of_an_exported_program_and_add_to_dynamic_shapes():
    captured = torch.export.export(Pair(), (R(2), R(1)), dynamic_shapes=({0: torch.export.Dim.AUTO}, None))
    for model, args, others in [(captured, (), {}), (Pair(), (R(2), R(1)), {"dynamic_shapes": (None, None)})]:
        program = torchlib.export(model, args, input_names=["x"], dynamic_axes={"x": BATCH}, **others)
        assert shapes(program.model.graph.inputs)["x"] == ["batch"]


def test_dynamic_axes_name_an_output_size_that_depends_on_values():
    axes = {"found": {0: "count"}}
    program = export(torch.nonzero, (R(4, 3),), output_names=["found"], dynamic_axes=axes)
    assert shapes(program.model.graph.outputs) == {"found": ["count", "2"]}


def test_a_last_dict_is_an_argument_if_forward_needs_it():
    class Sentences(torch.nn.Module):
        def forward(self, features, **others):
            return features["ids"] * 2

    given = {"ids": R(3)}
    torch.testing.assert_close(torchlib.export(Sentences(), (given,))(given)[0], given["ids"] * 2)


def test_without_constant_folding_the_weights_keep_their_names():
    model = torch.nn.Sequential(torch.nn.Conv1d(2, 2, 1), torch.nn.BatchNorm1d(2))
    program = torchlib.export(model, (R(1, 2, 3),), do_constant_folding=False, custom_opsets={"unused": 1})
    assert "BatchNormalization" in op_types(program)
    assert "0.weight" in program.model.graph.initializers


@pytest.mark.parametrize("opset", [11, 12])
def test_too_old_an_opset_names_the_oldest(opset):
    with pytest.raises(ValueError, match="from 13"):
        export(torch.relu, (R(2),), opset_version=opset)


def test_a_program_binds_its_arguments_as_forward_does():
    a, b = R(1), R(3)
    program = torchlib.export(Pair(), (), kwargs={"b": b, "a": a})
    for actual in (program(a, b), program(b=b, a=a), program(a, b=b)):
        torch.testing.assert_close(actual[0], Pair()(a, b))


def test_verify_leaves_the_weights_as_they_were():
    model = torch.nn.Embedding(5, 4, max_norm=0.1)
    before = model.weight.clone()
    torchlib.export(model, (torch.tensor([1, 2]),), verify=True)
    assert torch.equal(model.weight, before)


def test_verify_looks_at_the_second_call():
    class Running(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.total = torch.nn.Buffer(torch.zeros(2))

        def forward(self, x):
            y = x + self.total
            self.total.sub_(x)
            return y

    with pytest.raises(torchlib.VerificationError, match="second call"):
        wrong = {torch.ops.aten.sub.Tensor: lambda a, b, alpha=1: a + b}
        torchlib.export(Running(), (R(2),), verify=True, custom_translation_table=wrong)


def test_verify_keeps_a_size_that_is_the_sum_of_two_others():
    def attend(past, new, mask):
        keys = torch.cat([past, new])
        return keys * mask if torch.compiler.is_exporting() else keys * mask[: len(keys)]

    dynamic = ({0: "past"}, {0: "new"}, {0: "total"})
    with pytest.warns(torchlib.AssumptionWarning, match="PyTorch accepts the sizes"):
        export(attend, (R(3), R(2), R(5)), dynamic, verify=True)


def test_verify_reports_a_size_that_only_pytorch_accepts():
    with pytest.warns(torchlib.AssumptionWarning, match="PyTorch accepts the sizes {'batch': 1}"):
        export(lambda x: x if x.shape[0] > 2 else x.long(), (R(4),), (BATCH,), verify=True)
