"""The walk over an FX graph. Each node is one call to the tracer, as if the model's Python had made it."""

import contextlib
import functools
import operator
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx.node import map_arg

from torchlib._torch import as_python
from torchlib.authoring.overload import name_of
from torchlib.capture.fx.expressions import evaluate
from torchlib.capture.origin import Origin, users_line
from torchlib.capture.tracer.examples import Example
from torchlib.capture.tracer.numbers import SYMBOLIC, node_of
from torchlib.capture.tracer.tensor import Traced
from torchlib.capture.tracer.tracer import Tracer
from torchlib.graph.algebra import Positive
from torchlib.graph.value import Value

_FRAME = re.compile(r'File "(.+)", line (\d+), in ')
_MISJUDGED = ("aten::masked_select", "torchvision::nms")
"""The trace asserts bounds on their results that are false: a mask may broadcast, and one box may be left."""


def origin_of(node: torch.fx.Node) -> Origin:
    modules = node.meta.get("nn_module_stack")
    frames = ((file, int(line)) for file, line in _FRAME.findall(node.meta.get("stack_trace") or ""))
    return Origin(node.target, next(reversed(modules.values()))[0] if modules else "", *users_line(frames))


def static(size: Any) -> int | None:
    """One of the sizes of an FX node's example, if it is fixed."""
    if isinstance(size, torch.SymInt):
        return int(size) if size.node.expr.is_number else None
    return size


def hint(x: Any) -> Any:
    """What one of PyTorch's symbolic numbers is in the example."""
    return x.node.hint if isinstance(x, SYMBOLIC) else x


def example_of(x: torch.Tensor) -> Example:
    """Of the fake tensor that an FX node holds."""
    return Example(tuple(map(hint, x.shape)), tuple(map(hint, x.stride())), x.dtype, hint(x.storage_offset()))


def walk(tracer: Tracer, symbols: Mapping[str, Any], module: torch.fx.GraphModule, *inputs: Any) -> Any:
    """The graph's outputs. `symbols` has the sizes that PyTorch's symbols stand for."""
    env: dict[torch.fx.Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), inputs))
    reads_sizes = any(isinstance(node.meta.get("val"), torch.SymInt) for node in module.graph.nodes)
    outer, misjudged = tracer.origin, set[Any]()
    for node in module.graph.nodes:
        if node.op == "get_attr":
            found = operator.attrgetter(node.target)(module)
            is_graph = isinstance(found, torch.fx.GraphModule)
            env[node] = functools.partial(walk, tracer, symbols, found) if is_graph else found
        elif node.op == "call_function" and not _asserts_bound(node, misjudged):
            tracer.origin = origin_of(node)
            args, kwargs = map_arg((node.args, node.kwargs), env.__getitem__)
            env[node] = result = node.target(*args, **kwargs)
            if name_of(node.target) in _MISJUDGED:
                count = node.meta["val"].size(0)
                misjudged |= set() if static(count) is not None else count.node.expr.free_symbols
            if isinstance(result, Traced) and tracer.is_dynamic and torch.is_tensor(node.meta.get("val")):
                _hold_to_the_trace(tracer, result, node.meta["val"].shape, symbols if reads_sizes else {})
    tracer.origin = outer
    return map_arg(module.graph.output_node().args[0], env.__getitem__)


def _asserts_bound(node: torch.fx.Node, symbols: set[Any]) -> bool:
    if not symbols or node.target is not torch.ops.aten._assert_scalar.default:
        return False
    condition = getattr(node.args[0], "meta", {}).get("val")
    if not isinstance(condition, torch.SymBool):
        return False
    expression = condition.node.expr
    return len(sides := expression.args) == 2 and any(
        a in symbols and b.is_number for a, b in (sides, sides[::-1])
    )


def _hold_to_the_trace(tracer: Tracer, x: Traced, traced: Any, symbols: Mapping[str, Any]) -> None:
    """`torch.export` takes every size to be at least 2, so it gives `x[:2]` and `x[1:]` lengths unasked.

    The cut is right at any size. What the program computes from such a length is not.
    """
    dims = getattr(x.cell.value, "dims", None) or ()
    for axis, (size, expected) in enumerate(zip(dims, traced) if len(dims) == len(traced) else ()):
        if isinstance(size, Value) and any(isinstance(atom, Positive) for atom in size.formula.atoms):  # type: ignore[union-attr]
            with contextlib.suppress(KeyError):
                length = (
                    evaluate(as_python(expected.node.expr), symbols.__getitem__)
                    if static(expected) is None
                    else static(expected)
                )
                tracer.questions.assume(
                    node_of(x.shape[axis] == length).value, "torch.export took it for granted"
                )
