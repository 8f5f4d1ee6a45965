"""The shapes, dtypes and layouts that PyTorch gives a call's results for the example, without computing them.

Meta kernels tell all of that, but many are slow Python, and import `torch._dynamo`, which costs a new process
more than a whole export. So where it is cheap, the real kernel runs on small stand-ins instead.
"""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from torchlib._torch import schema_of, storage_id
from torchlib.authoring.overload import arguments_of, name_of
from torchlib.capture.aliasing import base_name

_SMALL = 2**22
"""Up to this many elements, a real kernel is quicker than importing what a meta kernel needs."""
_COPY_SIZES = {
    *("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "einsum", "scaled_dot_product_attention"),
    *("layer_norm", "rms_norm", "batch_norm", "softmax", "log_softmax", "_softmax", "embedding", "dropout"),
    *("sum", "mean", "amax", "amin", "max", "min", "argmax", "any", "all", "var", "std", "cumsum"),
    *("where", "masked_fill", "clone", "_to_copy", "copy", "index", "index_select", "gather", "tril", "triu"),
    *("relu6", "hardtanh", "hardswish", "hardsigmoid", "gelu", "silu", "leaky_relu", "__and__", "__or__"),
    *("zeros_like", "ones_like", "full_like", "rsub", "type_as", "softplus", "elu", "mish", "prelu"),
}
"""Besides the pointwise ones: ops whose results' sizes are all copied from their operands."""


class Example(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    offset: int = 0
    """In memory. For a view, from the start of the op's argument."""
    source: int | None = None
    """Which of the call's tensors this result shares memory with."""
    is_source: bool = False
    """Whether the result is that very tensor, as for `x.to(x.dtype)`."""

    @staticmethod
    def of(x: torch.Tensor) -> "Example":
        return Example(tuple(x.shape), x.stride(), x.dtype, x.storage_offset())

    @staticmethod
    def dense(shape: Sequence[int], dtype: torch.dtype, order: Sequence[int] | None = None) -> "Example":
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], step = step, step * max(shape[axis], 1)
        return Example(tuple(shape), tuple(strides), dtype)

    def admits(self, hints: Sequence[int | None] | None) -> bool:
        """Whether it has these sizes, of which None stands for any."""
        if hints is None or hints == self.shape:
            return True
        return len(hints) == len(self.shape) and all(a in (b, None) for a, b in zip(hints, self.shape))

    @property
    def order(self) -> list[int]:
        """The axes from the slowest in memory to the fastest."""
        return sorted(range(len(self.shape)), key=lambda axis: (-self.strides[axis], self.shape[axis] == 1))

    @property
    def is_dense(self) -> bool:
        """Whether it has neither gaps nor overlaps."""
        dense = Example.dense(self.shape, self.dtype, self.order).strides
        return not all(self.shape) or all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense)
        )

    @property
    def is_row_major(self) -> bool:
        return self.strides == Example.dense(self.shape, self.dtype).strides

    @property
    def span(self) -> int:
        return 1 + sum(max(size - 1, 0) * stride for size, stride in zip(self.shape, self.strides))


Described = tuple[Any, ...]
"""Arguments in hashable form: an Example for a tensor, (list, *items) for a list, else (type, value)."""


def is_random(target: Any, args: Sequence[Any], kwargs: Any) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(target, "tags", ()):
        return False
    arguments = arguments_of(
        name_of(target)
    )  # dropout and attention carry the tag even when they drop nothing
    settings = {a.name: a.default for a in arguments} | dict(zip((a.name for a in arguments), args)) | kwargs
    switches = ("dropout_p", "train", "training", *["dropout"] * ("num_layers" in settings))
    return all(settings.get(name, True) for name in switches)


@functools.cache
def is_pointwise(target: Any) -> bool:
    return torch.Tag.pointwise in target.tags


def _build(described: Any, make: Callable[[Example], Any], device: str) -> Any:
    if type(described) is Example:
        return make(described)
    if described[0] is list:
        return [_build(item, make, device) for item in described[1:]]
    return torch.device(device) if described[0] is torch.device else described[1]


def _tensors(described: Any) -> Iterator[Example]:
    if type(described) is Example:
        yield described
    elif described[0] is list:
        for item in described[1:]:
            yield from _tensors(item)


def describe_results(results: Any, operands: Sequence[torch.Tensor]) -> Any:
    if isinstance(results, list | tuple):
        return [describe_results(item, operands) for item in results]
    if not isinstance(results, torch.Tensor):
        return None
    if results.layout != torch.strided or results.is_quantized:
        return Example.dense(results.shape, results.dtype)
    memory = storage_id(results)
    source = next((at for at, x in enumerate(operands) if storage_id(x) == memory), None)
    offset = 0 if source is None else results.storage_offset() - operands[source].storage_offset()
    return Example(
        tuple(results.shape),
        results.stride(),
        results.dtype,
        offset,
        source,
        any(results is x for x in operands),
    )


def _run(function: Any, target: Any, args: Described, kwargs: Described, device: str, make: Any) -> Any:
    operands: list[torch.Tensor] = []

    def stand_in(example: Example) -> torch.Tensor:
        operands.append(make(example))
        return operands[-1]

    positional = [_build(x, stand_in, device) for x in args]
    named = {name: _build(x, stand_in, device) for name, x in kwargs}
    for argument in schema_of(target).arguments:
        if argument.kwarg_only and argument.name in ("device", "pin_memory"):
            named[argument.name] = torch.device(device) if argument.name == "device" else None
    return describe_results(function(*positional, **named), operands)


def _on_meta(example: Example) -> torch.Tensor:
    return torch.empty(2**40, dtype=example.dtype, device="meta").as_strided(example.shape, example.strides)


def _on_cpu(fill: int) -> Callable[[Example], torch.Tensor]:
    def make(example: Example) -> torch.Tensor:
        memory = torch.full([example.span], fill, dtype=example.dtype, device="cpu")
        return memory.as_strided(example.shape, example.strides)

    return make


def _in_miniature(target: Any, args: Described, kwargs: Described) -> Any:
    """With 2, 3, 4, ... in place of the distinct sizes, for an op that only copies sizes."""
    labels = {0: 0, 1: 1}
    label = lambda size: labels.setdefault(size, len(labels))

    def shrink(example: Example) -> torch.Tensor:
        shape = [*map(label, example.shape)]
        stored = Example.dense(
            [n if step else min(n, 1) for n, step in zip(shape, example.strides)],
            example.dtype,
            example.order,
        )
        return _on_cpu(int(is_pointwise(target)))(stored).expand(shape)

    def restore(result: Any) -> Any:
        if not isinstance(result, Example):
            return result and [*map(restore, result)]
        sizes = list(labels)
        return Example.dense([sizes[n] for n in result.shape], result.dtype, result.order)._replace(
            source=result.source, is_source=result.is_source
        )

    if base_name(target) in ("layer_norm", "rms_norm"):
        args = (args[0], (list, *((int, label(size)) for _, size in args[1][1:])), *args[2:])
    return restore(_run(target, target, args, kwargs, "cpu", shrink))


def _convolution(target: Any) -> Callable[..., torch.Tensor]:
    def results(
        x: torch.Tensor, kernel: torch.Tensor, bias: Any = None, *args: Any, **kwargs: Any
    ) -> torch.Tensor:
        """A batch of nothing has the shape. As on the CPU, channels come last if they do in an operand."""
        hollow: Any = lambda y: (
            y if y is None else torch.zeros((), dtype=y.dtype, device="cpu").expand(y.shape)
        )
        is_batched = x.dim() == kernel.dim()
        nothing = torch.empty([0, *x.shape[is_batched:]], dtype=x.dtype, device="cpu")
        y = target(nothing, hollow(kernel).contiguous(), hollow(bias), *args, **kwargs)
        last = [0, *range(2, kernel.dim()), 1]
        is_last = x.dim() == kernel.dim() > 3 and any(
            Example.of(z).order == last and z.stride(1) < z.stride(-1) for z in (x, kernel)
        )
        example = Example.dense([*x.shape[:is_batched], *y.shape[1:]], y.dtype, last if is_last else None)
        return _on_meta(example)

    return results


def _by_planes(target: Any) -> Callable[..., torch.Tensor]:
    def results(x: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        """Pooling and resizing treat all channels of all pictures alike, so a few are enough."""
        few = Example.dense(
            [*(min(size, 2) for size in x.shape[:2]), *x.shape[2:]], x.dtype, Example.of(x).order
        )
        y = target(_on_cpu(0)(few), *args, **kwargs)
        return _on_meta(Example.dense([*x.shape[:2], *y.shape[2:]], y.dtype, Example.of(y).order))

    return results


def _recurrent(x: torch.Tensor, state: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    """PyTorch would run the layer step by step."""
    *_, is_bidirectional, is_batch_first = options
    parts = state if isinstance(state, list) else [state]
    x = x.transpose(0, int(is_batch_first))  # time comes first in memory
    steps = x.new_empty([*x.shape[:-1], parts[0].shape[-1] * (1 + is_bidirectional)])
    return steps.transpose(0, int(is_batch_first)), *(part.new_empty(part.shape) for part in parts)


def _shortcut(target: Any, operands: Sequence[Example]) -> Callable[..., Any] | None:
    name = name_of(target).removeprefix("aten::")
    if re.fullmatch(r"(lstm|gru|rnn_tanh|rnn_relu)\.input", name):
        return _recurrent
    if re.match(r"conv(_transpose)?\dd", name):
        return _convolution(target)
    planar = re.match(r"((adaptive_)?(avg|max)_pool|upsample_[a-z]+)(\d)d(\.vec)?$", name)
    return _by_planes(target) if planar and len(operands[0].shape) == 2 + int(planar[4]) else None


def results_of(
    target: Any, args: Described, kwargs: Described, elements: float, draws: bool, autocast: Any
) -> Any:
    """An Example for each tensor that the call gives. None if only the real values can tell.

    `elements` is about how many the results hold, or infinite if the translation could not tell.
    """
    allowed = elements < math.inf and (autocast or elements <= _SMALL) and not draws
    return _results_of(target, args, kwargs, bool(allowed), draws, torch.get_default_dtype(), autocast)


@functools.lru_cache(maxsize=1 << 14)
def _results_of(
    target: Any, args: Described, kwargs: Described, may_run: bool, draws: bool, _dtype: Any, autocast: Any
) -> Any:
    operands = [*_tensors((list, *args, *(x for _, x in kwargs)))]
    is_view = any(result.alias_info for result in schema_of(target).returns)
    ways: list[Callable[[], Any]] = []
    if target.namespace == "aten" and not is_view and not draws:
        if shortcut := _shortcut(target, operands):
            ways.append(lambda: _run(shortcut, target, args, kwargs, "meta", _on_meta))
        if (is_pointwise(target) or base_name(target) in _COPY_SIZES) and not (
            base_name(target) in ("index", "where") and _selects(args)
        ):
            ways.append(lambda: _in_miniature(target, args, kwargs))
        if may_run and (sum(x.span for x in operands) <= _SMALL or autocast):
            ways.append(lambda: _run(target, target, args, kwargs, "cpu", _on_cpu(0)))
    ways.append(lambda: _run(target, target, args, kwargs, "meta", _on_meta))
    for way in ways:
        # An error that is the model's own shows when the op really runs.
        with contextlib.suppress(Exception), torch.autocast("cpu", autocast, autocast is not None, False):
            return way()
    return None


def _selects(args: Described) -> bool:
    """`x[mask]` and `where(mask)`, whose sizes depend on values."""
    return len(args) == 1 or (len(args) == 2 and any(x.dtype.itemsize == 1 for x in _tensors(args[1])))
