"""Activations."""

from torchlib.authoring import COMMON, SELECT, TAny, TFloat, TReal, one_to_one, op, torch_op

one_to_one(__name__, TReal, {"aten::relu": "Relu"}, promote=SELECT)


@torch_op("aten::gelu", promote=COMMON, keeps_half=True)
def aten_gelu(self: TFloat, approximate: str = "none") -> TFloat:
    return op.Gelu(self, approximate=approximate)


@torch_op("aten::silu", promote=COMMON, keeps_half=True)
def aten_silu(self: TFloat) -> TFloat:
    return self * op.Sigmoid(self)


@torch_op("aten::softmax.int", trace_only=True, promote=COMMON, keeps_half=True)
def aten_softmax(self: TFloat, dim: int) -> TFloat:
    return op.Softmax(self, axis=dim) if self.rank else op.Softmax(self[None])[0]


@torch_op("aten::dropout", when={"train": False})
def aten_dropout_inactive(input: TAny, p: float) -> TAny:
    return op.Identity(input)
