"""PyTorch's eager int8 tensors and modules, as QuantizeLinear and DequantizeLinear around float ops."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchlib._torch import decomposed_quantization_ops, pytree, untraced
from torchlib.capture.tracer import control_flow
from torchlib.capture.tracer.numbers import active

F = torch.nn.functional
_STORED_AS = {torch.quint8: torch.uint8, torch.qint8: torch.int8}
_KEEP_THE_GRID = {
    *(
        "relu",
        "relu6",
        "hardtanh",
        "clamp",
        "dropout",
        "interpolate",
        "mean",
        "pad",
        "clone",
        "contiguous",
        "detach",
    ),
    *(f"{kind}_pool{count}d" for kind in ("max", "avg", "adaptive_avg") for count in (1, 2, 3)),
    *(
        "view",
        "reshape",
        "flatten",
        "squeeze",
        "unsqueeze",
        "permute",
        "transpose",
        "t",
        "expand",
        "__getitem__",
    ),
    *(
        "chunk",
        "split",
        "cat",
        "stack",
        "pixel_shuffle",
        "channel_shuffle",
        "leaky_relu",
        "max_pool2d_with_indices",
    ),
}
"""Functions whose result has the scale and the zero point of their first argument."""
_FIXED_GRIDS = {"sigmoid": (1 / 256, 0), "hardsigmoid": (1 / 256, 0), "tanh": (2 / 256, 128)}
_ABOUT_THE_SHAPE = ("shape", "size", "dim", "ndim", "numel", "device", "is_nested")


@dataclasses.dataclass(eq=False)
class Quantized:
    """A tensor of whole numbers, which stand for `(levels - zero_point) * scale`."""

    levels: Tensor
    scale: float
    zero_point: int
    dtype: torch.dtype
    is_quantized = True

    def dequantize(self) -> Tensor:
        ops, limits = decomposed_quantization_ops(), torch.iinfo(self.levels.dtype)
        return ops.dequantize_per_tensor(
            self.levels, self.scale, self.zero_point, limits.min, limits.max, self.levels.dtype
        )

    def int_repr(self) -> Tensor:
        return self.levels.clone()

    def q_scale(self) -> float:
        return self.scale

    def q_zero_point(self) -> int:
        return self.zero_point

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(Tensor, name):
            raise AttributeError(name)
        if name in _ABOUT_THE_SHAPE:
            return getattr(self.levels, name)
        return lambda *args, **kwargs: self.__torch_function__(
            getattr(Tensor, name), (), (self, *args), kwargs
        )

    def __getitem__(self, key: Any) -> "Quantized":
        return dataclasses.replace(self, levels=self.levels[key])

    @classmethod
    def __torch_function__(cls, function: Any, _kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = function.__name__.partition(".")[0], dict(kwargs or {})
        first = next(x for x in pytree.tree_leaves((args, kwargs)) if type(x) is Quantized)
        if name == "dequantize":
            return first.dequantize()
        if name == "relu_" or kwargs.get("inplace"):
            kwargs, function = kwargs | {"inplace": False}, F.relu if name == "relu_" else function
            first.levels.copy_(cls.__torch_function__(function, (), args, kwargs).levels)
            return first
        if name not in _KEEP_THE_GRID and name not in _FIXED_GRIDS:
            refuse(name)
        args, kwargs = pytree.tree_map_only(Quantized, Quantized.dequantize, (args, kwargs))
        scale, zero_point = _FIXED_GRIDS.get(name, (first.scale, first.zero_point))
        zero_point -= 128 * (name in _FIXED_GRIDS and first.dtype == torch.qint8)
        requantize = lambda y: quantize(y, scale, zero_point, first.dtype) if y.is_floating_point() else y
        return pytree.tree_map_only(Tensor, requantize, function(*args, **kwargs))


def refuse(name: str) -> None:
    advice = "Dequantise before it, or quantise the float model with torchao or after the export."
    active().refuse(f"{name} of eager quantised tensors has no translation", advice)


def _number(x: Any) -> Any:
    """The scale and the zero point are buffers of some modules."""
    if not isinstance(x, Tensor):
        return x
    real = active().real(x)
    with untraced():
        return real.item()


def quantize(input: Tensor, scale: Any, zero_point: Any, dtype: torch.dtype) -> Quantized:
    if dtype not in _STORED_AS:
        refuse(str(dtype))
    scale, zero_point, limits = (
        float(_number(scale)),
        int(_number(zero_point)),
        torch.iinfo(_STORED_AS[dtype]),
    )
    levels = decomposed_quantization_ops().quantize_per_tensor(
        input, scale, zero_point, limits.min, limits.max, _STORED_AS[dtype]
    )
    return Quantized(levels, scale, zero_point, dtype)


def _unpacked(packed: Any) -> tuple[Tensor, Tensor | None]:
    """A layer's weight, dequantised in the graph, and its bias."""
    tracer, ops = active(), decomposed_quantization_ops()
    if id(packed) not in tracer.unpacked:
        with untraced():
            tracer.unpacked[id(packed)] = _, levels, bias, _ = packed, *_parts(packed)
        prefix = f"{tracer.locate().module}.".lstrip(".")
        named = {f"{prefix}weight": levels, f"{prefix}bias": bias}
        tracer.names |= {id(x): (name, True) for name, x in named.items() if x is not None}
    _, levels, bias, grid = tracer.unpacked[id(packed)]
    dequantize = ops.dequantize_per_channel if len(grid) > 2 else ops.dequantize_per_tensor
    return dequantize(levels, *grid, -128, 127, torch.int8) if grid else levels, bias


def _parts(packed: Any) -> tuple[Tensor, Tensor | None, tuple[Any, ...]]:
    """The weight's whole numbers, the bias, and the scales and zero points. A float16 weight has none."""
    weight, bias = packed.unpack() if hasattr(packed, "stride") else torch.ops.quantized.linear_unpack(packed)
    if not weight.is_quantized:
        return weight, bias, ()
    if weight.qscheme() == torch.per_tensor_affine:
        return weight.int_repr(), bias, (weight.q_scale(), weight.q_zero_point())
    grid = weight.q_per_channel_scales().float(), weight.q_per_channel_zero_points()
    return weight.int_repr(), bias, (*grid, weight.q_per_channel_axis())


def _convolution(x: Tensor, packed: Any) -> Tensor:
    weight, bias = _unpacked(packed)
    settings = [packed.stride(), packed.padding(), packed.dilation(), packed.output_padding()]
    if x.dim() < weight.dim():  # a 1-d layer is packed as a 2-d one
        weight, settings = weight.squeeze(2), [numbers[1:] for numbers in settings]
    return torch.convolution(x, weight, bias, *settings[:3], packed.transpose(), settings[3], packed.groups())


def _rounded_on_its_own_range(x: Tensor, reduce_range: bool) -> Tensor:
    """As a dynamically quantised layer treats its input."""
    most = 127 if reduce_range else 255
    low, high = torch.cat([x.flatten(), x.new_zeros(1)]).aminmax()
    scale = (high.double() - low.double()) / most
    scale = torch.where(scale == 0, 0.1, scale.clamp(min=6.1e-5))
    zero_point = (-low / scale).round().clamp(0, most).int()
    return torch.fake_quantize_per_tensor_affine(x, scale.float(), zero_point, 0, 255)


def _linear_dynamic(x: Tensor, packed: Any, reduce_range: bool = False) -> Tensor:
    return F.linear(_rounded_on_its_own_range(x, reduce_range), *_unpacked(packed))


def _lstm_step(of_input: Tensor, of_state: Tensor, _h: Tensor, c: Tensor) -> list[Tensor]:
    entering, kept, new, leaving = (of_input + of_state).chunk(4, -1)
    c = kept.sigmoid() * c + entering.sigmoid() * new.tanh()
    return [leaving.sigmoid() * c.tanh(), c]


def _gru_step(of_input: Tensor, of_state: Tensor, h: Tensor) -> list[Tensor]:
    (a, b, c), (p, q, r) = of_input.chunk(3, -1), of_state.chunk(3, -1)
    new = (c + (a + p).sigmoid() * r).tanh()
    return [(h - new) * (b + q).sigmoid() + new]


def _one_direction(
    step: Callable[..., list[Tensor]], x: Tensor, state: list[Tensor], layer: Any
) -> list[Tensor]:
    """The last state, then the outputs. The state is rounded anew in each step, so no native op will do."""
    with untraced():
        kind, _, _, flags, (for_input, for_state) = layer.__getstate__()[0]
    linear = (
        _IN_FLOATS["linear"]
        if "fp16" in kind
        else functools.partial(_linear_dynamic, reduce_range=any(flags))
    )

    def body(*operands: Tensor) -> list[Tensor]:
        *before, of_input = operands
        after = step(of_input, linear(before[0], for_state), *before)
        return [*after, after[0]]

    return control_flow.scan(active(), body, state, [linear(x, for_input)], ())


def _recurrent(
    step: Any, x: Tensor, state: Any, layers: Any, *settings: Any, **options: Any
) -> tuple[Tensor, ...]:
    if len(settings) != 6 or not options.get("use_dynamic", True):
        refuse("a recurrent layer on packed sequences")
    *_, is_bidirectional, is_batch_first = settings
    x, states = x.transpose(0, int(is_batch_first)), [state] if torch.is_tensor(state) else state
    lasts: list[Any] = []
    for first in range(0, len(layers), 1 + is_bidirectional):
        outputs: list[Tensor] = []
        for at in range(first, first + 1 + is_bidirectional):
            ordered = lambda y, is_backward=at > first: y.flip(0) if is_backward else y
            *last, y = _one_direction(step, ordered(x), [part[at] for part in states], layers[at])
            outputs, lasts = [*outputs, ordered(y)], [*lasts, last]
        x = torch.cat(outputs, -1)
    return x.transpose(0, int(is_batch_first)), *map(torch.stack, zip(*lasts))


def _observed(x: Tensor, is_observing: Tensor, is_rounding: Tensor, *args: Any) -> Tensor:
    """The fake quantisation of a model from quantisation-aware training."""
    _, _, scale, zero_point, _, least, most, axis, is_per_channel = args[:9]
    if is_observing.item():
        active().refuse(
            "its quantisation observers are still on", "Apply torch.ao.quantization.disable_observer."
        )
    if not is_rounding.item():
        return x.clone()
    if is_per_channel:
        return torch.fake_quantize_per_channel_affine(x, scale, zero_point, axis, least, most)
    return torch.fake_quantize_per_tensor_affine(x, scale, zero_point, least, most)


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, eps: float) -> Tensor:
    return F.batch_norm(x, mean, variance, weight, bias, eps=eps)


_IN_FLOATS: dict[str, Callable[..., Tensor]] = {
    "linear": lambda x, packed: F.linear(x, *_unpacked(packed)),
    **{f"conv{kind}{count}d": _convolution for kind in ("", "_transpose") for count in (1, 2, 3)},
    **{f"batch_norm{count}d": _batch_norm for count in (1, 2, 3)},
    **{
        "add": torch.add,
        "mul": torch.mul,
        "matmul": torch.matmul,
        "cat": torch.cat,
        "softmax": torch.softmax,
    },
    **{
        "hardswish": F.hardswish,
        "sigmoid": torch.sigmoid,
        "layer_norm": F.layer_norm,
        "group_norm": F.group_norm,
    },
    "leaky_relu": lambda x, slope, _inplace: F.leaky_relu(x, slope),
}
"""The ops whose last two arguments are the scale and the zero point of their result."""
_OF_FLOATS: dict[str, Callable[..., Tensor]] = {
    "linear_dynamic": _linear_dynamic,
    "linear_dynamic_fp16": _IN_FLOATS["linear"],
}


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((torch.quantize_per_tensor, torch.ops.aten.quantize_per_tensor.default), quantize),
    torch.ops.aten.quantized_lstm: functools.partial(_recurrent, _lstm_step),
    torch.ops.aten.quantized_gru: functools.partial(_recurrent, _gru_step),
    torch.fused_moving_avg_obs_fake_quant: _observed,
}
"""Those that take float tensors."""


def call(name: str, *args: Any, **kwargs: Any) -> Any:
    """An op of `torch.ops.quantized`."""
    if name == "relu6":
        return F.hardtanh(args[0], 0, 6, *args[1:], **kwargs)
    plain = name if name == "leaky_relu" else name.replace("_relu", "")
    activation = F.relu if plain != name else lambda y: y
    if plain in _OF_FLOATS:
        return activation(_OF_FLOATS[plain](*args, **kwargs))
    if plain not in _IN_FLOATS or (plain in ("add", "mul") and type(args[1]) is not Quantized):
        refuse(f"quantized::{name}")
    *operands, scale, zero_point = (
        *args,
        *(kwargs[key] for key in sorted(kwargs, key=lambda key: ("scale" in key) + 2 * ("zero" in key))),
    )
    first = next(x for x in pytree.tree_leaves(operands) if type(x) is Quantized)
    floats = pytree.tree_map_only(Quantized, Quantized.dequantize, operands)
    return quantize(activation(_IN_FLOATS[plain](*floats)), scale, zero_point, first.dtype)
