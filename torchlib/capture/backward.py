"""The backward ops of convolution, pooling and resizing, for which PyTorch has no decomposition."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
Ints = Sequence[int]


def _each(numbers: Ints, count: int) -> list[int]:
    return [*numbers] * (count // len(numbers))


def _spread(
    y: Tensor, kernel: Tensor, like: Tensor, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Tensor:
    """A transposed convolution of the size of `like`, whose last elements no window may have reached."""
    count = y.dim() - 2
    whole = aten.convolution(y, kernel, None, stride, [0] * count, dilation, True, [0] * count, groups)
    edges = [(-pad, size + pad - has) for size, has, pad in zip(like.shape[2:], whole.shape[2:], padding)]
    return aten.constant_pad_nd(whole, [edge for pair in reversed(edges) for edge in pair])


def _kernel_gradient(
    x: Tensor, y: Tensor, kernel: Tensor, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Tensor:
    """The input, convolved with the output's gradient. Batch and channels change places."""
    swapped = x.unflatten(1, (groups, -1)).movedim(2, 0).transpose(1, 2).flatten(1, 2)
    result = aten.convolution(swapped, y.transpose(0, 1), None, dilation, padding, stride, False, [0], groups)
    return result.transpose(0, 1)[(..., *map(slice, kernel.shape[2:]))]


def _convolution(
    y: Tensor,
    x: Tensor,
    kernel: Tensor,
    _bias_sizes: Any,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    is_transposed: bool,
    _output_padding: Ints,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    settings: Any = *(_each(numbers, x.dim() - 2) for numbers in (stride, padding, dilation)), groups
    of_input = lambda: _spread(y, kernel, x, *settings)
    if is_transposed:
        of_input = lambda: aten.convolution(y, kernel, None, *settings[:3], False, [0], groups)[
            (..., *map(slice, x.shape[2:]))
        ]
    of_kernel = lambda: _kernel_gradient(*((y, x) if is_transposed else (x, y)), kernel, *settings)
    of_bias = lambda: y.sum([0, *range(2, y.dim())])
    return tuple(of() if is_wanted else None for of, is_wanted in zip((of_input, of_kernel, of_bias), wanted))


def _max_pool(count: int, y: Tensor, x: Tensor, *settings: Any) -> Tensor:
    """The last argument has the place of each maximum."""
    flat = lambda z: z.flatten(-count)
    return flat(torch.zeros_like(x)).scatter_add(-1, flat(settings[-1]), flat(y)).view_as(x)


def _average_pool(
    count: int, y: Tensor, x: Tensor, kernel: Ints, stride: Ints, padding: Ints, *others: Any
) -> Tensor:
    pool, planes = getattr(aten, f"avg_pool{count}d"), lambda z: z.flatten(0, -count - 1)[:, None]
    ones, window = x.new_ones(1, 1, *x.shape[-count:]), x.new_ones(1, 1, *_each(kernel, count))
    shares = pool(ones, kernel, stride, padding, *others) / pool(
        ones, kernel, stride, padding, *others[:2], 1
    )
    settings = _each(stride or kernel, count), _each(padding, count), [1] * count
    return _spread(planes(y) * shares, window, planes(x), *settings, 1).view_as(x)


def _axis_by_axis(y: Tensor, sizes: Ints, forward: Callable[[Tensor, list[Any], int], Tensor]) -> Tensor:
    """For an op that is linear along each of the last axes. Its matrix is what it makes of the identity."""
    for at, size in enumerate(sizes):
        along = lambda n, at=at: [n if axis == at else 1 for axis in range(len(sizes))]
        identity = torch.eye(size, dtype=y.dtype, device=y.device).view(1, size, *along(size))
        matrix = forward(identity, along(y.shape[at - len(sizes)]), at)[0].flatten(1)
        y = (y.movedim(at - len(sizes), -1) @ matrix.T).movedim(-1, at - len(sizes))
    return y


def _adaptive_average_pool(count: int, y: Tensor, x: Tensor) -> Tensor:
    return _axis_by_axis(
        y, x.shape[-count:], lambda z, shape, _: getattr(aten, f"_adaptive_avg_pool{count}d")(z, shape)
    )


def _resize(name: str, y: Tensor, _output_size: Ints, input_size: Ints, *settings: Any) -> Tensor:
    count, flags = y.dim() - 2, int("nearest" not in name)
    scales = [*settings[flags:], *[None] * count][:count]
    only = lambda at: [scale if axis == at else None for axis, scale in enumerate(scales)]
    resize = lambda z, shape, at: getattr(aten, name).default(z, shape, *settings[:flags], *only(at))
    return _axis_by_axis(y, input_size[2:], resize)


RESIZES = (
    *(f"{kind}{count}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for count in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
)
_BY_COUNT: dict[str, Any] = {
    "max_pool{}d_with_indices": _max_pool,
    "adaptive_max_pool{}d": _max_pool,
    "avg_pool{}d": _average_pool,
    "_adaptive_avg_pool{}d": _adaptive_average_pool,
}
_BY_NAME: dict[str, Callable[..., Any]] = {
    "convolution": _convolution,
    **{
        name.format(n): functools.partial(function, n) for name, function in _BY_COUNT.items() for n in (2, 3)
    },
    **{name: functools.partial(_resize, name) for name in RESIZES},
}
BACKWARD = {getattr(aten, f"{name}_backward").default: function for name, function in _BY_NAME.items()}
