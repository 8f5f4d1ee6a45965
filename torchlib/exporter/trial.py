"""`export(..., verify=True)`: running the example, and other sizes of each dynamic dimension."""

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


def try_out(program: Program, module: torch.nn.Module, args: Any, kwargs: Any) -> None:
    """Raise unless the program agrees with `module`."""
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
    untried = set(sizes)
    for changed in _other_sizes(sizes, untried):
        resize = lambda path, x, to=changed: _resize(
            x, {a: to[n] for a, n in axes.get(path, {}).items() if n in to}
        )
        _, other_args, other_kwargs = example.call_with(resize)
        try:
            expected = _eager(program, module, other_args, other_kwargs)
        except Exception:  # PyTorch does not accept these sizes either
            continue
        if _compare(program, other_args, other_kwargs, expected, f" at the sizes {sizes | changed}"):
            untried -= changed.keys()
    if untried:
        logger.warning("verify found no other size that the model accepts for %s", sorted(untried))
    program.release()


def _other_sizes(sizes: Mapping[str, int], untried: set[str]) -> Iterator[dict[str, int]]:
    """Each dimension alone, then all together for those that are tied to others."""
    for name, size in sizes.items():
        yield from ({name: other} for other in sorted({1, size + 1, 2 * size + 1} - {size}))
        if name in untried:
            yield {name: 2 * size}
    if untried:
        yield {name: 2 * size for name, size in sizes.items()}


def _resize(x: Any, sizes: Mapping[int, int]) -> Any:
    """By repeating the example's own elements, which keeps indices and masks valid."""
    for axis, size in sizes.items():
        x = x.index_select(axis, torch.arange(size, device=x.device) % x.shape[axis]) if x.shape[axis] else x
    return x


def _eager(program: Program, module: torch.nn.Module, args: Any, kwargs: Any) -> list[Any]:
    """The module's results. It and its inputs are left as they were."""
    copy = lambda _, x: x.detach().clone() if torch.is_tensor(x) else x
    written = [(x, x.detach().clone()) for x, cell in program.capture.tracer.held.values() if cell.version]
    snapshot = Snapshot(module, (args, kwargs))
    args, kwargs = containers.replaced((args, kwargs), copy)
    try:
        with torch.no_grad(), torch.random.fork_rng():
            return [copy(*result) for result in containers.results(module(*args, **kwargs))]
    finally:
        snapshot.restore()
        for x, before in written:
            x.data.copy_(before)


def _compare(program: Program, args: Any, kwargs: Any, expected: Any, where: str = "") -> bool:
    """False if the model declines these sizes, as it should outside what the trace assumed."""
    try:
        actual = program(*args, **kwargs)
    except Exception as error:
        if where and CHECK_FAILED in str(error):
            return False
        raise VerificationError(f"ONNX Runtime cannot run the model{where}: {error}") from error
    if overall := compare_outputs(program, actual, expected, _WHOLE_MODEL_SLACK):
        culprit = verify(program, args, kwargs)
        if culprit or all(map(is_unique, program.capture.tracer.steps)):
            raise VerificationError(f"the exported model is wrong{where}: {culprit or overall}")
    return True
