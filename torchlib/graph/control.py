"""Control flow and run-time checks, from Python functions."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from torchlib.graph.context import builder, op
from torchlib.graph.inference import Type
from torchlib.graph.provenance import source
from torchlib.graph.sizes import name_size, spell
from torchlib.graph.tensors import cast, const, is_static, known, reshape
from torchlib.graph.value import Complex, Dims, Node, Scope, Value, count_uses, has_no_elements, same_size

CHECK_FAILED = "torchlib check failed"


def require(condition: Any, message: str, reason: str | None = "") -> None:
    """Make the model fail at run time, with `message` in the error, unless a 0-d condition holds.

    `program.assumptions` lists it with `reason`, by default the message, unless that is None.
    """
    scope = builder().scope
    if known(condition) or scope.find(key := ("check", id(condition))) is not None:
        return
    # ONNX has no assertion, and some runtimes let an index be out of range. But each of them refuses to make
    # two elements into four, and reports the node's name. The elements are the shape itself, because an
    # optimiser would hand on constants, and it cannot guess two unknown sizes. A 0 means "as it is".
    shape = op.Where(condition, const([0, 1]), const([2, 2]))
    reshaped = builder().bare("Reshape", [shape, shape], torch.int64, (None, None))
    node: Any = reshaped.node
    scope.shared[key], node.name = (node, condition), f"{CHECK_FAILED}: {message}"
    node.assumption = None if reason is None else (spell(condition), reason or message)
    scope.checks.append(op.ReduceMin(reshaped, keepdims=0))


def condition_of(check: Value) -> Value | None:
    """What `require` was given."""
    reshaped = source(check, {"ReduceMin"}).made_by("Reshape")
    choice = reshaped and reshaped.inputs[1].made_by("Where")
    return choice.inputs[0] if choice else None


def after_checks(x: Value, checks: Sequence[Value]) -> Value:
    """The same tensor, less the 0 that the checks give. No optimiser can then do without them."""
    zero = functools.reduce(operator.add, checks)
    if has_no_elements(x.dims):  # it has no element to depend on them, so its shape does
        checked = op.Expand(const(0, x.dtype), op.Shape(x) + zero)
    else:
        checked = x ^ cast(zero, x.dtype) if x.dtype == torch.bool else x - cast(zero, x.dtype)
    checked.dims, checked.declared_dims = x.dims, x.declared_dims
    return checked


def close_scope(outputs: Sequence[Value]) -> None:
    """Set the outputs of the current scope. The first takes on the checks that nothing depends on yet."""
    scope = builder().scope
    scope.outputs = list(outputs)
    uses = count_uses(scope) if scope.checks else {}
    scope.checks = [check for check in scope.checks if id(check) not in uses]
    if scope.checks and outputs:
        at = next((at for at, y in enumerate(outputs) if not has_no_elements(y.dims)), 0)
        scope.outputs[at] = after_checks(outputs[at], scope.checks)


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
