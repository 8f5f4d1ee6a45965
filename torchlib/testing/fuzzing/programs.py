"""Random programs as text: views, writes, broadcasts, dynamic slices, mixed dtypes, branches and loops."""

import dataclasses
import linecache
import random
import re
import textwrap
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
_TESTS = (
    *("N > K", "N == K", "N % 2", "N < M", "A.numel() == 0", "A.shape == B.shape", "not N", "K < N <= M"),
    *(
        "A.sum() > K",
        "(A > 1).any()",
        "A.sum().item() < N",
        "N > K and A.sum() > 0",
        "N < 2 or (B == K).all()",
    ),
)
# Q is a test and S a block of statements. In a loop's block, `i` is one more size, and `row` one more tensor.
_COMPOUNDS = (
    *(
        "if Q:\nS",
        "if Q:\nS",
        "if Q:\nS\nelse:\nS",
        "if Q:\nS\nelif Q:\nS\nelse:\nS",
        "for i in range(N):\nS",
    ),
    *("for i in range(K, len(A), 2):\nS", "for i, row in enumerate(A):\nS", "for i in range(3):\nS"),
    *(
        "for i in reversed(range(N)):\nS\nelse:\nS",
        "rounds = 0\nwhile rounds < 4 and (Q):\n    i = rounds = rounds + 1\nS",
    ),
    "def inner(y):\n    if Q:\n        return y[K:]\n    y += 1\n    return y\nA = inner(A)",
    "items = [A]\nfor i in range(N):\nS\n    items.append(A)\nB = torch.stack(items, D)",
    "items = [A]\nfor i in range(N):\nS\n    if Q:\n        items.append(A * i)\nB = torch.cat(items, D)",
    "self.kept = A\nif Q:\nS\n    self.kept = B\nC = self.kept",
)
_JUMPS = ("if Q:\n    break", "if Q:\n    continue", "if Q:\nS\n    break")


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
        return f"def forward(self, {', '.join(self.inputs)}):\n" + _indented(body)

    def module(self) -> torch.nn.Module:
        names, file = _globals(), f"<program {hash(self.source)}>"
        linecache.cache[file] = len(self.source), None, self.source.splitlines(keepends=True), file
        exec(compile(self.source, file, "exec"), names)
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
    return {"torch": torch, "F": torch.nn.functional, "__name__": "fuzzed"}


def _indented(statements: Sequence[str]) -> str:
    return textwrap.indent("\n".join(statements), "    ")


def other_sizes(seed: int) -> list[dict[str, int]]:
    rng = random.Random(f"sizes {seed}")
    drawn = [{name: rng.choice((0, 1, 1, 2, 3, 4, 5, 7)) for name in _NAMES} for _ in range(7)]
    return [*drawn, *(dict.fromkeys(_NAMES, size) for size in (1, 4, 6))]


def generate(seed: int) -> Program:
    """Statements are drawn until enough of them run in eager mode, on the example.

    Odd seeds give programs with branches and loops.
    """
    rng = random.Random(seed)
    shape = lambda: tuple(rng.choice((*_NAMES, *_NAMES, 1, 2, 3)) for _ in range(rng.choice((1, 2, 2, 2, 3))))
    inputs = {f"x{at}": (rng.choice(_DTYPES), shape()) for at in range(rng.choice((1, 2, 2)))}
    example = {name: rng.choice((0, 1, 1, 2, 3, 3, 4, 4, 5, 6)) for name in _NAMES}
    program = Program(inputs, example, [], [], rng.choice(_OPSETS))
    variables, wanted = _run(program) or {}, rng.randint(3, 12)
    for _ in range(20 * wanted):
        is_compound = seed % 2 and rng.random() < 0.3
        statement = _compound(rng, program, variables) if is_compound else _statement(rng, variables)
        if (found := _run(longer := _with(program, statement))) is not None:
            variables, program = found, longer
        if len(program.statements) == wanted:
            break
    names = list(variables)
    return dataclasses.replace(program, results=[*dict.fromkeys([names[-1], *rng.choices(names, k=3)])])


def _with(program: Program, statement: str) -> Program:
    return dataclasses.replace(program, statements=[*program.statements, statement])


def _run(program: Program) -> dict[str, Any] | None:
    """The variables after the statements. None if one fails, or makes something too large."""
    variables = _globals() | dict(
        zip(program.inputs, program.arguments(program.example)), self=torch.nn.Module()
    )
    own = lambda: {name: x for name, x in variables.items() if re.fullmatch(r"[xts]\d+", name)}
    try:
        for statement in program.statements:
            exec(statement, variables)
        return own() if all(map(is_tame, own().values())) else None
    except (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError, NameError, AttributeError):
        return None


def is_tame(x: Any) -> bool:
    """Whether it is small, and so are its numbers: float16 holds them exactly."""
    if not isinstance(x, torch.Tensor):
        return x is None or abs(x) < 200
    return x.numel() <= _LARGEST and x.dim() <= 5 and bool((x.double().abs() < 500).all())


def _filled(rng: random.Random, variables: Mapping[str, Any], template: str) -> str:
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
    return re.sub(r"\b[A-EKMNT]\b", lambda letter: str(fills[letter[0]]), template)


def _statement(rng: random.Random, variables: Mapping[str, Any], is_inner: bool = False) -> str:
    """One inside a branch or a loop assigns to a variable from outside."""
    kinds = [("s", _SIZES), ("t", _VIEWS), ("t", _FRESH), ("", _WRITES)]
    prefix, templates = rng.choices(kinds, (2, 2, 4, 5) if is_inner else (2, 4, 4, 3))[0]
    text = _filled(rng, variables, rng.choice(templates))
    alike = [
        name for name, x in variables.items() if name[1:].isdigit() and torch.is_tensor(x) == (prefix == "t")
    ]
    target = rng.choice([name for name in alike if name in text] or alike) if is_inner and alike else None
    return f"{target or f'{prefix}{len(variables)}'} = {text}" if prefix else text


def _compound(
    rng: random.Random,
    program: Program,
    variables: Mapping[str, Any],
    depth: int = 0,
    is_in_loop: bool = False,
) -> str:
    """Each statement of a block runs on the example, though the example need not reach it."""
    template = rng.choice(
        (*_COMPOUNDS[: 4 if depth > 1 else 8 if depth else None], *_JUMPS * (3 * is_in_loop))
    )
    text = _filled(rng, variables, template)
    if is_loop := bool(re.search(r"\b(for|while)\b", template)):
        rows = re.search(r"enumerate\((\w+)\)", text)
        program = _with(program, "i = 0" + (f"; row = {rows[1]}[0]" if rows else ""))
        variables = {
            **variables,
            "i": 0,
            **({"row": variables[rows[1]].sum(0)} if rows and variables[rows[1]].dim() else {}),
        }

    def block(found: re.Match[str]) -> str:
        can_jump = (is_loop and not text[: found.start()].endswith("else:\n")) or (is_in_loop and not is_loop)
        statements = []
        for _ in range(rng.randint(1, 3)):
            if depth < 2 and rng.random() < 0.25:
                statements.append(_compound(rng, program, variables, depth + 1, can_jump))
                continue
            tries = (_statement(rng, variables, True) for _ in range(10))
            statements.append(
                next((each for each in tries if _keeps_kinds(program, each, variables)), "pass")
            )
        return _indented(statements)

    text = re.sub(r"\bQ\b", lambda _: _filled(rng, variables, rng.choice(_TESTS)), text)
    return re.sub(r"(?m)^S$", block, text)


def _keeps_kinds(program: Program, statement: str, variables: Mapping[str, Any]) -> bool:
    """Whether it runs, and as a rule leaves each variable its dtype and rank, so that most arms merge."""
    kind = lambda x: (x.dtype, x.dim()) if torch.is_tensor(x) else type(x)
    after = _run(_with(program, statement))
    is_alike = after is not None and all(kind(x) == kind(variables.get(name, x)) for name, x in after.items())
    return is_alike or (after is not None and len(statement) % 8 == 0)
