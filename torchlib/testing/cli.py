"""Compare exported ops with PyTorch on its OpInfo samples."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch

from torchlib.testing import reach, workers
from torchlib.testing.catalog import Catalog
from torchlib.testing.reports import html, junit, text
from torchlib.testing.reports.changes import Changes
from torchlib.testing.results import Outcome, Run
from torchlib.testing.settings import DTYPES, EXPORTERS, MODES, RUNTIMES, Settings
from torchlib.testing.sweep import sweep
from torchlib.testing.trial import NO_SAMPLE, Task


def _positive(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, got '{word}'")
    return int(word)


def _shard(word: str) -> slice:
    index, _, count = word.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise argparse.ArgumentTypeError(f"expected I/N with 1 <= I <= N, got '{word}'")
    return slice(int(index) - 1, None, int(count))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m torchlib.testing", description=__doc__)
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}

    add = parser.add_argument_group("what to test").add_argument
    add("--op", **several, metavar="NAME", help="OpInfo names or globs (default: all)")
    add("--dtype", **several, choices=DTYPES, metavar="DTYPE", help=f"of {' '.join(DTYPES)} (default: all)")
    add("--mode", **several, choices=MODES, help="default: static")
    add("--samples", type=_positive, metavar="N", help="at most N samples a pair, as varied as possible")
    add("--index", **several, type=int, metavar="I", help="only the samples with these indices")
    add(
        "--failed",
        type=Path,
        metavar="JSON",
        help="only the samples that failed in that run, with its settings",
    )
    add("--seed", type=int, help="for the samples' values and their choice (default: 0)")
    add("--load", **several, metavar="MODULE", help="import these for their ops, OPINFOS and RULES")
    add("--shard", type=_shard, metavar="I/N", help="only the I-th of N equal parts, counting from 1")
    add("--list", action="store_true", help="name the selected ops and stop")

    add = parser.add_argument_group("how").add_argument
    add(
        "--exporter",
        choices=EXPORTERS,
        help="program is torchlib on an ExportedProgram; "
        "table and stock are torch.onnx.export with and without our table",
    )
    add("--runtime", choices=RUNTIMES, help="reference is ONNX's evaluator")
    add("--opset", type=_positive)
    add("--target", choices=("onnxruntime", "onnx"))
    add("--jobs", "-j", type=_positive, default=os.cpu_count() or 1, help="processes (default: one a core)")
    add("--timeout", type=_positive, default=workers.TIMEOUT, metavar="S", help="when a step counts as hung")

    add = parser.add_argument_group("output").add_argument
    add(
        "--verbose",
        "-v",
        action="store_true",
        help="whole errors, tracebacks, and skipped and rejected samples",
    )
    add("--quiet", "-q", action="store_true", help="only the scores")
    add("--json", type=Path, metavar="FILE", help="save the results")
    add("--report", type=Path, metavar="DIR", help="write JSON, JUnit and HTML there; resumes if interrupted")
    add("--repro", type=Path, metavar="DIR", help="write a stand-alone script for each failure shown")
    add("--baseline", type=Path, metavar="JSON", help="say what has changed since that run")
    add(
        "--fail-on",
        choices=("failure", "regression"),
        default="failure",
        help="regression: exit with 1 only for a wrong result, a regression or a stale rule",
    )

    add = parser.add_argument_group("instead of a sweep").add_mutually_exclusive_group().add_argument
    add("--merge", **several, type=Path, metavar="JSON", help="report on these shards as one run")
    add(
        "--unreached",
        nargs="*",
        metavar="TEXT",
        help="list the overloads that no sample reaches; TEXT narrows them by op or module",
    )
    return parser


def _settings(options: argparse.Namespace, base: Settings) -> Settings:
    given = {field.name: getattr(options, field.name) for field in fields(Settings)}
    given["load"] = options.load and tuple(options.load)
    return replace(base, **{name: value for name, value in given.items() if value is not None})


def _tasks(
    options: argparse.Namespace, catalog: Catalog, settings: Settings, previous: Run | None
) -> list[Task]:
    modes = options.mode or (MODES if previous else ["static"])
    pairs = catalog.pairs(options.op or ["*"], options.dtype or DTYPES, modes)
    if options.index and options.op:  # an index belongs to one op, not to its variants as well
        pairs = [pair for pair in pairs if pair.op in options.op] or pairs
    if not pairs:
        raise ValueError("PyTorch supports none of those dtypes for those ops")
    pairs = pairs[options.shard or slice(None)]
    if previous:
        failed = {r.pair: frozenset(sample.index for sample in r.failures) for r in previous.pairs}
        return [Task(pair, settings, failed[pair]) for pair in pairs if failed.get(pair)]
    return [Task(pair, settings, options.index and frozenset(options.index)) for pair in pairs]


def _run(options: argparse.Namespace) -> int:
    baseline = options.baseline and Run.read(options.baseline)
    for directory in filter(None, (options.report, options.repro, options.json and options.json.parent)):
        directory.mkdir(parents=True, exist_ok=True)
    if options.merge:
        return _report(options, Run.merge([Run.read(path) for path in options.merge]), baseline)

    previous = options.failed and Run.read(options.failed)
    settings = _settings(options, previous.settings if previous else Settings())
    catalog = Catalog.discover(settings.load)
    tasks = _tasks(options, catalog, settings, previous)
    if options.list:
        print(*dict.fromkeys(task.pair.op for task in tasks), sep="\n")
        return 0
    with workers.Pool(catalog, options.jobs, options.timeout) as pool:
        if options.unreached is not None:
            missed = reach.unreached(
                pool, reach.overloads(options.unreached), [t.pair for t in tasks], settings
            )
            print(*missed, f"{len(missed)} overloads unreached", sep="\n")
            return int(bool(missed))
        journal = options.report and options.report / "journal.jsonl"
        run = sweep(pool, tasks, settings, journal, progress=sys.stderr.isatty())
        if options.index and not run.counts:
            raise ValueError("there is no such sample")
        status = _report(options, run, baseline)
        if options.repro:
            print(*(f"wrote {path}" for path in _reproduce(pool, run, options.repro)), sep="\n")
        return status


def _report(options: argparse.Namespace, run: Run, baseline: Run | None) -> int:
    changes = Changes.between(baseline, run) if baseline else None
    if options.json:
        run.save(options.json)
    if options.report:
        run.save(options.report / "results.json")
        (options.report / "junit.xml").write_text(junit.render(run), encoding="utf-8")
        (options.report / "index.html").write_text(html.render(run, changes), encoding="utf-8")
    details = (
        text.by_dtype(run) if options.quiet else text.failures(run, options.verbose or bool(options.index))
    )
    print(*details, *(changes.lines() if changes else ()), *text.summary(run), sep="\n")
    alarming = run.counts[Outcome.WRONG] or run.counts[Outcome.STALE] or run.unmatched
    if alarming or (changes and changes.regressed):
        return 1
    return int(options.fail_on == "failure" and not run.ok)


def _reproduce(pool: workers.Pool, run: Run, directory: Path) -> list[Path]:
    """A script for each group of failures that got as far as a graph."""
    tasks = {}
    for pair, sample in (group.example for group in text.groups(run.pairs)):
        path = directory / (re.sub(r"\W", "_", f"repro_{'_'.join(pair)}_{sample.index}") + ".py")
        path.unlink(missing_ok=True)
        if (
            sample.outcome in (Outcome.WRONG, Outcome.RUNTIME_ERROR, Outcome.CRASH)
            and sample.index != NO_SAMPLE
        ):
            tasks[path] = Task(pair, run.settings, frozenset({sample.index}), path)
    list(pool.run(tasks.values()))
    return [path for path in tasks if path.exists()]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    try:
        return _run(options)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        return 130
