"""Write docs/supported-ops.md from the registry."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch

from torchlib.authoring.registry import all_overloads
from torchlib.authoring.support import COMMON_DTYPES, accepted_dtypes
from torchlib.graph import dtypes

PAGE = Path(__file__).parent.parent / "docs" / "supported-ops.md"

_KINDS = {
    "bool": dtypes.BOOL,
    "integer": dtypes.SIGNED | {torch.uint8},
    "float": dtypes.FLOATS,
    "complex": dtypes.COMPLEX - {torch.complex32},
}
_INTRODUCTION = """\
# Supported ops

These {count} ops have a translation of their own. An in-place op uses that of its functional form. Any other
op is decomposed by PyTorch, and exports if its parts do.

The dtypes are those accepted for the main tensor input, after type promotion. An overload may still
decline particular arguments. `make nightly` measures what passes.

This page is written by `python -m tools.supported_ops`.
"""


def _in_words(accepted: set[torch.dtype]) -> str:
    if accepted == COMMON_DTYPES:
        return "all"
    words = []
    for kind, members in _KINDS.items():
        words += [kind] if members <= accepted else sorted(map(dtypes.name, members & accepted))
    return ", ".join(words)


def render() -> str:
    accepted: dict[str, set[torch.dtype]] = defaultdict(set)
    family: dict[str, str] = {}
    for overload in all_overloads():
        if overload.is_builtin:
            accepted[overload.op_name] |= accepted_dtypes(overload)
            module = overload.function.__module__.removeprefix("torchlib.ops.")
            family.setdefault(overload.op_name, module.replace(".", "/"))
    lines = [_INTRODUCTION.format(count=len(accepted))]
    for heading in sorted(set(family.values())):
        rows: dict[str, list[str]] = defaultdict(list)
        for name in sorted(name for name in family if family[name] == heading):
            rows[_in_words(accepted[name])].append(f"`{name.removeprefix('aten::')}`")
        lines += [f"## {heading}\n", "| Dtypes | Ops |", "| --- | --- |"]
        lines += [*(f"| {words} | {', '.join(names)} |" for words, names in sorted(rows.items())), ""]
    return "\n".join(lines)


def main(arguments: Sequence[str] | None = None, page: Path = PAGE) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.supported_ops", description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="write nothing, and fail if the page is out of date"
    )
    if not parser.parse_args(arguments).check:
        page.write_text(render())
    elif not page.exists() or page.read_text() != render():
        raise SystemExit(f"{page.name} is out of date: run python -m tools.supported_ops")


if __name__ == "__main__":
    main()
