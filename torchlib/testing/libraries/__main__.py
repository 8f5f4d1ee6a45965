"""Export the architectures of model libraries, and compare them with PyTorch at other sizes."""

import argparse
import collections
import concurrent.futures
import functools
import gc
import importlib
import logging
import multiprocessing
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection

import torch

from torchlib.testing.libraries.judging import Case, Finding, Verdict, judge

LIBRARIES = ("transformers", "timm", "torchvision")


def _serve(build: Callable[[], Case], pipe: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # ONNX Runtime prints what it also raises
    pipe.send(judge(build))


def _isolated(build: Callable[[], Case], timeout: float) -> Finding:
    """In a process of its own, so that a crash or a hang costs one architecture."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_serve, args=(build, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(timeout) else Finding(Verdict.ERROR, f"it took over {timeout:g} s")
    except EOFError:
        return Finding(Verdict.ERROR, "its process died")
    finally:
        process.kill()
        process.join()


def _row(library: str, findings: Mapping[str, Finding]) -> str:
    counts = collections.Counter(finding.verdict for finding in findings.values())
    built = len(findings) - counts[Verdict.NOT_BUILT]
    passed = f"{counts[Verdict.PASS]} ({counts[Verdict.PASS] / max(built, 1):.1%})"
    others = (
        counts[verdict] for verdict in (Verdict.DECLINES, Verdict.REFUSED, Verdict.ERROR, Verdict.WRONG)
    )
    return "| " + " | ".join(map(str, (library, built, passed, *others))) + " |"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m torchlib.testing.libraries", description=__doc__)
    parser.add_argument("names", nargs="*", help="architectures (default: all)")
    parser.add_argument(
        "--library", choices=LIBRARIES, action="append", help="may be repeated (default: all)"
    )
    parser.add_argument("--jobs", "-j", type=int, default=1, help="processes (default: 1)")
    parser.add_argument(
        "--timeout", type=float, default=180, help="seconds for one architecture (default: 180)"
    )
    parser.add_argument("--least", type=float, default=0, help="fail if a smaller share than this passes")
    options = parser.parse_args(arguments)
    if options.jobs < 1:
        parser.error("--jobs must be positive")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable()
    rows, is_good = (
        ["| Library | Built | Pass | Declines a size | Refused | Error | Wrong |", "| --- " * 7 + "|"],
        True,
    )
    for library in options.library or LIBRARIES:
        cases = importlib.import_module(f"{__package__}.of_{library}").cases()
        names, findings = [name for name in cases if name in options.names or not options.names], {}
        gc.freeze()
        with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
            run = functools.partial(_isolated, timeout=options.timeout)
            for name, finding in zip(names, pool.map(run, [cases[name] for name in names])):
                findings[name], message = finding, " ".join(finding.message.split())[:500]
                print(f"{library} {name}: {finding.verdict} ({finding.seconds:.1f} s) {message}", flush=True)
        verdicts = [
            finding.verdict for finding in findings.values() if finding.verdict is not Verdict.NOT_BUILT
        ]
        is_good &= Verdict.WRONG not in verdicts and verdicts.count(Verdict.PASS) >= options.least * len(
            verdicts
        )
        rows.append(_row(library, findings))
    print("", *rows, sep="\n")
    return int(not is_good)


if __name__ == "__main__":
    raise SystemExit(main())
