"""Sparse matrices: those that the model holds, and those that it makes by `sparse_coo_tensor`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchlib._torch import untraced
from torchlib.capture.tracer.numbers import active


class Coordinates:
    """A sparse tensor as the places and the values of its entries. Entries at one place add up."""

    is_sparse, layout = True, torch.sparse_coo

    def __init__(self, places: Tensor, entries: Tensor, shape: Any) -> None:
        self.places, self.entries, self.shape = places, entries, torch.Size(shape)
        self.dtype, self.device = entries.dtype, entries.device

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def to_dense(self) -> Tensor:
        return self.entries.new_zeros(self.shape).index_put(
            tuple(self.places.unbind()), self.entries, accumulate=True
        )

    def t(self) -> "Coordinates":
        return Coordinates(self.places.flip(0), self.entries, self.shape[::-1])

    def coalesce(self) -> "Coordinates":
        """Nothing that could tell the difference is offered."""
        return self

    to_sparse_csr = coalesce
    T = property(t)

    def mm(self, dense: Tensor) -> Tensor:
        if len(self.shape) != 2 or type(dense) is Coordinates or dense.dim() > 2:
            return self.to_dense() @ dense
        rows, columns = self.places.unbind()
        terms = dense[columns] * self.entries.view(-1, *[1] * (dense.dim() - 1))
        return terms.new_zeros(self.shape[0], *dense.shape[1:]).index_add(0, rows, terms)

    matmul = __matmul__ = mm

    def mul(self, factor: Any) -> "Coordinates":
        if (torch.is_tensor(factor) and factor.dim()) or type(factor) is Coordinates:
            _refuse("an elementwise product")
        return Coordinates(self.places, self.entries * factor, self.shape)

    __mul__ = __rmul__ = mul

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(Tensor, name):
            raise AttributeError(name)
        _refuse(name)

    @classmethod
    def __torch_function__(cls, function: Any, _kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (
            FUNCTIONS[function](*args, **kwargs or {})
            if function in FUNCTIONS
            else _refuse(function.__name__)
        )


def _refuse(name: str) -> None:
    active().refuse(f"{name} of a sparse tensor has no translation", "Call to_dense() first.")


def _coordinates(x: Any) -> Any:
    """Any other tensor stays as it is."""
    if not is_sparse(x) or type(x) is Coordinates:
        return x
    tracer = active()
    if id(x) not in tracer.unpacked:
        with untraced():
            whole, name = x.detach().to_sparse_coo().coalesce(), tracer.names.get(id(x), ("sparse",))[0]
            tracer.unpacked[id(x)] = x, whole.indices().clone(), whole.values().clone()
        tracer.names |= {
            id(part): (f"{name}.{word}", True)
            for part, word in zip(tracer.unpacked[id(x)][1:], ("indices", "values"))
        }
    _, places, entries = tracer.unpacked[id(x)]
    return Coordinates(places, entries, x.shape)


def is_sparse(x: Any) -> bool:
    if type(x) in (Tensor, torch.nn.Parameter):
        with untraced():
            return x.layout != torch.strided
    return type(x) is Coordinates


def _product(a: Any, b: Any) -> Tensor:
    a, b = _coordinates(a), _coordinates(b)
    if type(b) is not Coordinates:
        return a @ b
    if type(a) is Coordinates:
        _refuse("a product with another")
    return b.t().mm(a.t()).t() if a.dim() <= 2 else a @ b.to_dense()


def _add_product(bias: Tensor, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return alpha * _product(a, b) + (beta * bias if beta else 0)


def _linear(x: Tensor, weight: Any, bias: Tensor | None = None) -> Tensor:
    rows = _product(x.reshape(-1, x.shape[-1]), _coordinates(weight).t()).view(*x.shape[:-1], weight.shape[0])
    return rows if bias is None else rows + bias


def _method(name: str, x: Any, *args: Any) -> Any:
    if not is_sparse(x):
        _refuse(f"{name} with an operand")
    return getattr(_coordinates(x), name)(*args)


def from_entries(indices: Any, values: Any, size: Any = None, *, dtype: Any = None, **_: Any) -> Coordinates:
    places, entries = torch.as_tensor(indices).long(), torch.as_tensor(values, dtype=dtype)
    return Coordinates(
        places, entries, size or [*(row.max().item() + 1 for row in places), *entries.shape[1:]]
    )


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((torch.mm, torch.matmul, torch.spmm, torch.mv, torch.sparse.mm), _product),
    **dict.fromkeys(
        (Tensor.mm, Tensor.matmul, Tensor.__matmul__, torch.ops.aten._sparse_mm.default), _product
    ),
    **dict.fromkeys((torch.addmm, torch.sparse.addmm), _add_product),
    **{
        getattr(Tensor, name): functools.partial(_method, name)
        for name in ("to_dense", "t", "coalesce", "mul")
    },
    torch.nn.functional.linear: _linear,
}
"""Those that take a sparse tensor."""
