"""Rewrite the table of the dtypes that every supported release of ONNX Runtime runs on the CPU.

    python -m tools.kernel_table

It installs each release into a temporary folder. Run it after changing `RELEASES`.
"""

import collections
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import onnx

from torchlib.graph import dtypes
from torchlib.graph.opsets import OLDEST_OPSET
from torchlib.graph.signatures import NEWEST_OPSET, Signature, signature
from torchlib.targets.onnxruntime.kernels import TABLE

RELEASES = {"1.22.0": 22, "1.23.0": 23, "1.24.1": 24, "1.27.0": 26, "1.32.0": NEWEST_OPSET}
"""Each with the newest opset that it runs."""

_LIST_KERNELS = """
import json
from onnxruntime.capi._pybind_state import get_all_opkernel_def
cpu = [k for k in get_all_opkernel_def() if k.provider == "CPUExecutionProvider" and not k.domain]
print(json.dumps([(k.op_name, *k.version_range, k.type_constraints) for k in cpu]))
"""


def _kernels_of(release: str) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        install = ["pip", "install", "--quiet", "--no-deps", "--target", folder, f"onnxruntime=={release}"]
        subprocess.run([sys.executable, "-m", *install], check=True)
        return json.loads(subprocess.check_output([sys.executable, "-c", _LIST_KERNELS], cwd=folder))


def _dtypes_run(found: Signature, kernels: list[Any]) -> dict[str, frozenset[Any]] | None:
    """By type variable, in one release. None if it lacks the op."""
    version = found.schema.since_version
    serving = [
        constraints
        for name, first, last, constraints in kernels
        # A kernel with no last version serves only its first. A later function is inlined in the same dtypes.
        if name == found.schema.name
        and first <= version <= last
        and (last <= NEWEST_OPSET or first == version or found.is_function)
    ]
    if not serving:  # it inlines a function op, and has float32 kernels for all that such bodies use
        others = dtypes.FLOATS - {dtypes.to_torch(onnx.TensorProto.FLOAT)}
        return (
            {name: allowed - others for name, allowed in found.allowed.items()} if found.is_function else None
        )
    listed = lambda variable: tuple(name for kernel in serving for name in kernel.get(variable, ()))
    return {
        variable: allowed & dtypes.from_type_strings(listed(variable)) if listed(variable) else allowed
        for variable, allowed in found.allowed.items()
    }


def _signatures() -> Iterator[Signature]:
    """Every version of every op that some supported opset has."""
    for name in sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}):
        versions = filter(None, (signature(name, opset) for opset in range(OLDEST_OPSET, NEWEST_OPSET + 1)))
        yield from {found.schema.since_version: found for found in versions}.values()


def main() -> None:
    kernels = {release: _kernels_of(release) for release in RELEASES}
    table: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for found in _signatures():
        version = found.schema.since_version
        by_release = [_dtypes_run(found, kernels[r]) for r, opset in RELEASES.items() if version <= opset]
        if by_release[-1]:  # an op that older releases lack altogether, such as DeformConv, needs a later one
            runs = list(filter(None, by_release))
            common = lambda variable, runs=runs: frozenset.intersection(*(each[variable] for each in runs))
            table[f"{found.schema.name}-{version}"] = {
                variable: " ".join(sorted(map(dtypes.name, common(variable)))) for variable in found.allowed
            }
    rows = ",\n".join(f"{json.dumps(op)}: {json.dumps(row, sort_keys=True)}" for op, row in table.items())
    TABLE.write_text(f"{{\n{rows}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
