"""Exporting a function or a module, and holding the result against eager PyTorch."""

import onnx
import torch
from torch.utils import _pytree as pytree

import torchlib
from torchlib.authoring import registry

ENTRY_POINTS = ["direct", "table"]


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *args):
        return self.function(*args)


def export(model, args, dynamic=None, entry="direct", **options):
    """`dynamic` has one entry for each argument."""
    if not isinstance(model, torch.nn.Module):
        model, dynamic = Function(model), dynamic and (tuple(dynamic),)
    if entry == "direct":
        return torchlib.export(model, copied(args), dynamic_shapes=dynamic, **options)
    table = torchlib.translation_table()
    return torch.onnx.export(
        model, copied(args), dynamic_shapes=dynamic, custom_translation_table=table, verbose=False, **options
    )


def copied(args):
    return pytree.tree_map_only(torch.Tensor, torch.clone, tuple(args))


def assert_matches(model, args, *others, dynamic=None, entry="direct", tolerance=None, **options):
    """Export on `args`, then compare values, dtypes and shapes on `args` and on each of `others`."""
    program = export(model, args, dynamic, entry, **options)
    onnx.checker.check_model(program.model_proto, full_check=True)
    for inputs in (args, *others):
        with torch.no_grad():
            expected = [y for y in pytree.tree_leaves(model(*copied(inputs))) if y is not None]
        actual = program(*pytree.tree_map_only(torch.Tensor, torch.Tensor.contiguous, copied(inputs)))
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected):
            wanted = (
                torch.tensor(wanted, dtype=torch.float64)
                if isinstance(wanted, float)
                else torch.as_tensor(wanted)
            )
            wanted = torch.view_as_real(wanted.resolve_conj()) if wanted.is_complex() else wanted
            torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)
    return program


def op_types(program):
    """The op of every node, those of subgraphs included."""
    return [node.op_type for node in program.model.graph.all_nodes()]


def assert_fit_their_schemas(namespace):
    """For the overloads of a library that torchlib does not import."""
    for overload in registry.all_overloads():
        if overload.op_name.startswith(namespace):
            registry.check(overload, registry.overloads_of(overload.op_name))
