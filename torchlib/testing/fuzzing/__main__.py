"""Export random programs, and compare them with PyTorch at many sizes. A failure is shown shrunk."""

import argparse
import collections
import concurrent.futures
import contextlib
import multiprocessing
import os
import resource
import warnings
from collections.abc import Sequence

import onnxruntime
import torch

from torchlib.testing.fuzzing.judging import Finding, judge, shrink
from torchlib.testing.fuzzing.programs import generate, other_sizes

_MEMORY_LIMIT = 6 << 30
"""A loop may double a tensor in each round. Eager PyTorch then raises an error, and that size is left out."""


def fuzz(seed: int) -> Finding:
    program, others = generate(seed), other_sizes(seed)
    finding = judge(program, others)
    if finding.is_failure:
        program, finding = shrink(program, others)
        return finding._replace(message=f"--seed {seed} --count 1\n{program}\n{finding.message}")
    return finding


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m torchlib.testing.fuzzing", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="that of the first program (default: 0)")
    parser.add_argument("--count", type=int, default=3000, help="how many programs (default: 3000)")
    parser.add_argument(
        "--jobs", "-j", type=int, default=os.cpu_count(), help="processes (default: one a core)"
    )
    options = parser.parse_args(arguments)
    if options.count < 1 or options.jobs < 1:
        parser.error("--count and --jobs must be positive")
    torch.set_num_threads(1)
    onnxruntime.set_default_logger_severity(4)
    warnings.simplefilter("ignore")
    with contextlib.suppress(ValueError):  # a lower limit is in force
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT, _MEMORY_LIMIT))
    counts, matched = collections.Counter[str](), 0
    with concurrent.futures.ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        for finding in pool.map(fuzz, range(options.seed, options.seed + options.count), chunksize=10):
            counts[finding.verdict], matched = counts[finding.verdict] + 1, matched + finding.matched
            if finding.is_failure:
                print(f"{finding.verdict.upper()} {finding.message}\n", flush=True)
    print(
        *(f"{count} {verdict}" for verdict, count in counts.most_common()),
        f"{matched} sizes matched",
        sep=", ",
    )
    return int(bool(counts["wrong"] or counts["error"]))


if __name__ == "__main__":
    raise SystemExit(main())
