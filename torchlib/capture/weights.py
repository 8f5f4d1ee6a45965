"""Real tensors as values of the graph."""

import torch
from onnx_ir.tensor_adapters import TorchTensor

from torchlib._torch import FakeTensor
from torchlib.errors import UnsupportedError
from torchlib.graph.context import builder
from torchlib.graph.folding import LARGEST_NEW_CONSTANT
from torchlib.graph.tensors import from_pair
from torchlib.graph.value import Value


def weight(tensor: torch.Tensor, name: str) -> Value:
    """Stored under its name, without a copy. Tied weights are stored once."""
    if tensor.layout != torch.strided or tensor.is_quantized:
        raise UnsupportedError(f"{name} is a sparse or quantised tensor")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_complex():
        return from_pair(weight(torch.view_as_real(tensor), name))
    memory = name if _is_abstract(tensor) or not tensor.numel() else tensor.data_ptr()
    key = "weight", memory, tensor.device, tensor.dtype, tensor.shape, tensor.stride()
    shared = builder().root.shared
    if key not in shared:
        count = shared["name", name] = (
            shared.get(("name", name), 0) + 1
        )  # tensors from outside the model have one name
        shared[key] = builder().weight(tensor, name if count == 1 else f"{name}_{count}")
    return shared[key]


def constant(tensor: torch.Tensor, name: str) -> Value:
    """A tensor that is part of the program rather than of its state. A small one can be folded."""
    if tensor.numel() > LARGEST_NEW_CONSTANT or _is_abstract(tensor) or tensor.layout != torch.strided:
        return weight(tensor, name)
    return builder().const(TorchTensor(tensor.detach()).numpy())


def _is_abstract(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, FakeTensor) or tensor.is_meta
