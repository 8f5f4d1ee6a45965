"""`export(..., verify=True)`: running the example, and other sizes of each dynamic dimension."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from torchlib._torch import pytree
from torchlib.errors import VerificationError
from torchlib.exporter.capture import dataclasses_as_dicts
from torchlib.exporter.onnx_program import onnx_arguments
from torchlib.exporter.verification import compare_outputs, is_unique, verify
from torchlib.graph.control import CHECK_FAILED

logger = logging.getLogger("torchlib")
_WHOLE_MODEL_SLACK = 10
"""Rounding errors add up from layer to layer."""


def try_out(program: torch.onnx.ONNXProgram, module: torch.nn.Module | None, args: Any, kwargs: Any) -> None:
    """Raise unless the program agrees with `module`, or with its ExportedProgram if there is none."""
    module = program.exported_program.module() if module is None else module
    _compare(program, args, kwargs, _eager(module, args, kwargs))
    leaves, structure = pytree.tree_flatten((args, kwargs))
    tensors = [at for at, x in enumerate(leaves) if torch.is_tensor(x)]
    inputs = [value for value in program.model.graph.inputs if value.const_value is None]
    fed = onnx_arguments(program.exported_program, args, kwargs)
    shapes = [value.shape for value, x in zip(inputs, fed) if torch.is_tensor(x)]
    axes = {
        at: {a: str(d) for a, d in enumerate(shape) if not isinstance(d, int)}
        for at, shape in zip(tensors, shapes)
    }
    sizes = {name: leaves[at].shape[axis] for at, names in axes.items() for axis, name in names.items()}
    untried = set(sizes)
    for changed in _other_sizes(sizes, untried):
        resized = [
            _resize(x, {a: changed[n] for a, n in axes.get(at, {}).items() if n in changed})
            for at, x in enumerate(leaves)
        ]
        other_args, other_kwargs = pytree.tree_unflatten(resized, structure)
        try:
            expected = _eager(module, other_args, other_kwargs)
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


def _eager(module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    """On copies of the inputs and buffers, which the model may write to."""
    buffers, args, kwargs = pytree.tree_map_only(
        torch.Tensor, torch.clone, (dict(module.named_buffers()), args, kwargs)
    )
    with torch.no_grad(), torch.random.fork_rng():
        return dataclasses_as_dicts(torch.func.functional_call(module, buffers, tuple(args), kwargs))


def _compare(program: torch.onnx.ONNXProgram, args: Any, kwargs: Any, expected: Any, where: str = "") -> bool:
    """False if the model declines these sizes, as it should outside what the trace assumed."""
    try:
        actual = program(*args, **kwargs)
    except Exception as error:
        if where and CHECK_FAILED in str(error):
            return False
        raise VerificationError(f"ONNX Runtime cannot run the model{where}: {error}") from error
    if overall := compare_outputs(program, actual, expected, _WHOLE_MODEL_SLACK):
        culprit = verify(program, args, kwargs)
        if culprit or all(map(is_unique, program.exported_program.graph.nodes)):
            raise VerificationError(f"the exported model is wrong{where}: {culprit or overall}")
    return True
