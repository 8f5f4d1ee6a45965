"""Rewrite docs/workarounds.md from the records of the default target: `python -m tools.workarounds`."""

from pathlib import Path

from torchlib.graph import dtypes
from torchlib.targets.onnxruntime.workaround import WORKAROUNDS, Kind, Workaround

PAGE = Path(__file__).parent.parent / "docs" / "workarounds.md"

_HEADINGS = {Kind.WRONG: "Wrong or failing", Kind.SLOW: "Slow", Kind.MISSING: "Missing in other providers"}
_INTRODUCTION = """# Workarounds

The faults of ONNX Runtime that the default target steers round, and that `target="onnx"` leaves in.
`python -m tools.workarounds` writes this page from the records in `torchlib/targets/onnxruntime/`.
"""


def _row(workaround: Workaround) -> str:
    ops = ", ".join(f"`{op_type}`" for op_type in workaround.op_types)
    named = {dtypes.FLOATS: "floats", dtypes.INTS: "integers"}.get(frozenset(workaround.dtypes or ()))
    listed = named or ", ".join(sorted(map(dtypes.name, workaround.dtypes or ()))) or "all"
    return f"| {ops} | {listed} | {' to '.join(dict.fromkeys(workaround.releases))} | {workaround.fault} |"


def render() -> str:
    lines = [_INTRODUCTION]
    for kind, heading in _HEADINGS.items():
        lines += [f"## {heading}\n", "| Ops | Dtypes | Releases | Fault |", "| --- | --- | --- | --- |"]
        lines += [*sorted(_row(each) for each in WORKAROUNDS if each.kind is kind), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
