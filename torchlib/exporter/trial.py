"""`export(..., verify=True)`: running the example, and other sizes of each dynamic dimension."""

import itertools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from torchlib.errors import VerificationError
from torchlib.exporter import containers
from torchlib.exporter.interface import Interface
from torchlib.exporter.onnx_program import Program
from torchlib.exporter.snapshot import Snapshot
from torchlib.exporter.verification import compare_outputs, is_unique, verify
from torchlib.graph.control import CHECK_FAILED

logger = logging.getLogger("torchlib")
_WHOLE_MODEL_SLACK = 10
"""Rounding errors add up from layer to layer."""
_DECLINED_SHOWN = 3


class _CannotRunError(VerificationError):
    """At other sizes than the example's, which may be sizes that the model was never meant for."""


def try_out(program: Program, module: torch.nn.Module, args: Any, kwargs: Any) -> list[str]:
    """Raise unless the program agrees with `module`. Gives some sizes that only the module accepts."""
    _compare(program, args, kwargs, _eager(program, module, args, kwargs))
    example = Interface(program.capture.interface.signature, args, kwargs)
    tensors = {path: x for path, x in example.leaves if torch.is_tensor(x)}
    fed = zip(program.model.graph.inputs, program.capture.interface.feeds(args, kwargs))
    shapes = [value.shape for value, x in fed if torch.is_tensor(x)]
    axes = {
        path: {axis: str(size) for axis, size in enumerate(shape) if not isinstance(size, int)}
        for path, shape in zip(tensors, shapes)
    }
    sizes = {name: tensors[path].shape[axis] for path, names in axes.items() for axis, name in names.items()}
    untried, declined = set(sizes), []
    for changed in _other_sizes(sizes, untried):
        failures = []
        for to in _with_sums_kept(sizes, changed):
            resize = lambda path, x, to=to: _resize(
                x, {a: to[n] for a, n in axes.get(path, {}).items() if n in to}
            )
            _, other_args, other_kwargs = example.call_with(resize)
            try:
                expected = _eager(program, module, other_args, other_kwargs)
            except Exception:  # PyTorch does not accept these sizes either
                continue
            try:
                _compare(program, other_args, other_kwargs, expected, f" at the sizes {sizes | to}")
            except _CannotRunError as failure:
                failures.append(failure)
                declined += [str(sizes | to)] * _is_declared(program, to)
            else:
                untried -= to.keys()
                break
        else:
            if failures and not any(CHECK_FAILED in str(failure) for failure in failures):
                raise failures[0]
    if untried:
        logger.warning("verify found no other size that the model accepts for %s", sorted(untried))
    program.release()
    return declined[:_DECLINED_SHOWN]


def _is_declared(program: Program, sizes: Mapping[str, int]) -> bool:
    dimensions = program.capture.tracer.questions.dimensions
    return all(d.least <= n <= (d.most or n) for d in dimensions if (n := sizes.get(d.size.symbol or "")))


def _other_sizes(sizes: Mapping[str, int], untried: set[str]) -> Iterator[dict[str, int]]:
    """Each dimension alone, then all together for those that are tied to others."""
    for name, size in sizes.items():
        yield from ({name: other} for other in sorted({1, size + 1, 2 * size + 1} - {size}))
        if name in untried:
            yield {name: 2 * size}
    if untried:
        yield {name: 2 * size for name, size in sizes.items()}


def _with_sums_kept(sizes: Mapping[str, int], changed: dict[str, int]) -> Iterator[dict[str, int]]:
    """The change itself, and then with a second one that keeps a sum such as `total = past + new`."""
    yield changed
    new = {**sizes, **changed}
    for total, a, b in itertools.permutations(sizes, 3):
        if sizes[total] == sizes[a] + sizes[b] and len(changed) == 1:
            if a in changed:
                yield changed | {total: new[a] + new[b]}
            elif total in changed and new[total] > new[b]:
                yield changed | {a: new[total] - new[b]}


def _resize(x: Any, sizes: Mapping[int, int]) -> Any:
    """By repeating the example's own elements, which keeps indices and masks valid."""
    for axis, size in sizes.items():
        x = x.index_select(axis, torch.arange(size, device=x.device) % x.shape[axis]) if x.shape[axis] else x
    return x


def _count_state(program: Program) -> int:
    return len(program.model.graph.inputs) - len(program.capture.interface.inputs)


def _eager(program: Program, module: torch.nn.Module, args: Any, kwargs: Any) -> list[list[Any]]:
    """The module's results, of two calls if it has state. It and its inputs are left as they were."""
    copy = lambda _, x: x.detach().clone() if torch.is_tensor(x) else x
    written = [
        (x, x.data, x.detach().clone()) for x, cell in program.capture.tracer.held.values() if cell.version
    ]
    snapshot, calls = Snapshot(module, (args, kwargs)), []
    try:
        for _ in range(2 if _count_state(program) else 1):
            positional, named = containers.replaced((args, kwargs), copy)
            with torch.set_grad_enabled(program.capture.tracer.differentiates), torch.random.fork_rng():
                calls.append([copy(*result) for result in containers.results(module(*positional, **named))])
            snapshot.restore_inputs()
        return calls
    finally:
        snapshot.restore()
        for x, memory, before in written:
            x.data = memory.copy_(before)


def _compare(program: Program, args: Any, kwargs: Any, calls: list[list[Any]], where: str = "") -> None:
    feeds, state = program.capture.interface.feeds(args, kwargs), list[Any]()
    for expected in calls:
        try:
            actual = program.run([*feeds, *state])
        except Exception as error:
            kind = _CannotRunError if where else VerificationError
            raise kind(f"ONNX Runtime cannot run the model{where}: {error}") from error
        if overall := compare_outputs(program, actual, expected, _WHOLE_MODEL_SLACK):
            culprit = verify(program, args, kwargs)
            if culprit or all(map(is_unique, program.capture.tracer.steps)):
                raise VerificationError(f"the exported model is wrong{where}: {culprit or overall}")
        state, where = list(actual[len(actual) - _count_state(program) :]), f"{where} on its second call"
