"""Products of matrices and vectors."""

import torch

from torchlib.authoring import (
    COMMON,
    Scalar,
    TAny,
    TInexact,
    TNumber,
    Value,
    branch,
    cast,
    const,
    dtypes,
    is_static,
    known,
    one_to_one,
    op,
    reshape,
    torch_op,
)
from torchlib.ops.products.einsum import aten_einsum
from torchlib.ops.reductions.axes import total

one_to_one(
    __name__,
    TNumber,
    {("aten::matmul", "aten::linalg_matmul", "aten::mm", "aten::bmm", "aten::mv", "aten::dot"): "MatMul"},
    promote=COMMON,
)


@torch_op("aten::linear", trace_only=True, promote=COMMON, keeps_half=True)
def aten_linear(input: TNumber, weight: TNumber, bias: TNumber | None = None) -> TNumber:
    if bias is not None and (input.rank, weight.rank, bias.rank) == (2, 2, 1) and bias.dtype in dtypes.FLOATS:
        return op.Gemm(input, weight, bias, transB=1)
    product = input @ (weight.mT if weight.rank == 2 else weight)
    return product if bias is None else product + bias


def _scaled(x: Value, factor: Scalar) -> Value:
    return x if known(factor == 1) else x * cast(factor, x.dtype)


def _blend(self: Value, product: Value, beta: Scalar, alpha: Scalar) -> Value:
    """beta * self + alpha * product. With a beta of 0, not even a NaN in `self` counts."""
    if known(beta == 0):
        return _scaled(product, alpha)
    kept = self if is_static(beta) else op.Where(beta == 0, 0, self)
    return _scaled(product, alpha) + _scaled(kept, beta)


@torch_op("aten::addmm", trace_only=True, promote=COMMON, keeps_half=True)
def aten_addmm(self: TNumber, mat1: TNumber, mat2: TNumber, beta: Scalar = 1, alpha: Scalar = 1) -> TNumber:
    if self.dtype in dtypes.FLOATS and known(beta == 1) and known(alpha == 1):
        return op.Gemm(mat1, mat2, self)
    return _blend(self, mat1 @ mat2, beta, alpha)


@torch_op(("aten::baddbmm", "aten::addmv"), promote=COMMON, keeps_half=True)
def aten_baddbmm(self: TNumber, left: TNumber, right: TNumber, beta: Scalar, alpha: Scalar) -> TNumber:
    return _blend(self, left @ right, beta, alpha)


@torch_op("aten::addbmm", trace_only=True, promote=COMMON, keeps_half=True)
def aten_addbmm(self: TNumber, batch1: TNumber, batch2: TNumber, beta: Scalar, alpha: Scalar) -> TNumber:
    return _blend(self, aten_einsum("bik,bkj->ij", [batch1, batch2]), beta, alpha)


@torch_op(("aten::outer", "aten::ger"), promote=COMMON, keeps_half=True)
def aten_outer(self: TAny, vec2: TAny) -> TAny:
    return op.Unsqueeze(self, [1]) * vec2


@torch_op("aten::addr", promote=COMMON, keeps_half=True)
def aten_addr(self: TAny, vec1: TAny, vec2: TAny, beta: Scalar, alpha: Scalar) -> TAny:
    return _blend(self, aten_outer(vec1, vec2), beta, alpha)


@torch_op("aten::vdot", trace_only=True, promote=COMMON, keeps_half=True)
def aten_vdot(self: TNumber, other: TNumber) -> TNumber:
    return self.conj() @ other


@torch_op("aten::linalg_vecdot", trace_only=True, promote=COMMON)
def aten_linalg_vecdot(x: TInexact, y: TInexact, dim: int = -1) -> TInexact:
    return total(x.conj() * y, dim)


@torch_op("aten::kron", trace_only=True, promote=COMMON, keeps_half=True)
def aten_kron(self: TAny, other: TAny) -> TAny:
    rank = max(self.rank, other.rank)
    blocks, block = (x[(None,) * (rank - x.rank)] for x in (self, other))
    shape = [a * b for a, b in zip(blocks.shape, block.shape)]
    if rank > 1:  # whole rows first, since ONNX Runtime is slow to broadcast along a short last axis
        repeated = op.Expand(blocks[..., None], [block.size(-1)])
        tiled = op.Expand(block[..., None, :], [blocks.size(-1), 1])
        blocks, block = (reshape(x, [*x.shape[:-2], shape[-1]]) for x in (repeated, tiled))
        rank -= 1
    product = op.Unsqueeze(blocks, [*range(1, 2 * rank, 2)]) * op.Unsqueeze(block, [*range(0, 2 * rank, 2)])
    return reshape(product, shape)


@torch_op(("aten::linalg_cross", "aten::cross"), trace_only=True, promote=COMMON)
def aten_cross(self: TNumber, other: TNumber, dim: int | None) -> TNumber:
    """Without `dim`, along the first axis of size 3."""

    def along_first(axis: int, *later: int) -> Value:
        if later:
            return branch(self.size(axis) == 3, lambda: along_first(axis), lambda: along_first(*later))
        a, b = (op.Split(x, [1, 1, 1], axis=axis) for x in (self, other))
        return op.Concat(*(a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))), axis=axis)

    axes = [axis for axis, size in enumerate(self.shape) if not known(size != 3)] if dim is None else [dim]
    return along_first(*axes)


@torch_op("aten::_int_mm", trace_only=True)
def aten_int_mm(self: Value, mat2: Value) -> Value:
    """In uint8, because ONNX Runtime's kernels for int8 saturate on some processors."""
    zeros = [const(128 if x.dtype == torch.int8 else 0, torch.uint8) for x in (self, mat2)]
    product = op.MatMulInteger(*(cast(x, torch.uint8) + zero for x, zero in zip((self, mat2), zeros)), *zeros)
    return product * cast(self.size(1) > 0, torch.int32)  # the kernel leaves a sum of nothing unset


@torch_op("aten::_weight_int8pack_mm", trace_only=True, promote=COMMON)
def aten_weight_int8pack_mm(self: TInexact, mat2: Value, scales: TInexact) -> TInexact:
    return (self @ cast(mat2, self.dtype).mT) * scales
