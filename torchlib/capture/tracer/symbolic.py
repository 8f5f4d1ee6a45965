"""An `autograd.Function` with a `symbolic` method exports as that says: `forward` may be a stand-in."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch

from torchlib._shared_settings import shared
from torchlib._torch import pytree, untraced
from torchlib.capture.recording import really_running
from torchlib.capture.tracer import derivatives
from torchlib.capture.tracer.examples import Example
from torchlib.capture.tracer.numbers import ACTIVE, SYMBOLIC, Depends
from torchlib.graph.context import builder
from torchlib.graph.inference import Type
from torchlib.graph.signatures import signature
from torchlib.graph.tensors import const
from torchlib.graph.value import Node, Value


@dataclasses.dataclass
class _Type:
    dims: Any

    def sizes(self) -> list[int | None] | None:
        return self.dims and [size if isinstance(size, int) else None for size in self.dims]

    def with_sizes(self, sizes: Sequence[int | None]) -> "_Type":
        return _Type(tuple(sizes))


@dataclasses.dataclass
class _Handle:
    """A tensor, as `symbolic` sees it."""

    value: Value

    def type(self) -> _Type:
        return _Type(self.value.dims)

    def setType(self, given: _Type) -> "_Handle":
        self.value.dims = self.value.dims or given.dims
        return self


class _Graph:
    """The `g` of `symbolic(g, ...)`."""

    @property
    def opset(self) -> int:
        return builder().opset

    def op(self, name: str, *operands: Any, outputs: int = 1, **suffixed: Any) -> Any:
        domain, _, op_type = name.rpartition("::")
        plain = lambda x: x.detach().numpy() if torch.is_tensor(x) else x
        attributes = {key.rpartition("_")[0]: plain(x) for key, x in suffixed.items() if x is not None}
        inputs = [
            x.value if isinstance(x, _Handle) else x if x is None else const(plain(x)) for x in operands
        ]
        if domain not in ("", "onnx", "ai.onnx"):
            builder().domains.setdefault(domain, 1)
            results = builder().append(
                Node(op_type, inputs, attributes, domain=domain), [Type(None, None)] * outputs
            )
        elif op_type == "Constant":
            results = (const(*attributes.values()),)
        elif not signature(op_type):
            raise ValueError(f"ONNX has no op {op_type}")
        elif outputs == 1 and all(x is None or x.dtype for x in inputs):
            results = tuple(pytree.tree_leaves(builder().emit(op_type, inputs, attributes)))
        else:
            results = builder().append(Node(op_type, inputs, attributes), [Type(None, None)] * outputs)
        return _Handle(results[0]) if outputs == 1 else tuple(map(_Handle, results))


def _call(kind: Any, forward: Callable[..., Any], *args: Any) -> Any:
    """The real `forward` tells the ranks and dtypes of the results, and their values for the example."""
    tracer: Any = ACTIVE.get(None)
    if tracer is None:
        return forward(*args)
    derivatives.refuse_through(f"{kind.__name__}.symbolic", args)
    is_traced = lambda x: isinstance(x, (torch.Tensor, *SYMBOLIC))
    real = [tracer.real(x) if is_traced(x) else x for x in args]
    with really_running(), torch.random.fork_rng(), contextlib.ExitStack() as cleanup:
        cleanup.callback(ACTIVE.reset, ACTIVE.set(None))
        copies = pytree.tree_map_only(torch.Tensor, torch.clone, real)
        examples, structure = pytree.tree_flatten(forward(*copies))
    has_context = bool(args) and isinstance(args[0], torch.autograd.function.FunctionCtx)

    def handle(x: Any) -> Any:
        return _Handle(tracer.read(tracer.cell_of(x)) if torch.is_tensor(x) else x.node.value)

    def traced(result: _Handle, example: torch.Tensor) -> Any:
        value, expected = result.value, Example.of(example)
        if value.dims is not None and value.rank != example.dim():
            raise ValueError(f"it gives {value}, where forward gives a tensor of rank {example.dim()}")
        tracer.learn_sizes(value, expected, False)
        tracer.inputs.append((y := tracer.tensor(value, expected, Depends.VALUES, example.device), example))
        return y

    try:
        with untraced():
            given = [handle(x) if is_traced(x) else x for x in args[has_context:]]
            results = zip(pytree.tree_leaves(kind.symbolic(_Graph(), *given)), examples, strict=True)
            tracer.restart_replay()
            return pytree.tree_unflatten([traced(*pair) for pair in results], structure)
    except Exception as error:
        tracer.refuse(
            f"{kind.__name__}.symbolic fails with {type(error).__name__}: {error}",
            f"Use only g.op in it, or run `del {kind.__name__}.symbolic` to export what forward computes.",
        )


def _subclasses(kind: Any) -> Iterator[Any]:
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)


@shared
def honouring_symbolic_methods() -> Iterator[None]:
    """PyTorch tells no mode of a call of `apply`, so `forward` is wrapped. Other threads pass through."""
    kinds = {kind: kind.forward for kind in _subclasses(torch.autograd.Function) if hasattr(kind, "symbolic")}
    with contextlib.ExitStack() as patches:
        for kind, forward in kinds.items():
            wrapper = functools.wraps(forward)(functools.partial(_call, kind, forward))
            patches.enter_context(mock.patch.object(kind, "forward", staticmethod(wrapper)))
        yield
