"""The harness as one call, for a test suite."""

from collections.abc import Iterable
from typing import Any

import torch

from torchlib.testing._torch import OpInfo
from torchlib.testing.catalog import Catalog
from torchlib.testing.reports import text
from torchlib.testing.results import Run
from torchlib.testing.rule import Rule
from torchlib.testing.settings import DTYPES, Settings, dtype_name
from torchlib.testing.sweep import sweep
from torchlib.testing.trial import Task
from torchlib.testing.workers import Pool


def assert_consistent(
    op: str | OpInfo,
    *,
    dtypes: Iterable[torch.dtype | str] = DTYPES,
    modes: Iterable[str] = ("static", "dynamic"),
    rules: Iterable[Rule] = (),
    **options: Any,
) -> Run:
    """Raise AssertionError unless `op`, exported, matches eager on its samples.

    Args:
        op: An OpInfo, or a name or glob of known ones.
        rules: Skips, xfails, judges and repairs, besides the built-in ones.
        options: `samples`, `seed`, `opset`, `target`, `exporter`, `runtime`, `load`, as on the command line.
    """
    settings, rules = Settings(**options), list(rules)
    known = Catalog.discover(settings.load)
    catalog = Catalog(known.ops.values() if isinstance(op, str) else [op], [*rules, *known.rules])
    pairs = catalog.pairs([op if isinstance(op, str) else "*"], list(map(dtype_name, dtypes)), list(modes))
    with Pool(catalog) as pool:
        run = sweep(pool, [Task(pair, settings) for pair in pairs], settings)
    run.unmatched += [
        f"{', '.join(rule.ops)}: no such op" for rule in rules if not any(map(rule.names, catalog.ops))
    ]
    scored = any(outcome.scored for outcome in run.counts)
    if not (run.ok and scored):
        # A command can only rerun what it can import.
        importable = not rules and (isinstance(op, str) or known.ops.get(op.full_name) is op)
        lines = [*text.failures(run, verbose=not scored, commands=importable), *text.summary(run)]
        raise AssertionError("\n".join(lines) or "the op supports none of those dtypes")
    return run
