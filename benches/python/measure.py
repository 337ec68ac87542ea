"""What the Python benchmarks share: their options, how they time, and the JSON line that each figure becomes."""

import argparse
import importlib
import itertools
import json
import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import cushare

RAGGED = Path(__file__).resolve().parent.parent / "ragged"

Step = Callable[[int], object]
"""Serves a request, or a batch, and waits for it. It gets a number that rises by one, and picks its work by that."""

Worker = Callable[[int], AbstractContextManager[Step]]
"""Given its thread's index, it sets up and warms up on entry, and checks its results on exit."""


@dataclass(frozen=True)
class Options:
    threads: list[int]
    seconds: float
    repeats: int
    only: list[str] | None
    subjects: list[str] | None

    def wants(self, workload: str, subject: str) -> bool:
        chosen = self.only is None or workload in self.only or family(workload) in self.only
        return chosen and (self.subjects is None or subject in self.subjects)


def family(workload: str) -> str:
    """The script that runs a workload: `dense` for `dense-batched`, and `calls` for `call:launch`."""
    return "calls" if workload.startswith("call:") else workload.partition("-")[0]


def _above_zero(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < (number := kind(text)) < math.inf:
            raise ValueError(text)
        return number

    return positive_number


def positive_numbers(text: str) -> list[float]:
    return [_above_zero(int)(part) for part in text.split(",")]


def parser(description: str | None, seconds: float = 1) -> argparse.ArgumentParser:
    """The flags that every script takes."""
    flags = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("--threads", type=positive_numbers, default=[1, 4, 8], help="thread counts (1,4,8)")
    flags.add_argument("--seconds", type=_above_zero(float), default=seconds, help="length of one repeat (%(default)s)")
    flags.add_argument("--repeats", type=_above_zero(int), default=3, help="repeats of each figure (3)")
    flags.add_argument("--only", type=lambda text: text.split(","), help="workloads, or families of them, to run (all)")
    flags.add_argument("--subjects", type=lambda text: text.split(","), help="subjects to run (all)")
    return flags


def options(description: str | None) -> Options:
    return Options(**vars(parser(description).parse_args()))


def is_simulated() -> bool:
    try:
        cushare.Simulator()
    except cushare.CudaError:
        return False
    return True


def rows() -> list[int]:
    """The sizes of the ragged workload's requests. The simulator gets a few small ones."""
    sizes = [int(size) for size in (RAGGED / "rows.txt").read_text().split()]
    return [size // 64 + 1 for size in sizes[:16]] if is_simulated() else sizes


def report(workload: str, subject: str, **figures: object) -> None:
    """A figure from the simulator shows only that the benchmark runs, and is marked."""
    mark = {"simulated": True} if is_simulated() else {}
    print(json.dumps({"workload": workload, "subject": subject, **figures, **mark}), flush=True)


def not_run(subject: str, reason: str) -> None:
    print(f"{subject} is not run: {reason}", file=sys.stderr)


def can_run(subject: str, library: str) -> bool:
    """Whether a rival has its library and a real GPU. If not, it says so."""
    if is_simulated():
        not_run(subject, "it needs a real GPU")
        return False
    try:
        importlib.import_module(library)
    except ImportError as error:
        not_run(subject, str(error))
        return False
    return True


def throughput(
    workload: str, subject: str, worker: Worker, threads: int, chosen: Options, *, batch: int = 1, **extra: object
) -> None:
    """Reports the requests a second of that many threads, each with one step of `batch` requests in flight.

    Workers enter in order and leave one at a time, each on its own thread, so that none spoils another's graph
    capture. A first round is not counted. A request's latency is that of its whole step.
    """
    alone, together, clock = threading.Lock(), threading.Barrier(threads), time.perf_counter

    def run(index: int) -> list[list[float]]:
        rounds, numbers = [], itertools.count(index * 131)
        try:
            with ExitStack() as stack:
                for turn in range(threads):
                    if turn == index:
                        step = stack.enter_context(worker(index))
                    together.wait()
                for seconds in [min(chosen.seconds, 0.2)] + [chosen.seconds] * chosen.repeats:
                    together.wait()
                    times = [now := clock()]
                    end, note = now + seconds, times.append
                    for number in numbers:
                        step(number)
                        note(now := clock())
                        if now >= end:
                            break
                    rounds.append(times)
                together.wait()
                with alone:
                    stack.close()
        except threading.BrokenBarrierError:
            pass  # The thread that broke it has the error to raise.
        except BaseException:
            together.abort()
            raise
        return rounds[1:]

    with ThreadPoolExecutor(threads) as pool:
        repeats = list(zip(*list(pool.map(run, range(threads))), strict=True))
    latencies = np.concatenate([np.diff(times) for repeat in repeats for times in repeat])
    p50, p99 = (round(float(seconds) * 1e6, 1) for seconds in np.percentile(latencies, [50, 99]))
    rps = [round(batch * _steps_per_second(repeat), 1) for repeat in repeats]
    report(workload, subject, threads=threads, rps=rps, p50_us=p50, p99_us=p99, **extra)


def _steps_per_second(threads: Sequence[list[float]]) -> float:
    start, end = min(times[0] for times in threads), max(times[-1] for times in threads)
    return sum(len(times) - 1 for times in threads) / (end - start)
