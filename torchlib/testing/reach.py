"""Find the overloads that no sample reaches, without sweeping every sample."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from torchlib.authoring.overload import Overload, target_of
from torchlib.authoring.registry import all_overloads, overloads_of
from torchlib.errors import RegistrationError
from torchlib.graph.opsets import DEFAULT_OPSET, OLDEST_OPSET
from torchlib.testing._torch import op_db
from torchlib.testing.pipeline import overload_id
from torchlib.testing.results import PairResult
from torchlib.testing.settings import Pair, Settings, dtype_name
from torchlib.testing.trial import Task
from torchlib.testing.workers import Pool

_FIRST_LOOK = 3  # samples for each op, to learn what it uses
_CLOSE_LOOK = 24
_LEADS = 6  # how many ops get the close look for one overload
_DTYPES_FIRST = ("float32", "complex64", "int64", "bool", "uint8", "float64")


def overloads(words: Sequence[str] = ()) -> list[Overload]:
    """Those with one of `words` in the name of their op or module. By default, all."""
    found = [
        overload
        for overload in all_overloads()
        if not words or any(word in f"{overload.op_name} {overload.function.__module__}" for word in words)
    ]
    if not found:
        raise ValueError(f"no overload has {' or '.join(words)} in the name of its op or module")
    return [overload for overload in found if _exists(overload.op_name)]


def unreached(pool: Pool, wanted: Iterable[Overload], pairs: Sequence[Pair], settings: Settings) -> list[str]:
    """Those of `wanted` that are in no passing sample of `pairs`.

    Each is looked for where it is likely: in our own OpInfos, in those named like its op, and in those
    seen to use another overload of its op.
    """
    search = _Search(pool, pairs, settings)
    wanted = list(wanted)
    theirs = {info.full_name for info in op_db}
    ours = [op for op in search.dtypes if op not in theirs]

    def missing() -> Iterator[Overload]:
        return (overload for overload in wanted if overload_id(overload) not in search.users)

    def alike(overload: Overload) -> list[str]:
        return [op for op in search.dtypes if _named_alike(op, overload)]

    def survey(ops: Iterable[str], mode: str, count: int | None) -> None:
        if any(missing()):
            search.run([(Pair(op, search.dtypes[op][0], mode), count, None) for op in ops])

    # Cheapest first, since each step is spared what the earlier ones reached.
    survey(ours, "static", None)
    for overload in missing():
        search.pursue(overload, alike(overload), "static", _FIRST_LOOK, width=1)
    sizes = [op for op in ours if op.startswith("sizes.")]
    survey(sizes, "dynamic", None)
    if any(missing()):  # the tracer answers some calls itself that PyTorch's exporter has to translate
        pairs = [Pair(op, search.dtypes[op][0], "dynamic") for op in sizes]
        search.note(pool.run([Task(pair, replace(settings, exporter="table")) for pair in pairs]))
    survey([op for op in search.dtypes if op not in ours], "static", _FIRST_LOOK)
    for mode, count, width in (("static", _CLOSE_LOOK, 3), ("dynamic", _FIRST_LOOK, 1)):
        for overload in missing():
            siblings = {overload_id(o) for name in overload.sibling_names for o in overloads_of(name)}
            users = sorted({op for sibling in siblings for op in search.users.get(sibling, ())})
            leads = sorted(dict.fromkeys(alike(overload) + users), key=lambda op: op not in ours)
            search.pursue(overload, leads[:_LEADS], mode, count, width)
    return sorted({f"{overload_id(overload)} in {overload.function.__module__}" for overload in missing()})


def _exists(op_name: str) -> bool:
    """An op of an optional library, such as torchvision, may not."""
    try:
        target_of(op_name)
    except RegistrationError:
        return False
    return True


def _named_alike(op: str, overload: Overload) -> bool:
    """As `linalg.det` and `aten::linalg_det`, or `div.floor_rounding` and `aten::div.Tensor_mode`."""
    parts = op.split(".")
    spellings = {word.strip("_") for word in (*parts, "_".join(parts[:2]))}
    return any(name.split("::")[1].split(".")[0].strip("_") in spellings for name in overload.sibling_names)


class _Search:
    def __init__(self, pool: Pool, pairs: Sequence[Pair], settings: Settings) -> None:
        self.pool, self.settings = pool, settings
        self.users: dict[str, set[str]] = {}  # for each overload reached, the ops that reached it
        self.dtypes: dict[str, list[str]] = defaultdict(list)
        for pair in sorted(pairs, key=lambda pair: (*_DTYPES_FIRST, pair.dtype).index(pair.dtype)):
            self.dtypes[pair.op].append(pair.dtype)
        self._tried: set[tuple[Pair, int | None, int | None]] = set()

    def run(self, attempts: Sequence[tuple[Pair, int | None, int | None]]) -> None:
        """Each attempt is a pair, a number of samples and an opset."""
        fresh = [attempt for attempt in attempts if attempt not in self._tried]
        self._tried.update(fresh)
        tasks = [Task(pair, replace(self.settings, samples=n, opset=opset)) for pair, n, opset in fresh]
        self.note(self.pool.run(tasks))

    def note(self, results: Iterable[PairResult]) -> None:
        for result in results:
            for name in {name for sample in result.samples for name in sample.overloads}:
                self.users.setdefault(name, set()).add(result.pair.op)

    def pursue(self, overload: Overload, ops: Sequence[str], mode: str, count: int, width: int) -> None:
        """Try `count` samples of `ops`, in the `width` likeliest dtypes, until one reaches the overload."""
        tensors = [p.annotation.tensor for p in overload.parameters if p.annotation.tensor]
        accepted = {dtype_name(dtype) for dtype in tensors[0].allowed} if tensors else set()
        # An overload may start after the default opset, or have been superseded by then.
        superseded = any(other.since > overload.since for other in overloads_of(overload.op_name))
        opset = max(overload.since, OLDEST_OPSET) if superseded or overload.since > DEFAULT_OPSET else None
        for op in ops:
            for dtype in sorted(self.dtypes[op], key=lambda dtype: dtype not in accepted)[:width]:
                if overload_id(overload) in self.users:
                    return
                self.run([(Pair(op, dtype, mode), count, opset)])
