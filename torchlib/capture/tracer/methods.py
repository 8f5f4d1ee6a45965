"""The torch functions and tensor methods that PyTorch would answer from the example, without an ATen call."""

import functools
import math
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import redispatch_function

from torchlib._torch import is_in_transform, untraced
from torchlib.capture.tracer import derivatives, indexing, writes
from torchlib.capture.tracer.numbers import ACTIVE, SYMBOLIC, Bool, Depends, Number, active, node_of, wrap
from torchlib.capture.tracer.squeezing import Squeezed
from torchlib.capture.tracer.tensor import Traced, shape_of
from torchlib.graph.value import Value

aten = torch.ops.aten
_CHANNELS_LAST_RANKS = {torch.channels_last: 4, torch.channels_last_3d: 5}
HANDLERS: dict[Any, Callable[..., Any]] = {}


def _handles(*functions: Any) -> Callable[[Any], Any]:
    """A string names a method or a property of tensors.

    Traced tensors get those as their own too, because a tensor subclass's code runs with the mode off.
    """

    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        for function in functions:
            if isinstance(function, str):
                original = getattr(Tensor, function)
                is_property = isinstance(original, types.GetSetDescriptorType)
                key = original.__get__ if is_property else original
                method = _while_tracing(handler, key)
                setattr(
                    Traced,
                    function,
                    property(method, original.__set__) if is_property else method,
                )
                function = key
            HANDLERS[function] = handler
        return handler

    return register


def _while_tracing(handler: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Traced, *args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get() is None:
            return original(self.outlived(), *args, **kwargs)
        return handler(self, *args, **kwargs)

    method.__name__ = original.__name__
    return method


def _natively(function: Any, *args: Any, **kwargs: Any) -> Any:
    return active().functions.call(lambda: redispatch_function(function, (), args, kwargs), (), {})


_handles("shape")(shape_of)
_handles("__getitem__")(indexing.get_item)
_handles("__setitem__")(indexing.set_item)


@_handles("size", aten.sym_size.int, aten.sym_size.default, aten.sym_size)
def _size(x: Tensor, dim: int | None = None) -> Any:
    return shape_of(x) if dim is None else shape_of(x)[dim]


@_handles(torch.nn.functional.instance_norm)
def _instance_norm(
    input: Tensor,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """The Python function also rejects a single pixel. At dynamic sizes that check outweighs the layer."""
    return torch.instance_norm(
        input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps, False
    )


@_handles("numel", "nelement", torch.numel, aten.sym_numel.default, aten.sym_numel)
def _numel(input: Tensor) -> Any:
    return math.prod(shape_of(input))


@_handles("nbytes")
def _nbytes(x: Tensor) -> Any:
    return _numel(x) * x.dtype.itemsize


@_handles("dim", "ndim", "ndimension")
def _rank(x: Tensor) -> int:
    is_sure = isinstance(x, Traced) and type(x.cell) is not Squeezed
    return len(x.example.shape if is_sure else shape_of(x))


def _about_layout(function: Any, x: Tensor, ask: Callable[[Any, Any], Any]) -> Any:
    tracer = active()
    if not isinstance(x, Traced):
        return _natively(function, x)
    with untraced():
        tracer.sizes_of(x)
        return ask(tracer.layout, x.cell)


def _layout_number(value: Any, recipe: Any) -> Any:
    if not isinstance(value, Value):
        return value
    return wrap(Number(value, value.hint if value.dtype == torch.int64 else None, Depends.SIZES, recipe))


@_handles("stride", aten.sym_stride.int)
def _stride(x: Tensor, dim: int | None = None) -> Any:
    strides = _about_layout(Tensor.stride, x, lambda layout, cell: layout.strides(cell))
    numbers = tuple(_layout_number(n, (Tensor.stride, (x, axis))) for axis, n in enumerate(strides))
    return numbers if dim is None else numbers[dim]


@_handles("storage_offset", aten.sym_storage_offset.default)
def _storage_offset(x: Tensor) -> Any:
    offset = _about_layout(
        Tensor.storage_offset, x, lambda layout, cell: layout.offset(cell) + cell.base.example.offset
    )
    return _layout_number(offset, (Tensor.storage_offset, (x,)))


@_handles("is_contiguous")
def _is_contiguous(x: Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> Any:
    if not isinstance(x, Traced):
        return _natively(Tensor.is_contiguous, x, memory_format=memory_format)
    if x.dim() != _CHANNELS_LAST_RANKS.get(memory_format, x.dim()):
        return False
    order = [0, *range(2, x.dim()), 1] if memory_format in _CHANNELS_LAST_RANKS else None
    value = _about_layout(Tensor.is_contiguous, x, lambda layout, cell: layout.is_contiguous(cell, order))
    in_example = lambda real: Tensor.is_contiguous(real, memory_format=memory_format)
    with untraced():
        hint = in_example(torch.empty_strided(x.example.shape, x.example.strides, device="meta"))
    return wrap(Number(value, hint, Depends.SIZES, (in_example, (x,))))


@_handles("contiguous")
def _contiguous(x: Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> Tensor:
    named = {} if memory_format == torch.contiguous_format else {"memory_format": memory_format}
    return aten.contiguous.default(x, **named)


@_handles("data")
def _data(x: Tensor) -> Tensor:
    return aten.detach.default(x)


@_handles(Tensor.data.__set__)
def _set_data(x: Tensor, other: Tensor) -> None:
    tracer, alias = active(), aten.detach.default(other)
    if not isinstance(x, Traced):
        aten.copy_.default(x, alias)
        return
    with untraced():
        writes.rebind(tracer, x, alias)
        tracer.note_alias(x, alias)


def _giving_a_number(target: Any) -> Callable[..., Any]:
    """Through the dispatcher, the result would have to be a plain bool."""
    return lambda *args, **kwargs: active().call(target, args, kwargs)


_handles("equal", torch.equal)(_giving_a_number(aten.equal.default))
_handles("allclose", torch.allclose)(_giving_a_number(aten.allclose.default))
_handles("is_same_size", torch.is_same_size)(_giving_a_number(aten.is_same_size.default))
_handles("is_nonzero", torch.is_nonzero)(_giving_a_number(aten.is_nonzero.default))


@_handles("item", aten.item.default, aten._local_scalar_dense.default)
def _item(x: Tensor) -> Any:
    if is_in_transform() and not isinstance(x, Traced):
        return _natively(Tensor.item, x)
    with untraced():
        if (count := math.prod(active().cell_of(x).example.shape)) != 1 and not active().is_off_example():
            raise RuntimeError(f"a Tensor with {count} elements cannot be converted to Scalar")
    return active().call(aten.item.default, (x,), {})


@_handles("__bool__")
def _bool(x: Tensor) -> bool:
    return active().questions.test(node_of(_item(x if x.dtype == torch.bool else x != 0)), x)


_handles("__int__")(lambda x: int(_item(x)))
_handles("__float__")(lambda x: float(_item(x)))
_handles("__index__")(lambda x: _item(x).__index__())


@_handles("tolist")
def _tolist(x: Tensor) -> Any:
    if _is_constant(x):
        return _read_constant(x, "tolist")
    return [_tolist(x[at]) for at in range(len(x))] if x.dim() else _item(x)


def _is_constant(x: Tensor) -> bool:
    return active().cell_of(x).base.depends == Depends.NOTHING


def _read_constant(x: Tensor, method: str, *args: Any, **kwargs: Any) -> Any:
    real = active().real(x)
    with untraced():
        return getattr(real, method)(*args, **kwargs)


def _reading_memory(name: str) -> Callable[..., Any]:
    def read(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not _is_constant(x):
            active().refuse(
                f"Tensor.{name} takes data out of PyTorch, where the trace can't follow", "Use torch ops."
            )
        return _read_constant(x, name, *args, **kwargs)

    return read


for _name in ("numpy", "__array__", "__dlpack__"):
    _handles(_name)(_reading_memory(_name))


@_handles("data_ptr")
def _data_ptr(x: Tensor) -> Any:
    """Models compare these to tell whether two tensors are one."""
    if not isinstance(x, Traced):
        return _natively(Tensor.data_ptr, x)
    real = next((y for y, cell in active().held.values() if cell is x.cell.base), None)
    return (
        id(x.cell.base) << 16 if real is None else _data_ptr(real)
    ) + x.storage_offset() * x.dtype.itemsize


@_handles("__format__", Tensor.__repr__)
def _text(x: Tensor, *args: Any, **kwargs: Any) -> str:
    if args and args[0] and not x.dim():  # as in f"{loss:.3f}"
        return format(_item(x), args[0])
    with untraced():
        shape = tuple(x.example.shape if isinstance(x, Traced) else x.shape)
        return f"tensor(..., size={shape}, dtype={x.dtype})"


@_handles("__deepcopy__")
def _deepcopy(x: Tensor, memo: dict[int, Any]) -> Tensor:
    return memo.setdefault(id(x), x.clone())


for _function in (torch.autograd.grad, torch.autograd.backward, Tensor.backward, torch._make_dual):
    _handles(_function)(functools.partial(derivatives.differentiate, _function))


def _wanting_gradients(function: Any, x: Tensor, requires_grad: bool = True) -> Any:
    active().wants_gradients |= requires_grad
    return _natively(function, x, requires_grad)


def _asking_autograd(function: Any, x: Tensor) -> Any:
    """Below autograd no result requires a gradient, which `jacobian` would take for a derivative of zero."""
    if active().wants_gradients:
        derivatives.need_autograd()
    return _natively(function, x)


for _function in (Tensor.requires_grad_, Tensor.requires_grad.__set__):
    _handles(_function)(functools.partial(_wanting_gradients, _function))
for _function in (Tensor.requires_grad.__get__, Tensor.grad_fn.__get__):
    _handles(_function)(functools.partial(_asking_autograd, _function))


@_handles(torch._assert)
def _assert(condition: Any, message: str) -> None:
    condition = _item(condition != 0) if isinstance(condition, Tensor) else condition
    if not (node_of(condition).expect_true() if isinstance(condition, torch.SymBool) else condition):
        raise AssertionError(message)


def _from_data(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`torch.tensor([n, m])`, whose C++ would take the example's numbers."""

    def stacked(data: Any, **options: Any) -> Tensor:
        if isinstance(data, list | tuple):
            return torch.stack([stacked(item, **options) for item in data])
        return (
            data.reshape(()).to(**options)
            if isinstance(data, Tensor)
            else torch.scalar_tensor(data, **options)
        )

    def make(*args: Any, **kwargs: Any) -> Tensor:
        at = int(function is Tensor.new_tensor)
        data = args[at] if len(args) > at else kwargs.get("data")
        if isinstance(data, Tensor) or not any(map(_is_traced, _items(data))):
            return _natively(function, *args, **kwargs)
        kinds = [
            x.dtype if isinstance(x, Tensor) else _DEFAULTS.get(x.__class__) or torch.get_default_dtype()
            for x in _items(data)
        ]
        like: Any = args[0] if at else None
        dtype = kwargs.get("dtype") or (like.dtype if at else functools.reduce(torch.promote_types, kinds))
        return stacked(data, dtype=dtype, device=kwargs.get("device") or (like.device if at else None))

    return make


_DEFAULTS = {bool: torch.bool, Bool: torch.bool, int: torch.int64}


def _items(data: Any) -> list[Any]:
    return [x for item in data for x in _items(item)] if isinstance(data, list | tuple) else [data]


def _is_traced(x: Any) -> bool:
    return isinstance(x, (Tensor, *SYMBOLIC))


for _function in (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor):
    _handles(_function)(_from_data(_function))
