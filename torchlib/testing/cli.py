"""Compare exported ops with PyTorch on its OpInfo samples."""

import argparse
import os
import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch

from torchlib.testing import workers
from torchlib.testing.catalog import Catalog
from torchlib.testing.reports import text
from torchlib.testing.results import Run
from torchlib.testing.settings import DTYPES, EXPORTERS, MODES, RUNTIMES, Settings
from torchlib.testing.sweep import sweep
from torchlib.testing.trial import Task


def _positive(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, got '{word}'")
    return int(word)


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
    add("--list", action="store_true", help="name the selected ops and stop")

    add = parser.add_argument_group("how").add_argument
    add(
        "--exporter",
        choices=EXPORTERS,
        help="table and stock are torch.onnx.export with and without our table",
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
    add("--json", type=Path, metavar="FILE")
    return parser


def _settings(options: argparse.Namespace, base: Settings) -> Settings:
    given = {field.name: getattr(options, field.name) for field in fields(Settings)}
    given["load"] = options.load and tuple(options.load)
    return replace(base, **{name: value for name, value in given.items() if value is not None})


def _tasks(options: argparse.Namespace, catalog: Catalog, previous: Run | None) -> list[Task]:
    modes = options.mode or (MODES if previous else ["static"])
    pairs = catalog.pairs(options.op or ["*"], options.dtype or DTYPES, modes)
    if options.index and options.op:  # an index belongs to one op, not to its variants as well
        pairs = [pair for pair in pairs if pair.op in options.op] or pairs
    if not pairs:
        raise ValueError("PyTorch supports none of those dtypes for those ops")
    if previous:
        failed = {r.pair: frozenset(sample.index for sample in r.failures) for r in previous.pairs}
        return [Task(pair, failed[pair]) for pair in pairs if failed.get(pair)]
    return [Task(pair, options.index and frozenset(options.index)) for pair in pairs]


def _run(options: argparse.Namespace) -> int:
    previous = options.failed and Run.read(options.failed)
    settings = _settings(options, previous.settings if previous else Settings())
    catalog = Catalog.discover(settings.load)
    tasks = _tasks(options, catalog, previous)
    if options.list:
        print(*dict.fromkeys(task.pair.op for task in tasks), sep="\n")
        return 0
    run = sweep(
        tasks, catalog, settings, jobs=options.jobs, timeout=options.timeout, progress=sys.stderr.isatty()
    )
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
        run.save(options.json)
    details = (
        text.by_dtype(run) if options.quiet else text.failures(run, options.verbose or bool(options.index))
    )
    print(*details, *text.summary(run), sep="\n")
    return 0 if run.ok else 1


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
