import torch

from tests.helpers import export
from torchlib.targets.onnxruntime import OnnxRuntime


def export_reproducer(workaround, is_applied=True):
    """The program, and the function and arguments that it was exported from."""
    torch.manual_seed(0)
    function, *args = workaround.reproducer()
    axis = workaround.dynamic_axis
    dynamic = None if axis is None else [{axis: "n"}, *[None] * len(args[1:])]
    target = OnnxRuntime(without=None if is_applied else workaround)
    return export(function, args, dynamic, target=target, opset_version=workaround.opset), function, args
