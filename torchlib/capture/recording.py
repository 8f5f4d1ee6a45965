"""The calls that a trace made, and running them again on real tensors.

That serves `verify`, and a trace that needs a value of the example, such as how many elements a mask selects.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from torchlib._torch import FakeTensor, inner_tensors, plain_dispatch, untraced
from torchlib.capture.origin import Origin
from torchlib.capture.tracer.examples import is_random
from torchlib.capture.tracer.numbers import SYMBOLIC, Number
from torchlib.capture.tracer.tensor import Traced


@dataclasses.dataclass(eq=False, slots=True)
class Step:
    target: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    origin: Origin
    result: Any = None
    """Traced tensors and numbers, as the call gave them."""
    values: Any = None
    """What the tensors were in the graph just then."""
    autocast: torch.dtype | None = None
    """Set for a composite op under autocast. The casts for other ops are steps of their own."""


@dataclasses.dataclass(eq=False)
class Block:
    """A branch, or the body of a loop."""

    parameters: Sequence[Any]
    steps: Sequence[Step]
    results: Sequence[Any]


class Replay:
    def __init__(self, inputs: Iterable[tuple[Any, Any]], is_written: Callable[[Any], bool]) -> None:
        """`inputs` pairs what the trace saw with a real tensor or number. What is written is copied first."""
        self.is_written = is_written
        self.position = 0
        self.reals: dict[int, Any] = {}
        self._inputs = {id(_key(traced)): real for traced, real in inputs}

    def real(self, x: Any) -> Any:
        if isinstance(x, list | tuple):
            return [self.real(item) for item in x]
        if isinstance(x, Block):
            return lambda *operands: self._run_block(x, operands)
        key = _key(x)
        if id(key) in self.reals:
            return self.reals[id(key)]
        if isinstance(key, Number):
            if key.recipe is not None:
                return key.recipe[0](*self.real(key.recipe[1]))
            return self._inputs[id(key)] if key.is_symbolic() else key.value
        if isinstance(x, torch.device) and x.type == "meta":
            return torch.device("cpu")
        if not isinstance(x, torch.Tensor):
            return x
        given = self._inputs.get(id(x), x)
        if isinstance(given, Traced):
            given = given.outlived()
        if (given.is_meta or isinstance(given, FakeTensor)) and not inner_tensors(given):
            given = torch.zeros(given.shape, dtype=given.dtype, device="cpu")
        self.reals[id(x)] = given = given.detach().clone() if self.is_written(x) else given.detach()
        return given

    def bind(self, traced: Any, real: Any) -> None:
        if isinstance(traced, list | tuple):
            for pair in zip(traced, real):
                self.bind(*pair)
        elif isinstance(traced, (torch.Tensor, torch.fx.Node, *SYMBOLIC)):
            self.reals[id(_key(traced))] = real

    def call(self, step: Step) -> Any:
        args, kwargs = self.real(step.args), {name: self.real(x) for name, x in step.kwargs.items()}
        with contextlib.ExitStack() as settings:
            if is_random(step.target, args, kwargs):
                settings.enter_context(torch.random.fork_rng())
            if step.autocast:
                settings.enter_context(torch.autocast("cpu", step.autocast))
            return step.target(*args, **kwargs)

    def catch_up(self, steps: Sequence[Step], sure: int) -> None:
        """Steps after the first `sure` are in an arm that the example does not take, where they may fail."""
        with really_running():
            for step in steps[self.position :]:
                if self.position < sure:
                    self.bind(step.result, self.call(step))
                elif not any(isinstance(x, Block) for x in step.args):  # a loop might never end
                    with contextlib.suppress(Exception):
                        self.bind(step.result, self.call(step))
                self.position += 1

    def _run_block(self, block: Block, operands: Sequence[Any]) -> list[Any]:
        self.bind(block.parameters, operands)
        for step in block.steps:
            self.bind(step.result, self.call(step))
        return self.real(list(block.results))


@contextlib.contextmanager
def really_running() -> Any:
    with plain_dispatch(), untraced(), torch.no_grad():
        yield


def _key(x: Any) -> Any:
    return x.node if isinstance(x, SYMBOLIC) else x
