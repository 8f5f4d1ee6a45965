"""Test many pairs."""

import contextlib
import importlib.metadata
import json
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import onnxruntime
from tqdm import tqdm

from torchlib.testing import drawing
from torchlib.testing.catalog import Catalog
from torchlib.testing.results import PairResult, Run
from torchlib.testing.rule import Expectation
from torchlib.testing.settings import Pair, Settings
from torchlib.testing.trial import Task
from torchlib.testing.workers import Pool


def sweep(
    pool: Pool, tasks: Sequence[Task], settings: Settings, journal: Path | None = None, progress: bool = False
) -> Run:
    """With a `journal`, each pair is saved as it finishes, and an interrupted run resumes from there."""
    versions = {name: importlib.metadata.version(name) for name in ("torch", "onnx", "onnxscript")}
    versions["onnxruntime"] = onnxruntime.__version__  # whichever of its distributions is installed
    header = json.dumps([asdict(settings), versions])
    results = _resume(journal, header) if journal else {}
    pending = [task for task in tasks if task.pair not in results]
    with tqdm(
        total=len(tasks), initial=len(tasks) - len(pending), unit="pair", leave=False, disable=not progress
    ) as bar:
        for result in pool.run(pending):
            results[result.pair] = result
            bar.update()
            if journal:
                with journal.open("a") as file:
                    file.write("\n" + json.dumps(result.to_json()))
    if journal:
        journal.unlink()
    stale = unmatched(pool.catalog, {task.pair.op for task in tasks}, settings.seed)
    return Run(settings, [results[task.pair] for task in tasks], versions, stale)


def _resume(journal: Path, header: str) -> dict[Pair, PairResult]:
    if not journal.exists():
        journal.write_text(header)
    first, *lines = journal.read_text().split("\n")
    if first != header:
        raise ValueError(
            f"{journal} is not from a run with these settings and versions; delete it to start anew"
        )
    results = []
    for line in lines:
        with contextlib.suppress(json.JSONDecodeError):  # a line cut short by the interruption
            results.append(PairResult.from_json(json.loads(line)))
    return {result.pair: result for result in results}


def unmatched(catalog: Catalog, ops: set[str], seed: int = 0) -> list[str]:
    """The skips and xfails for `ops` that match no sample at all, whichever samples were run."""

    def matches_something(rule: Expectation) -> bool:
        pairs = catalog.pairs(filter(rule.names, catalog.ops), rule.dtypes, rule.modes)
        return any(
            rule.matches(pair, sample)
            for pair in pairs
            if rule.names(pair.op)
            for sample in drawing.draw(catalog, pair, seed)
        )

    rules = [rule for rule in catalog.rules if isinstance(rule, Expectation) and any(map(rule.names, ops))]
    with warnings.catch_warnings(action="ignore"):
        return [f"{', '.join(rule.ops)}: {rule.reason}" for rule in rules if not matches_something(rule)]
