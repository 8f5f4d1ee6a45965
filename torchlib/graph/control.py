"""Control flow and run-time checks, from Python functions."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from torchlib.graph.context import builder, op
from torchlib.graph.inference import Type
from torchlib.graph.shapes import broadcast_dims
from torchlib.graph.sizes import name_size, spell
from torchlib.graph.tensors import cast, const, is_static, known, reshape
from torchlib.graph.value import Complex, Dims, Node, Scope, Value, count_uses, same_size

CHECK_FAILED = "torchlib check failed"


def require(condition: Any, message: str, reason: str | None = "") -> None:
    """Make the model fail at run time, with `message` in the error, unless a 0-d condition holds.

    `program.assumptions` lists it with `reason`, by default the message, unless that is None.
    """
    if not known(condition):
        assumption = None if reason is None else (spell(condition), reason or message)
        require_zero(cast(op.Not(condition), torch.int64), message, assumption)


def require_zero(count: Value, message: str, assumption: tuple[str, str] | None = None) -> None:
    """ONNX has no assertion. An index out of range fails, and runtimes report the node's name."""
    scope = builder().scope
    if scope.find(key := ("check", id(count))) is None:
        node = scope.shared[key] = Node("Gather", [const([0]), count], {}, name=f"{CHECK_FAILED}: {message}")
        node.assumption = assumption
        scope.checks += builder().append(node, [Type(torch.int64, ())])


def after_checks(x: Value, checks: Sequence[Value]) -> Value:
    """The same tensor, made to depend on some checks, so that no runtime prunes them."""
    source, shape = x, None
    if (squeezed := x.made_by("Reshape")) and squeezed.inputs[1].made_by("Compress"):
        source, shape = squeezed.inputs  # its rank is not the declared one, so nothing may take its shape
    shape = (builder().add("Shape", [x], {}) if shape is None else shape) + functools.reduce(
        operator.add, checks
    )
    checked = builder().add("Reshape", [source, shape], {"allowzero": 1} if builder().opset >= 14 else {})
    checked.dims = x.dims
    return checked


def check_at_an_input() -> None:
    """Hang the checks that need only the inputs' sizes on an input, so that they fail before any other node.

    On an output they would cost a copy of it.
    """
    root = builder().root
    if not root.checks:
        return
    early = {id(x) for x in root.inputs if x.formula is not None}
    for node in root.nodes:
        reads_shape = node.op_type == "Shape" and node.inputs[0].node is None  # type: ignore[union-attr]
        has_body = any(isinstance(given, Scope) for given in node.attributes.values())
        if reads_shape or not (
            has_body or any(x is not None and x.const is None and id(x) not in early for x in node.inputs)
        ):
            early.update(map(id, node.outputs))
    uses, late = count_uses(root), [node for node in root.nodes if id(node.outputs[0]) not in early]
    read = {id(x) for node in late if node.is_needed(uses) for x in node.inputs}
    x = next((x for x in root.inputs if id(x) in read and id(x) not in early and x.weight is None), None)
    if x is None or not (checks := [check for check in root.checks if id(check) in early]):
        return
    root.nodes = [node for node in root.nodes if id(node.outputs[0]) in early]
    checked = after_checks(x, checks)
    for node in late:
        node.inputs = [checked if y is x else y for y in node.inputs]
    root.nodes += late


def close_scope(outputs: Sequence[Value]) -> None:
    """Set the outputs of the current scope. The first takes on the checks that nothing depends on yet."""
    scope = builder().scope
    scope.outputs = list(outputs)
    uses = count_uses(scope) if scope.checks else {}
    scope.checks = [check for check in scope.checks if id(check) not in uses]
    if scope.checks and outputs:
        scope.outputs[0] = after_checks(outputs[0], scope.checks)


def branch(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then()` or `otherwise()`, each giving a value or a tuple of them. An If unless it is decided now."""
    if not isinstance(condition, Value) or condition.const is not None:
        return then() if condition else otherwise()
    scopes = Scope(builder().scope), Scope(builder().scope)
    for scope, body in zip(scopes, (then, otherwise)):
        with builder().within(scope):
            result = body()
            values = _values(result if isinstance(result, list | tuple) else [result])
            close_scope(_parts(values))
    types = [_merged(a, b) for a, b in zip(scopes[0].outputs, scopes[1].outputs, strict=True)]
    node = Node("If", [cast(condition, torch.bool)], {"then_branch": scopes[0], "else_branch": scopes[1]})
    outputs = _rejoin(values, iter(builder().append(node, types)))
    return outputs if isinstance(result, list | tuple) else outputs[0]


def loop(
    count: Any,
    body: Callable[..., Sequence[Any]],
    state: Sequence[Any],
    *,
    proceed: Callable[..., Any] | None = None,
    resizes: bool = False,
) -> tuple[Value, ...]:
    """Repeat `state = body(i, *state)` at most `count` times (None: no limit) while `proceed(*state)`.

    Returns the last state. What `body` returns beyond the state is stacked along a new first axis
    and returned after it. The state keeps its shapes, unless `resizes` is set.
    """
    state = _values(state)
    go = const(True) if proceed is None else _flag(proceed(*state))
    initial = _parts(state)
    types = [
        Type(x.dtype, x.dims and (None,) * x.rank if resizes else x.shape, x.is_sequence) for x in initial
    ]
    with builder().within(Scope(builder().scope)) as scope:
        index, going = builder().input(torch.int64, ()), builder().input(torch.bool, ())
        index.is_size = True
        name_size(index)
        carried = [builder().input(t.dtype, t.dims) for t in types]
        for value, kind in zip(carried, types):
            value.is_sequence = kind.is_sequence
        results = _values(body(index, *_rejoin(state, iter(carried))))
        if [x.dtype for x in results[: len(state)]] != [x.dtype for x in state]:
            raise TypeError(f"a loop body turns {state} into {results}")
        close_scope([going if proceed is None else _flag(proceed(*results[: len(state)])), *_parts(results)])
    steps = count if proceed is None and (isinstance(count, int) or count.is_size) else None
    types += [Type(x.dtype, (steps, *_outside(x))) for x in scope.outputs[1 + len(initial) :]]
    node = Node("Loop", [None if count is None else cast(count, torch.int64), go, *initial], {"body": scope})
    outputs = builder().append(node, types)
    return _rejoin(results, iter([*outputs[: len(initial)], *map(_shaped, outputs[len(initial) :])]))


def _shaped(stacked: Value) -> Value:
    """After no steps, ONNX Runtime gives 0 for every dynamic size of a stacked output."""
    steps, *inner = stacked.dims or (None,)
    if is_static(*inner) or any(size is None for size in inner) or (isinstance(steps, int) and steps):
        return stacked
    shape = stacked.shape
    stacked.dims = (shape[0], *[None] * len(inner))
    return reshape(stacked, shape)


def _flag(condition: Any) -> Value:
    return reshape(cast(condition, torch.bool), [])


def _values(items: Sequence[Any]) -> list[Value]:
    return [item if isinstance(item, Value) else op.Identity(item) for item in items]


def _parts(values: Sequence[Value]) -> list[Value]:
    return [part for x in values for part in (x.parts if isinstance(x, Complex) else (x,))]


def _rejoin(like: Sequence[Value], parts: Iterator[Value]) -> tuple[Value, ...]:
    return tuple(Complex(next(parts), next(parts)) if isinstance(x, Complex) else next(parts) for x in like)


def _outside(x: Value) -> Dims:
    """The dims of a subgraph's output, without the sizes that exist only inside it."""
    visible = []
    scope: Scope | None = builder().scope
    while scope:
        visible.append(scope)
        scope = scope.parent
    return tuple(None if isinstance(d, Value) and d.scope not in visible else d for d in x.dims or ())


def _merged(a: Value, b: Value) -> Type:
    if a.dtype != b.dtype:
        raise TypeError(f"one branch gives {a} and the other {b}")
    if a.dims is None or b.dims is None or a.rank != b.rank:
        return Type(a.dtype, None, a.is_sequence)
    return Type(
        a.dtype,
        tuple(x if same_size(x, y) else None for x, y in zip(_outside(a), _outside(b))),
        a.is_sequence,
    )


def if_sizes_agree(alike: Callable[..., Value], general: Callable[..., Value], *operands: Value) -> Value:
    """For operands that broadcast. Sizes that are equal in the example are likely to stay so.

    `alike` is given the operands with those sizes known to be equal, and runs whenever they are.
    """
    firsts: dict[tuple[int, int], Value] = {}

    def first_like(size: Any, place: int) -> Any:
        is_open = isinstance(size, Value) and size.hint is not None
        return firsts.setdefault((place, size.hint), size) if is_open else size

    if any(x.dims is None for x in operands):
        return general(*operands)
    shapes = [tuple(first_like(n, at - x.rank) for at, n in enumerate(x.shape)) for x in operands]
    pairs = [(a, b) for x, shape in zip(operands, shapes) for a, b in zip(x.shape, shape) if a is not b]
    if not pairs:
        return general(*operands)
    relabelled = lambda x, shape: builder().append(Node("Identity", [x], {}), [Type(x.dtype, shape)])[0]
    result = branch(
        functools.reduce(op.And, (a == b for a, b in pairs)),
        lambda: alike(*map(relabelled, operands, shapes)),
        lambda: general(*operands),
    )
    if result.scope is builder().scope:
        result.dims = builder().resolve(result, broadcast_dims(*(x.dims for x in operands)) or ())
    return result
