"""Higher-order ops: `cond`, `while_loop`, `scan` and the like. Their functions are traced into subgraphs."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from torchlib._torch import pytree, untraced
from torchlib.capture.recording import Block, Step
from torchlib.capture.tracer.examples import Example
from torchlib.capture.tracer.flex_attention import flex_attention
from torchlib.capture.tracer.numbers import Depends, Number, node_of, wrap
from torchlib.graph import sizes
from torchlib.graph.context import builder
from torchlib.graph.control import branch, loop
from torchlib.graph.tensors import cast, reshape
from torchlib.graph.value import Value

if TYPE_CHECKING:
    from torchlib.capture.tracer.tracer import Tracer


class _Function:
    """A function given to a higher-order op."""

    def __init__(self, tracer: "Tracer", function: Callable[..., Any]) -> None:
        self.tracer, self.function, self.block = tracer, function, Block((), (), ())
        self.structure: Any = None

    def trace(self, values: Sequence[Value] = (), first: Sequence[Any] = (), *others: Any) -> list[Any]:
        """The function's results in the current scope, of `values` and `others`.

        `first` is what `values` are in the first step of a loop, which serves as their example.
        """
        tracer, start = self.tracer, len(self.tracer.steps)
        parameters = [_like(tracer, *pair) for pair in zip(values, first)]
        tracer.record(Step(lambda *given: given, first, {}, tracer.locate(), parameters))
        with tracer.tracing():
            results, self.structure = pytree.tree_flatten(self.function(*parameters, *others))
        self.block = Block(parameters, tracer.forget_steps(start)[1:], results)
        return [_value(tracer, y) for y in results if y is not None]


def _value(tracer: "Tracer", x: Any) -> Any:
    return tracer.read(tracer.cell_of(x)) if isinstance(x, torch.Tensor) else node_of(x).value


def _like(tracer: "Tracer", value: Value, x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return wrap(Number(value, None, Depends.VALUES))
    example = tracer.cell_of(x).example
    tracer.learn_sizes(value, example, False)
    return tracer.tensor(value, Example.dense(example.shape, example.dtype), Depends.VALUES, x.device)


def _finish(tracer: "Tracer", function: _Function, values: Sequence[Value], eager: Any, *args: Any) -> Any:
    """The op's results, shaped as `function` returns them. `eager(*args)` gives them for real tensors."""
    step = Step(eager, args, {}, builder().origin)
    returned = [y for y in function.block.results if y is not None]
    real = functools.cache(lambda: [y for y in tracer.run(step) if y is not None])

    def hold(at: int, value: Value) -> Any:
        if not isinstance(returned[at], torch.Tensor):
            return wrap(Number(value, None, Depends.VALUES))
        hints = [getattr(size, "hint", size) for size in value.shape]
        example = Example.dense(real()[at].shape if None in hints else hints, value.dtype)
        tracer.learn_sizes(value, example, False)
        return tracer.tensor(value, example, Depends.VALUES, returned[at].device)

    held = iter([hold(*entry) for entry in enumerate(values)])
    step.result = [None if y is None else next(held) for y in function.block.results]
    tracer.record(step)
    return pytree.tree_unflatten(step.result, function.structure)


def _flag(value: Any) -> Any:
    return reshape(cast(value, torch.bool), []) if isinstance(value, Value) else value


def _cond(tracer: "Tracer", predicate: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> Any:
    with untraced():
        condition, arms = _flag(_value(tracer, predicate)), [_Function(tracer, f) for f in (then, otherwise)]
        if isinstance(condition, Value) and condition.const is None:

            def arm(outcome: bool) -> list[Any]:
                builder().scope.facts = sizes.assuming(sizes.facts(), condition, outcome)
                return arms[not outcome].trace((), (), *operands)

            values = branch(condition, lambda: arm(True), lambda: arm(False))
            eager = lambda chosen, yes, no: (yes if chosen else no)()
            return _finish(tracer, arms[0], values, eager, predicate, *(arm.block for arm in arms))
        chosen = then if condition else otherwise
    return pytree.tree_map_only(torch.Tensor, torch.clone, chosen(*operands))


def _while_loop(
    tracer: "Tracer", test: Any, body: Any, state: Sequence[Any], others: Sequence[Any], **_: Any
) -> Any:
    def eager(proceed: Any, step: Any, carried: Any) -> Any:
        while proceed(*carried)[0]:
            carried = step(*carried)
        return carried

    with untraced():
        condition, step = _Function(tracer, test), _Function(tracer, body)
        values = loop(
            None,
            lambda _, *carried: step.trace(carried, state, *others),
            [_value(tracer, x) for x in state],
            proceed=lambda *carried: condition.trace(carried, state, *others)[0],
        )
        return _finish(tracer, step, values, eager, condition.block, step.block, state)


def scan(tracer: "Tracer", body: Any, state: Any, xs: Any, additional_inputs: Sequence[Any], **_: Any) -> Any:
    def eager(step: Any, carried: Any, sequences: Any) -> Any:
        rows = []
        for row in zip(*sequences):
            results = step(*carried, *row)
            carried = results[: len(carried)]
            rows.append(results[len(carried) :])
        return [*carried, *(None if column[0] is None else torch.stack(column) for column in zip(*rows))]

    first = [*state, *(x[0] for x in xs)]
    with untraced():
        sequences, step = [_value(tracer, x) for x in xs], _Function(tracer, body)
        values = loop(
            sequences[0].size(0),
            lambda at, *carried: step.trace(
                [*carried, *(x[at] for x in sequences)], first, *additional_inputs
            ),
            [_value(tracer, x) for x in state],
        )
        return _finish(tracer, step, values, eager, step.block, state, xs)


def _associative_scan(
    tracer: "Tracer", combine: Any, xs: Sequence[Any], additional_inputs: Sequence[Any]
) -> Any:
    """In order, since `combine` is traced for one slice at a time."""
    structures = []

    def step(is_first: torch.Tensor, *operands: Any) -> Any:
        # The loop covers the first slice too, since one of no steps would leave its results without a shape.
        combined, structure = pytree.tree_flatten(combine(*operands))
        structures.append(structure)
        totals = [torch.where(is_first, *pair) for pair in zip(operands[len(xs) :], combined)]
        return [torch.zeros_like(is_first), *totals, *totals]

    state = [xs[0].new_ones((), dtype=torch.bool), *(x[0] for x in xs)]
    return pytree.tree_unflatten(
        scan(tracer, step, state, xs, additional_inputs)[len(state) :], structures[0]
    )


def _under_autocast(_tracer: "Tracer", *args: Any) -> Any:
    device, dtype, is_enabled, _cache, body, *operands = args
    with torch.autocast(device, dtype, is_enabled, cache_enabled=False):
        return body(*operands)


_HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": scan,
    "map_impl": lambda tracer, body, xs, others: scan(tracer, body, [], xs, others),
    "associative_scan": _associative_scan,
    "flex_attention": lambda _, *args: flex_attention(*args),
    "wrap_with_autocast": _under_autocast,
    "wrap_with_set_grad_enabled": lambda _, _enabled, body, *operands: body(*operands),
    "tag_activation_checkpoint": lambda _, body, *operands, **__: body(*operands),
    "invoke_subgraph": lambda _, body, _name, *operands: body(*operands),
    "hints_wrapper": lambda _, body, args, kwargs, **__: body(*args, **kwargs),
}


def translate(tracer: "Tracer", target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if target.name() not in _HIGHER_ORDER:
        return torch.overrides.redispatch_function(target, (), args, kwargs)
    outer, builder().origin = builder().origin, tracer.locate(target)
    try:
        named = {
            name: x for name, x in kwargs.items() if name != "mutated_arg_indices"
        }  # the trace sees writes
        return _HIGHER_ORDER[target.name()](tracer, *args, **named)
    finally:
        builder().origin = outer
