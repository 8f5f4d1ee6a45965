"""Run tasks in forked processes, so that a crash or a hang costs one sample."""

import contextlib
import faulthandler
import functools
import gc
import logging
import multiprocessing
import os
import resource
import signal
import time
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Self

import torch

from torchlib.testing.catalog import Catalog
from torchlib.testing.results import Outcome, PairResult, SampleResult
from torchlib.testing.trial import NO_SAMPLE, Stage, Task, Trial

TIMEOUT = 120.0
_MEMORY_LIMIT = 8 << 30


class Pool:
    """Up to `jobs` processes, kept between runs. `timeout` is the seconds that any one step may take."""

    def __init__(self, catalog: Catalog, jobs: int = 1, timeout: float = TIMEOUT) -> None:
        self.catalog, self._jobs, self._timeout = catalog, jobs, timeout
        self._idle: list[_Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._idle:
            self._idle.pop().stop()

    def run(self, tasks: Iterable[Task]) -> Iterator[PairResult]:
        """The result of each task, as it is finished."""
        _warm_up()
        queue = deque(tasks)
        busy: list[_Worker] = []
        try:
            while queue or busy:
                while queue and len(busy) < self._jobs:
                    busy.append(self._idle.pop() if self._idle else _Worker(self.catalog))
                    busy[-1].assign(queue.popleft())
                wait([worker.pipe for worker in busy], timeout=1)
                for worker in list(busy):
                    if result := worker.poll(self._timeout):
                        busy.remove(worker)
                        self._idle.append(worker)
                        yield result
        finally:
            for worker in busy:
                worker.stop()


@functools.cache
def _warm_up() -> None:
    """Pay for PyTorch's lazy imports once, rather than in every fork."""
    torch.empty(2, device="meta").neg()


class _Worker:
    """The parent's side of one process, which it replaces whenever that dies."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._start()

    def _start(self) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=_serve, args=(theirs, self.pipe, self.catalog), daemon=True
        )
        self.process.start()
        theirs.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def assign(self, task: Task) -> None:
        self.task, self.result = task, PairResult(task.pair)
        self._send()

    def _send(self) -> None:
        self.stage, self.heard = Stage("starting", (NO_SAMPLE,)), time.monotonic()
        with contextlib.suppress(OSError):  # if it has died, the next poll will say so
            self.pipe.send(self.task)

    def poll(self, timeout: float) -> PairResult | None:
        """Take in what the process has sent. The pair's result, once that is complete."""
        try:
            while self.pipe.poll():
                message, self.heard = self.pipe.recv(), time.monotonic()
                if message is None:
                    self.result.samples.sort(key=lambda sample: sample.index)
                    return self.result
                if isinstance(message, Stage):
                    self.stage = message
                else:
                    self.result.samples.append(message)
                    self.task.done.add(message.index)
        except (EOFError, OSError):
            self.process.join()
            code = self.process.exitcode or 0
            return self._recover(f"died ({signal.Signals(-code).name if code < 0 else f'exit code {code}'})")
        if time.monotonic() - self.heard > timeout:
            return self._recover(f"hung for over {timeout:g} s")
        return None

    def _recover(self, how: str) -> PairResult | None:
        self.stop()
        self._start()
        message = f"{self.stage.name} {how}"
        blamed = set(self.stage.indices) - self.task.done
        if len(blamed) > 1:
            self.task.suspects |= blamed
        elif blamed - {NO_SAMPLE, *self.task.deaths}:
            self.task.deaths[blamed.pop()] = self.stage.outcome, message
        else:  # no sample to leave out, so another attempt would end the same way
            self.result.samples.append(SampleResult(NO_SAMPLE, Outcome.CRASH, message))
            return self.result
        self._send()
        return None


def _serve(pipe: Connection, parents: Connection, catalog: Catalog) -> None:
    parents.close()  # or the end of the parent would go unnoticed
    _isolate()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            Trial(pipe.recv(), catalog, pipe.send).run()
            pipe.send(None)


def _isolate() -> None:
    """Make this process quiet, single-threaded and unable to exhaust the machine."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    # Full collections would otherwise walk all of torch, again and again.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # a lower limit is in force
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT, _MEMORY_LIMIT))
    faulthandler.disable()
    warnings.simplefilter("ignore")
    logging.disable()
    # torch and ONNX Runtime print what they also raise. Standard output stays, for debugging an op.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
