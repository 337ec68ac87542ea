"""The Encoder's side of its benchmark: from text, with default options, and with its results checked."""

import asyncio
import itertools
import json
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import cushare
from encoder_workload import PASSAGES, QUERY, Figure, Floats, Workload, used_device_mib

FIRST_VECTOR = "import sys, cushare; cushare.Encoder(sys.argv[1]).embed('The train is late.')"


class Clock:
    """Times calls, and the cores that the process uses meanwhile."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.latencies: list[float] = []
        self._start, self._cpu_start = time.perf_counter(), time.process_time()

    def is_running(self) -> bool:
        return time.perf_counter() - self._start < self.workload.seconds

    def time(self, call: Callable[[], Floats]) -> Floats:
        start = time.perf_counter()
        result = call()
        self.latencies.append(time.perf_counter() - start)
        return result

    def figure(self, case: str, subject: str = "python") -> Figure:
        seconds = time.perf_counter() - self._start
        p50, p99 = np.percentile(self.latencies, [50, 99]) * 1e6
        cores = round((time.process_time() - self._cpu_start) / seconds, 1)
        return Figure(self.workload.model, case, subject, len(self.latencies) / seconds, float(p50), float(p99), cores)


def a_list(workload: Workload, encoder: cushare.Encoder, case: str, copies: int, memory_before: int) -> Figure:
    texts = workload.read(case) * copies
    encoder.embed(texts[: len(texts) // copies // 10])
    clock = Clock(workload)
    for _ in range(workload.repeats if copies == 1 else 1):
        vectors = clock.time(lambda: encoder.embed(texts))
    name, rate = case if copies == 1 else f"{case}, {copies} times", len(texts) / statistics.median(clock.latencies)
    cores = clock.figure(name).cores
    workload.check(case, vectors)
    return Figure(workload.model, name, "python", rate, cores=cores, device_mib=used_device_mib() - memory_before)


async def tasks(workload: Workload, encoder: cushare.Encoder, callers: int) -> Figure:
    texts = workload.read("list")
    order = itertools.cycle(range(len(texts)))
    checked = np.load(workload.expected("list"))
    vectors: dict[int, Floats] = {}
    now, most_checked = time.perf_counter, len(checked)

    async def call_until(end: float, latencies: list[float]) -> None:
        sent = now()
        for index in order:
            vector = await encoder.embed_async(texts[index])
            answered = now()
            latencies.append(answered - sent)
            if index < most_checked:
                vectors[index] = vector
            if answered >= end:
                return
            sent = answered

    # The first round is not counted.
    for seconds in (workload.seconds / 3, workload.seconds):
        clock, order = Clock(workload), itertools.cycle(range(len(texts)))
        await asyncio.gather(*(call_until(now() + seconds, clock.latencies) for _ in range(callers)))
    figure = clock.figure(f"{callers} callers")
    workload.check("list", np.stack([vectors[index] for index in range(len(vectors))]))
    return figure


def one_thread(workload: Workload, encoder: cushare.Encoder, case: str) -> Figure:
    texts = itertools.cycle(workload.read("list"))
    vectors: list[Floats] = []
    clock = Clock(workload)
    while not vectors or clock.is_running():
        vectors.append(clock.time(lambda: encoder.embed(next(texts))))
    figure = clock.figure(case)
    workload.check("list", np.stack(vectors[: workload.texts]))
    return figure


def beside_a_list(workload: Workload, encoder: cushare.Encoder) -> Figure:
    has_begun, is_over = threading.Event(), threading.Event()
    texts = workload.read("list")

    def index() -> None:
        while not is_over.is_set():
            has_begun.set()
            encoder.embed(texts)

    indexer = threading.Thread(target=index)
    indexer.start()
    has_begun.wait()
    try:
        return one_thread(workload, encoder, "beside a list")
    finally:
        is_over.set()
        indexer.join()


def rerank(workload: Workload) -> Figure:
    passages = workload.read("list")[:PASSAGES]
    with cushare.Encoder(workload.reranker, truncate=True) as reranker:

        def scores() -> Floats:
            ranked = sorted(reranker.rerank(QUERY, passages), key=lambda each: each.index)
            return np.array([each.score for each in ranked], np.float32)

        for _ in range(10):
            workload.check_scores(scores())
        clock = Clock(workload)
        while not clock.latencies or clock.is_running():
            clock.time(scores)
        return clock.figure("rerank")


def first_vector(workload: Workload) -> Figure:
    """A whole process, to its exit."""
    times = []
    for _ in range(workload.repeats):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", FIRST_VECTOR, workload.embedder], check=True)
        times.append(time.perf_counter() - start)
    seconds = statistics.median(times)
    return Figure(workload.model, "first vector", "python", 1 / seconds, seconds * 1e6)


def lists(workload: Workload, copies: int) -> list[Figure]:
    cushare.Context.primary(0)
    before = used_device_mib()
    with cushare.Encoder(workload.embedder) as encoder:
        cases = [("list", 1), ("long", 1), *([("list", copies)] if copies > 1 else [])]
        return [a_list(workload, encoder, case, times, before) for case, times in cases]


def calls(workload: Workload, callers: list[int]) -> list[Figure]:
    with cushare.Encoder(workload.embedder) as encoder:
        figures = [asyncio.run(tasks(workload, encoder, count)) for count in callers]
        figures += [one_thread(workload, encoder, "1 thread"), beside_a_list(workload, encoder)]
    return [*figures, rerank(workload), first_vector(workload)]


def another_language(workload: Workload, program: Path, callers: list[int]) -> list[Figure]:
    flags = ["--encoder", workload.embedder, "--texts", workload.file_of("list"), "--seconds", workload.seconds]
    command = [program, *flags, "--callers", ",".join(map(str, callers))]
    output = subprocess.run([str(part) for part in command], check=True, stdout=subprocess.PIPE, text=True).stdout
    figures = []
    for line in map(json.loads, output.splitlines()):
        measured = (line["per_second"], line["p50_us"], line["p99_us"], line["cores"])
        figures.append(Figure(workload.model, f"{line['callers']} callers", line["language"], *measured))
    return figures
