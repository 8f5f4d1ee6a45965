"""Matrix products."""

from torchlib.authoring import COMMON, TNumber, one_to_one, op, torch_op

one_to_one(__name__, TNumber, {("aten::matmul", "aten::mm", "aten::bmm"): "MatMul"}, promote=COMMON)


@torch_op("aten::linear", trace_only=True, promote=COMMON, keeps_half=True)
def aten_linear(input: TNumber, weight: TNumber, bias: TNumber | None = None) -> TNumber:
    product = input @ (weight.mT if weight.rank == 2 else weight)
    return product if bias is None else product + bias


@torch_op("aten::addmm", promote=COMMON, keeps_half=True)
def aten_addmm(self: TNumber, mat1: TNumber, mat2: TNumber) -> TNumber:
    return op.Gemm(mat1, mat2, self)
