"""Callers that each wait for a result before they send their next request, and the figures that they yield."""

import asyncio
import gc
import itertools
import math
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import measure

Ids = NDArray[np.int32]
Floats = NDArray[np.float32]
Expected = dict[int, NDArray[Any]]
"""What some of the requests give when they run alone in fp32, by their places in the workload."""
Submit = Callable[[Any], Awaitable[Any]]
Server = Callable[[], Submit]
"""Called once on each new event loop."""

# A few steps of fp16 at the size of the largest values. The results of two requests differ by far more.
TOLERANCE = 0.02
COLD_REQUESTS = 2000
COLD_TASKS = 64


class WrongResult(Exception):
    pass


@dataclass(frozen=True)
class Options(measure.Options):
    models: list[str]
    without: list[str]
    tasks: list[int]
    blocking: list[int]


@dataclass(frozen=True)
class Job:
    workload: str
    subject: str
    model: str
    options: Options
    expected: Expected = field(default_factory=dict)
    folder: Path = Path()
    """Where the files that were made for it are."""


@dataclass(frozen=True)
class Round:
    seconds: float
    cpu_seconds: float
    latencies: list[float]
    requests: int

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


class Traffic:
    """Sends its items round and round. After each round it checks the latest result of each that has an expected one.

    An item is a request, or else a pack of `batch` consecutive requests.
    """

    def __init__(self, items: Sequence[Any], expected: Expected, batch: int = 1) -> None:
        self._items = items
        self._expected = expected
        self._batch = batch
        self._order = itertools.cycle(range(len(items)))
        self.worst_error = 0.0
        # A full collection would walk all of PyTorch's objects, and stall whichever subject met it.
        gc.freeze()

    def from_tasks(self, server: Server, tasks: int, seconds: float = math.inf, requests: int | None = None) -> Round:
        """Runs for that many seconds, or that many requests."""
        items = self._items
        order = self._order if requests is None else itertools.islice(self._order, requests)
        results: dict[int, Any] = {}
        latencies: list[float] = []
        clock = time.perf_counter

        async def caller(submit: Submit, end: float) -> None:
            sent = clock()
            for index in order:
                results[index] = await submit(items[index])
                now = clock()
                latencies.append(now - sent)
                if now >= end:
                    return
                sent = now

        async def run_callers() -> Round:
            submit = server()
            cpu_start = time.process_time()
            start = clock()
            await asyncio.gather(*(caller(submit, start + seconds) for _ in range(tasks)))
            return Round(clock() - start, time.process_time() - cpu_start, latencies, len(latencies) * self._batch)

        measured = asyncio.run(run_callers())
        self._check(results)
        return measured

    def from_threads(self, run: Callable[[Any], Any], threads: int, seconds: float) -> Round:
        items = self._items
        results: dict[int, Any] = {}
        latencies: list[float] = []
        clock = time.perf_counter
        start = math.nan
        cpu_start = math.nan

        def note_start() -> None:
            nonlocal start, cpu_start
            cpu_start = time.process_time()
            start = clock()

        together = threading.Barrier(threads, note_start)

        def caller() -> None:
            together.wait()
            end = start + seconds
            sent = clock()
            for index in self._order:
                results[index] = run(items[index])
                now = clock()
                latencies.append(now - sent)
                if now >= end:
                    return
                sent = now

        with ThreadPoolExecutor(threads) as pool:
            for future in [pool.submit(caller) for _ in range(threads)]:
                future.result()
            measured = Round(clock() - start, time.process_time() - cpu_start, latencies, len(latencies) * self._batch)
        self._check(results)
        return measured

    def _check(self, results: dict[int, Any]) -> None:
        for index, expected in self._expected.items():
            item, row = divmod(index, self._batch)
            if item not in results:
                continue
            actual = results[item] if self._batch == 1 else results[item][row]
            if actual.dtype != expected.dtype or actual.shape != expected.shape:
                raise WrongResult(f"request {index} gave {actual.dtype} of shape {actual.shape}")
            error = float(np.abs(actual - expected).max())
            if not error <= TOLERANCE:
                raise WrongResult(f"request {index} differs by {error} from its result when run alone")
            self.worst_error = max(self.worst_error, error)


def repeat(options: Options, one_round: Callable[[float], Round]) -> list[Round]:
    """A first, shorter round is not counted."""
    one_round(options.seconds / 3)
    return [one_round(options.seconds) for _ in range(options.repeats)]


def report(workload: str, subject: str, callers: int, rounds: list[Round], **extra: object) -> None:
    p50, p99 = np.percentile(np.concatenate([each.latencies for each in rounds]), [50, 99])
    measure.report(
        workload,
        subject,
        callers=callers,
        rps=[round(each.rate, 1) for each in rounds],
        p50_us=round(p50 * 1e6, 1),
        p99_us=round(p99 * 1e6, 1),
        cpu_cores=round(sum(each.cpu_seconds for each in rounds) / sum(each.seconds for each in rounds), 2),
        **extra,
    )
