"""Random programs as text: views, writes, broadcasts, dynamic slices, size arithmetic, mixed dtypes."""

import dataclasses
import random
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

_DTYPES = ("float32", "float32", "float32", "float64", "float16", "int64", "int32", "bool")
_OPSETS = (13, 14, 17, 18, 20, 20, 21, 23)
_NAMES = "nmk"
_LARGEST = 5000
"""In elements, for any one tensor."""

# A, B and C are tensors, D and E axes of A, N and M sizes, K a small number, and T a dtype.
_SIZES = (
    *(
        "A.shape[D]",
        "A.size(D)",
        "A.numel()",
        "N + M",
        "N - K",
        "N * K",
        "N - M",
        "N * M",
        "N // 2",
        "N // 3",
    ),
    *("N % 2", "N % 3", "-N % 4", "(N + 1) // 2", "torch.sym_max(N, M)", "torch.sym_min(N, K)", "abs(N - M)"),
    *("N // (abs(M) + 1)", "torch.sym_int(N * 0.75)", "N + (N > M)", "max(N, K)", "min(N, M)", "N ** 2 % 5"),
    *("N if N > 1 else 1", "0 if A.numel() == 0 else A.shape[D]", "K if N == M else N", "round(N / 2)"),
)
_VIEWS = (
    *(
        "A[K:]",
        "A[:-K]",
        "A[:N]",
        "A[N:]",
        "A[-N:]",
        "A[N:M]",
        "A[K:N:2]",
        "A[::2]",
        "A[..., :N]",
        "A[..., K:]",
    ),
    *("A[:, N:]", "A[:, K]", "A[K]", "A[-1]", "A[N]", "A[None]", "A[..., None]", "A.transpose(D, E)", "A.mT"),
    *("A.unsqueeze(D)", "A.squeeze(D)", "A.squeeze()", "A.reshape(-1)", "A.flatten(D)", "A.view(-1, N)"),
    *(
        "A.reshape(A.shape[D], -1)",
        "A.contiguous()",
        "A.narrow(D, K, N)",
        "A.diagonal()",
        "A.expand(N, *A.shape)",
    ),
    *(
        "A.chunk(2, D)[-1]",
        "A.split(2, D)[0]",
        "A.unfold(D, 2, 3)",
        "A.movedim(D, E)",
        "A.to(T)",
        "A.detach()",
    ),
    *(
        "A.data",
        "A.view_as(B)",
        "A.expand_as(B)",
        "A.tensor_split(2, D)[1]",
        "A.unflatten(D, (-1, 2))",
        "A.ravel()",
    ),
    *("A.expand(N, -1) if N != A.shape[0] else A",),
)
_FRESH = (
    *("A + B", "A - B", "A * B", "A * K", "A + N", "A - 0.5", "torch.maximum(A, B)", "A > B", "A == K", "-A"),
    *("torch.where(A > 0, B, C)", "A.clone()", "A.abs()", "A.relu()", "A.sum(D)", "A.sum(D, keepdim=True)"),
    *(
        "A.sum()",
        "A.cumsum(D)",
        "A.amax(D)",
        "A.flip(D)",
        "A.roll(N, D)",
        "torch.cat([A, B], D)",
        "A.clamp(-K, N)",
    ),
    *(
        "torch.stack([A, B], D)",
        "A.float() @ B.mT.float()",
        "A.repeat(*[2] * A.dim())",
        "A.repeat_interleave(2, D)",
        "A.tril(K)",
    ),
    *(
        "F.pad(A, (K, N))",
        "F.pad(A, (N, -K))",
        "torch.arange(N)",
        "torch.arange(K, N, 2)",
        "A.new_ones(N, 2)",
    ),
    *(
        "torch.full((N,), M)",
        "torch.zeros_like(A)",
        "torch.tensor([N, M])",
        "torch.tensor([1.0, 2.0])",
        "A[B > 0]",
    ),
    *(
        "A[torch.arange(A.shape[0])[:N]]",
        "A[[0, -1]]",
        "A.masked_fill(B > 0, K)",
        "A.nonzero()",
        "A.sort(D).values",
        "A % 3",
    ),
    *(
        "F.max_pool1d(A, 2)",
        "F.avg_pool1d(A, 2, 2, 1)",
        "F.conv1d(A.reshape(1, 1, -1).float(), torch.ones(2, 1, 3), stride=2)",
    ),
    *(
        "A.diff(dim=D).clone()",
        "A.index_select(D, torch.arange(A.shape[D])[:N])",
        "A * 2 if N > K else A + 1",
        "A * A.is_contiguous()",
    ),
)
_WRITES = (
    *(
        "A.add_(K)",
        "A.mul_(2)",
        "A += B.clone()",
        "A -= N",
        "A.copy_(B.clone())",
        "A.zero_()",
        "A.fill_(N)",
        "A.neg_()",
    ),
    *(
        "A[K] = N",
        "A[:N] = K",
        "A[N:] += 1",
        "A[..., ::2] = K",
        "A[K:] = B.clone()",
        "A[A > 0] = K",
        "A[-1] *= 2",
    ),
    *(
        "A.clamp_(min=0)",
        "A.masked_fill_(B > 0, K)",
        "A[torch.arange(A.shape[0])[N:]] = K",
        "A.data.add_(1)",
        "A.unsqueeze_(D)",
    ),
    *("A.transpose_(D, E)", "torch.add(A.clone(), 1, out=A)"),
)


@dataclasses.dataclass(frozen=True)
class Program:
    inputs: Mapping[str, tuple[str, tuple[str | int, ...]]]
    """By name, a dtype and a shape. A letter is a dynamic size."""
    example: Mapping[str, int]
    statements: Sequence[str]
    results: Sequence[str]
    opset: int

    @property
    def source(self) -> str:
        body = [*self.statements, f"return {', '.join(self.results)},"]
        return "\n    ".join([f"def forward(self, {', '.join(self.inputs)}):", *body])

    def module(self) -> torch.nn.Module:
        names = _globals()
        exec(self.source, names)
        return type("Fuzzed", (torch.nn.Module,), {"forward": names["forward"]})()

    def arguments(self, sizes: Mapping[str, int]) -> tuple[torch.Tensor, ...]:
        """Small whole numbers, on which every dtype computes exactly."""
        generator = torch.Generator().manual_seed(0)
        shapes = [([sizes.get(size, size) for size in shape], dtype) for dtype, shape in self.inputs.values()]  # type: ignore[arg-type]
        return tuple(
            torch.randint(-2, 4, shape, generator=generator).to(getattr(torch, dtype))
            for shape, dtype in shapes
        )

    @property
    def dynamic_shapes(self) -> tuple[Any, ...]:
        axes = (enumerate(shape) for _, shape in self.inputs.values())
        return tuple({axis: size for axis, size in named if isinstance(size, str)} for named in axes)

    def __str__(self) -> str:
        return (
            f"# inputs {dict(self.inputs)}, example {dict(self.example)}, opset {self.opset}\n{self.source}"
        )


def _globals() -> dict[str, Any]:
    return {"torch": torch, "F": torch.nn.functional}


def other_sizes(seed: int) -> list[dict[str, int]]:
    rng = random.Random(f"sizes {seed}")
    drawn = [{name: rng.choice((0, 1, 1, 2, 3, 4, 5, 7)) for name in _NAMES} for _ in range(7)]
    return [*drawn, *(dict.fromkeys(_NAMES, size) for size in (1, 4, 6))]


def generate(seed: int) -> Program:
    """Statements are drawn until enough of them run in eager mode, on the example."""
    rng = random.Random(seed)
    shape = lambda: tuple(rng.choice((*_NAMES, *_NAMES, 1, 2, 3)) for _ in range(rng.choice((1, 2, 2, 2, 3))))
    inputs = {f"x{at}": (rng.choice(_DTYPES), shape()) for at in range(rng.choice((1, 2, 2)))}
    example = {name: rng.choice((0, 1, 1, 2, 3, 3, 4, 4, 5, 6)) for name in _NAMES}
    program = Program(inputs, example, [], [], rng.choice(_OPSETS))
    variables, wanted = _run(program), rng.randint(3, 12)
    for _ in range(20 * wanted):
        longer = dataclasses.replace(program, statements=[*program.statements, _statement(rng, variables)])
        try:
            variables, program = _run(longer), longer
        except (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError):
            continue
        if len(program.statements) == wanted:
            break
    names = list(variables)
    return dataclasses.replace(program, results=[*dict.fromkeys([names[-1], *rng.choices(names, k=3)])])


def _run(program: Program) -> dict[str, Any]:
    """The variables after the statements."""
    variables = _globals() | dict(zip(program.inputs, program.arguments(program.example)))
    for statement in program.statements:
        exec(statement, variables)
        if not is_tame(variables.get(statement.partition(" = ")[0])):
            raise ValueError("too large")
    return {name: x for name, x in variables.items() if re.fullmatch(r"[xts]\d+", name)}


def is_tame(x: Any) -> bool:
    """Whether it is small, and so are its numbers: float16 holds them exactly."""
    if not isinstance(x, torch.Tensor):
        return x is None or abs(x) < 200
    return x.numel() <= _LARGEST and x.dim() <= 5 and bool((x.double().abs() < 500).all())


def _statement(rng: random.Random, variables: Mapping[str, Any]) -> str:
    tensors = [name for name, x in variables.items() if isinstance(x, torch.Tensor)]
    numbers = [name for name in variables if name not in tensors]
    recent = lambda names: rng.choice([*names, *names[-2:]])
    first = recent(tensors)
    axis: Callable[[], Any] = lambda: rng.randrange(-(rank := max(variables[first].dim(), 1)), rank)
    size = lambda: (
        recent(numbers)
        if numbers and rng.random() < 0.6
        else f"{recent(tensors)}.shape[{rng.choice((0, -1))}]"
    )
    fills: dict[str, Any] = {"A": first, "B": recent(tensors), "C": recent(tensors), "D": axis(), "E": axis()}
    fills |= {"N": size(), "M": size(), "K": rng.randint(0, 3), "T": f"torch.{rng.choice(_DTYPES)}"}
    prefix, templates = rng.choices(
        [("s", _SIZES), ("t", _VIEWS), ("t", _FRESH), ("", _WRITES)], (2, 4, 4, 3)
    )[0]
    text = re.sub(r"\b[A-EKMNT]\b", lambda letter: str(fills[letter[0]]), rng.choice(templates))
    return f"{prefix}{len(variables)} = {text}" if prefix else text
