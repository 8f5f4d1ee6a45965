"""What PyTorch gives for a sample, and whether another result agrees with it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch

from torchlib.testing import distribution
from torchlib.testing.closeness import close, inexact, widened, within_rounding
from torchlib.testing.rule import Judge
from torchlib.testing.sample import Sample
from torchlib.testing.settings import dtype_name

Tensors = Sequence[torch.Tensor]

_NEARBY_RUNS = 8
_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


class Mismatch(Exception):
    """A wrong result. The message reads `cause: detail`."""


class Reference:
    """Runs the sample eagerly, and raises whatever eager raises."""

    def __init__(self, sample: Sample, judge: Judge | None = None) -> None:
        self.sample, self._judge = sample, judge
        state = torch.get_rng_state()
        results = sample.copy().call()
        self.random = not torch.equal(state, torch.get_rng_state())
        self.outputs = _tensors(results)
        self._is_number = [not isinstance(result, torch.Tensor) for result in results]
        if any(tensor.layout != torch.strided for tensor in (*sample.tensors, *self.outputs)):
            raise TypeError("ONNX models neither take nor return sparse tensors")

    @property
    def unique(self) -> bool:
        """Whether `outputs` is the only right result."""
        return self._judge is None and not self.random

    def check(self, run: Callable[[], Tensors], first: Tensors) -> None:
        """Raise `Mismatch` unless the model's outputs are right. `run` draws them again, for a random op."""
        expected = self._essence(self.sample, self.outputs)
        actual = self._received(first)
        if self.random:
            ours = [actual, *(self._received(run()) for _ in range(distribution.DRAWS - 1))]
            theirs = [self._eager(self.sample) for _ in ours]
            for position, (a, b) in enumerate(zip(zip(*ours), zip(*theirs), strict=True)):
                if found := distribution.difference(a, b, self._precision(position)):
                    raise Mismatch(f"wrong distribution: {self._name(position)}: {found}")
            return
        for position, (a, b) in enumerate(zip(actual, expected, strict=True)):
            if a.shape != b.shape:
                raise Mismatch(
                    f"wrong values: {self._name(position)} has shape {[*a.shape]}, not {[*b.shape]}"
                )
            good = close(a, b, self._precision(position))
            if not good.all() and inexact(b):
                good |= self._within_rounding(position, a, b)
            if not good.all():
                raise Mismatch(f"wrong values: {self._name(position)} {_worst(a, b, good)}")

    def _received(self, outputs: Tensors) -> Tensors:
        """The essence of a model's outputs, once their dtypes and shapes are found right."""
        if len(outputs) != len(self.outputs):
            raise Mismatch(f"wrong number of outputs: {len(outputs)}, expected {len(self.outputs)}")
        conformed = [self._conformed(position, output) for position, output in enumerate(outputs)]
        try:
            return self._essence(self.sample, conformed)
        except (RuntimeError, IndexError) as error:  # it accepted eager's, so: an index out of range, say
            raise Mismatch(f"wrong values: {error}") from error

    def _conformed(self, position: int, actual: torch.Tensor) -> torch.Tensor:
        expected = self.outputs[position]
        boundary = torch.view_as_real(expected) if expected.is_complex() else expected
        if self._is_number[position] and _category(actual) == _category(boundary):
            actual = actual.to(boundary.dtype)  # a Python number has no width
        if actual.dtype != boundary.dtype:
            names = dtype_name(actual.dtype), dtype_name(boundary.dtype)
            raise Mismatch(f"wrong dtype: output {position} is {names[0]}, expected {names[1]}")
        if actual.shape != boundary.shape:
            raise Mismatch(
                f"wrong shape: output {position} is {[*actual.shape]}, expected {[*boundary.shape]}"
            )
        return torch.complex(*actual.unbind(-1)) if expected.is_complex() else actual

    def _essence(self, sample: Sample, outputs: Tensors) -> Tensors:
        if self._judge is None:
            return outputs
        return self._judge.essence(sample.map(torch.Tensor, widened), *map(widened, outputs))

    def _eager(self, sample: Sample) -> Tensors:
        return self._essence(sample, _tensors(sample.copy().call()))

    def _precision(self, position: int) -> torch.dtype:
        if self._judge is None:
            return self.outputs[position].dtype
        return next((t.dtype for t in (*self.outputs, *self.sample.tensors) if inexact(t)), torch.float64)

    def _name(self, position: int) -> str:
        if self._judge is None:
            return f"output {position}"
        return f"{self._judge.essence.__name__}[{position}]"

    def _within_rounding(self, position: int, actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
        def usable(runs: list[Tensors]) -> list[torch.Tensor]:
            return [r[position] for r in runs if len(r) > position and r[position].shape == expected.shape]

        (exact,) = usable(self._exact) or [expected]
        return within_rounding(actual, expected, exact, usable(self._nearby), self._precision(position))

    @cached_property
    def _exact(self) -> list[Tensors]:
        """The result in double precision, if eager has one."""
        wide = self.sample.map(torch.Tensor, widened)
        wide = wide.map(torch.dtype, lambda dtype: widened(torch.empty(0, dtype=dtype)).dtype)
        with _default_dtype(torch.float64):
            return self._those_accepted([wide])

    @cached_property
    def _nearby(self) -> list[Tensors]:
        generator = torch.Generator().manual_seed(0)

        def jitter(tensor: torch.Tensor) -> torch.Tensor:
            if not inexact(tensor):
                return tensor
            steps = torch.randint(-1, 2, tensor.shape, generator=generator, dtype=torch.float64)
            return (widened(tensor) * (1 + steps * torch.finfo(tensor.dtype).eps)).to(tensor.dtype)

        return self._those_accepted([self.sample.map(torch.Tensor, jitter) for _ in range(_NEARBY_RUNS)])

    def _those_accepted(self, samples: list[Sample]) -> list[Tensors]:
        results = []
        for sample in samples:
            with contextlib.suppress(Exception):  # without this run the check is only stricter
                results.append(self._eager(sample))
        return results


def _tensors(results: list[Any]) -> list[torch.Tensor]:
    return [
        r.detach().resolve_conj()
        if isinstance(r, torch.Tensor)
        else torch.tensor(r, dtype=_NUMBER_DTYPES[type(r)])
        for r in results
    ]


def _category(tensor: torch.Tensor) -> tuple[bool, bool]:
    return tensor.is_floating_point(), tensor.dtype == torch.bool


def _worst(actual: torch.Tensor, expected: torch.Tensor, good: torch.Tensor) -> str:
    gaps = (actual.to(torch.complex128) - expected.to(torch.complex128)).abs().nan_to_num(nan=torch.inf)
    at = tuple(int(i) for i in torch.unravel_index(gaps.masked_fill(good, -1).argmax(), good.shape))
    wrong = f"{int((~good).sum())} of {good.numel()} differ"
    return f"at {list(at)} is {actual[at].item()!r}, expected {expected[at].item()!r} ({wrong})"


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    previous = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)
