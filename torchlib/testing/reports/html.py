"""A run as one self-contained page: an op by dtype matrix."""

import json
from dataclasses import asdict
from importlib import resources

from torchlib.testing.reports import text
from torchlib.testing.reports.changes import Changes
from torchlib.testing.results import Outcome, Run
from torchlib.testing.settings import DTYPES, MODES


def render(run: Run, changes: Changes | None = None) -> str:
    changed = (
        dict.fromkeys(changes.fixed, "fixed") | dict.fromkeys(changes.regressed, "regressed")
        if changes
        else {}
    )
    cells = [
        {
            **result.pair._asdict(),
            "outcome": result.outcome,
            "passed": result.counts[Outcome.PASS],
            "scored": sum(sample.outcome.scored for sample in result.samples),
            "tally": text.tally(result.counts),
            "change": changed.get(result.pair),
            "details": "\n".join(text.failures(Run(run.settings, [result]), verbose=True)),
        }
        for result in run.pairs
    ]
    data = {
        "about": {name: value for name, value in (asdict(run.settings) | run.versions).items() if value},
        "dtypes": [dtype for dtype in DTYPES if any(result.pair.dtype == dtype for result in run.pairs)],
        "modes": [mode for mode in MODES if any(result.pair.mode == mode for result in run.pairs)],
        "outcomes": list(Outcome),
        "compared": changes is not None,
        "unmatched": run.unmatched,
        "cells": cells,
    }
    page = resources.files(__package__).joinpath("matrix.html").read_text(encoding="utf-8")
    # Without a "<", no message can close the script element. The page shows all data as text nodes.
    return page.replace("RESULTS_AS_JSON", json.dumps(data).replace("<", "\\u003c"))
