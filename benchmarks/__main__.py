"""`python -m benchmarks [SECTION ...] [--only NAME ...] [--chart FILE.svg]` prints Markdown tables."""

import argparse
import html
import math
import pathlib
import statistics
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch

import torchlib
from benchmarks import export_time, first_export, run_time
from benchmarks.models import REAL_MODELS, VARIED_MODELS

SECTIONS: dict[str, tuple[Callable[[str], dict[str, Any]], Iterable[str], str]] = {
    "export": (export_time.export, REAL_MODELS | VARIED_MODELS, "faster than stock"),
    "first": (export_time.first_export, first_export.MODELS, "faster than stock"),
    "workloads": (run_time.workload, run_time.WORKLOADS, "large"),
    "workarounds": (run_time.workaround, run_time.SLOW_KERNELS, "faster than without"),
    "models": (run_time.model, REAL_MODELS, "faster than stock"),
}
"""How to measure a row, the rows' names, and the column to chart."""


def print_row(*cells: Any) -> None:
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else "-" if c is None else str(c) for c in cells),
        "|",
        flush=True,
    )


def table(section: str, only: list[str]) -> dict[str, float]:
    """Print a section, and return its speed-ups."""
    measure, names, charted = SECTIONS[section]
    rows: dict[str, dict[str, Any]] = {}
    for name in (name for name in names if not only or any(part in name for part in only)):
        torch.manual_seed(0)
        rows[name] = row = measure(name)
        if len(rows) == 1:
            print_row(section, *row)
            print_row(*["---"] * (len(row) + 1))
        print_row(name, *row.values())
    columns = [
        [row[key] for row in rows.values() if isinstance(row[key], float)]
        for key in next(iter(rows.values()), ())
    ]
    for title, average in (("geometric mean", statistics.geometric_mean), ("median", statistics.median)):
        print_row(title, *(average(column) if column else "" for column in columns))
    print()
    return {name: row[charted] for name, row in rows.items() if row[charted]}


def chart(sections: dict[str, dict[str, float]]) -> str:
    """Bars on a logarithmic axis that start at stock's speed."""
    x = lambda ratio: 330 + 55 * math.log2(ratio)
    parts, y = [], 40
    for section, ratios in sections.items():
        parts.append(f'<text x="8" y="{y + 12}" font-weight="bold">{section}</text>')
        for name, ratio in sorted(ratios.items(), key=lambda item: -item[1]):
            y += 16
            left, right = sorted((x(1), x(ratio)))
            parts += [
                f'<text x="295" y="{y + 10}" text-anchor="end">{html.escape(name)}</text>',
                f'<rect x="{left:.0f}" y="{y}" width="{right - left:.0f}" height="12" fill="#2b6cb0"/>',
                f'<text x="{right + 4:.0f}" y="{y + 10}">{ratio:.2f}</text>',
            ]
        y += 24
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="820" height="{y}" style="font: 11px sans-serif">'
    frame = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="8" y="20" font-size="14">Times faster than torch.onnx.export (logarithmic)</text>',
        f'<path d="M{x(1)} 50V{y - 6}" stroke="gray"/>',
    ]
    return "\n".join([head, *frame, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)} and costs; default: all")
    parser.add_argument("--only", nargs="+", default=[], help="parts of the names of models or workloads")
    parser.add_argument("--chart", type=pathlib.Path)
    arguments = parser.parse_args()
    chosen = arguments.sections or [*SECTIONS, "costs"]
    if unknown := set(chosen) - {*SECTIONS, "costs"}:
        parser.error(f"there is no section {unknown.pop()}")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", torchlib.AssumptionWarning)
    speed_ups = {section: table(section, arguments.only) for section in SECTIONS if section in chosen}
    speed_ups.pop("workarounds", None)  # which is not measured against stock
    if "costs" in chosen:
        for row in [("costs", ""), ("---", "---"), *export_time.costs()]:
            print_row(*row)
    if arguments.chart:
        arguments.chart.write_text(chart(speed_ups))


if __name__ == "__main__":
    main()
