"""Pooling."""

from collections.abc import Sequence

from torchlib.authoring import COMMON, SELECT, TFloat, TReal, op, torch_op


@torch_op("aten::max_pool2d", trace_only=True, promote=SELECT)
def aten_max_pool2d(
    self: TReal,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> TReal:
    return op.MaxPool(
        self,
        kernel_shape=kernel_size,
        strides=stride or kernel_size,
        pads=[*padding, *padding],
        dilations=dilation,
    )[0]


@torch_op("aten::adaptive_avg_pool2d", promote=COMMON, when={"output_size": ((1, 1),)}, keeps_half=True)
def aten_global_avg_pool2d(self: TFloat) -> TFloat:
    return op.ReduceMean(self, [-2, -1])
