"""What makes a capture quick must not change it, or outlast it."""

import gc

import pytest
import torch
from torch import nn

import torchlib
from tests.helpers import export

PICTURES = ({0: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC},)
LAYOUTS = {
    "contiguous": lambda x: x,
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.mT,
    "strided": lambda x: x[..., ::2],
}


class Layers(nn.Module):
    def __init__(self, arrange):
        super().__init__()
        kinds = nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.SiLU, nn.GELU, nn.Hardswish, nn.Hardsigmoid
        self.arrange, self.layers = arrange, nn.ModuleList([nn.BatchNorm2d(3), *(kind() for kind in kinds)])
        self.eval()

    def forward(self, x):
        return [layer(self.arrange(x)) for layer in self.layers]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_quick_shapes_are_those_of_plain_torch_export(layout, dtype):
    def described(program):
        results = [node.meta["val"] for node in program.graph.output_node().args[0]]
        return [(y.dtype, str(y.shape), str(y.stride())) for y in results]

    model, args = Layers(LAYOUTS[layout]), (torch.randn(2, 3, 5, 6).to(dtype),)
    ours = torchlib.export(model, args, dynamic_shapes=PICTURES).exported_program
    assert described(ours) == described(torch.export.export(model, args, dynamic_shapes=PICTURES))


def test_the_captured_program_can_be_run_and_saved(tmp_path):
    model, x = Layers(torch.abs), torch.randn(2, 3, 5, 6)
    captured = torchlib.export(model, (x,), dynamic_shapes=PICTURES).exported_program
    torch.export.save(captured, tmp_path / "model.pt2")
    for program in (captured, torch.export.load(tmp_path / "model.pt2")):
        torch.testing.assert_close(program.module()(x), model(x))


def test_a_failed_capture_leaves_the_garbage_collector_as_it_was():
    before = gc.get_threshold()
    with pytest.raises(torchlib.ExportError):
        export(lambda x: x.view(7), (torch.ones(3),))
    assert gc.get_threshold() == before


def test_a_batch_norm_holds_its_input_to_its_channels():
    f = lambda x, numbers: torch.native_batch_norm(x, numbers, numbers, numbers, numbers, False, 0.1, 1e-5)[0]
    x, numbers = torch.randn(2, 3, 4).double(), torch.ones(3).double()
    program = export(f, (x, numbers), [{1: "channels"}, {0: "numbers"}])
    with pytest.raises(Exception, match="was exported for"):
        program(x[:, :1].contiguous(), numbers)
