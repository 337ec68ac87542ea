"""The rivals of the callers workload: batchers that pad, written with PyTorch alone.

The batcher has no timer and no thread. It polls its workers from the event loop, which costs a core but no wake-up.
When a worker is free it sorts everyone who waits by length, and splits them into the batches that cost least.
"""

import asyncio
import bisect
import collections
import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import callers_model
from callers_load import Floats, Ids, Job, Server, Submit
from callers_model import DEVICE, Meter

LENGTHS = [16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 256, 384, 512]
ID_BYTES = 4


class Shape(NamedTuple):
    requests: int
    length: int


Shapes = dict[int, list[Shape]]
"""The shapes that a batch may have for each of LENGTHS, from the fewest requests to the most."""


def shapes_up_to(tokens: int, counts: Sequence[int]) -> Shapes:
    return {length: [Shape(count, length) for count in counts if count * length <= tokens] for length in LENGTHS}


GRAPH_SHAPES = shapes_up_to(6144, [1, 2, 4, 8, 12, 16, 24, 32, 48, 64])
EAGER_SHAPES = shapes_up_to(65536, [1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256])


class Settings(NamedTuple):
    workers: int
    batch_cost: int
    """What one more batch is taken to cost, in tokens. The higher it is, the larger the batches."""

    def __str__(self) -> str:
        return f"workers {self.workers}, batch cost {self.batch_cost}"


GRAPH_SETTINGS = [Settings(1, 2048), *(Settings(workers, cost) for workers in (2, 3) for cost in (128, 512, 2048))]
EAGER_SETTINGS = [Settings(2, 4096), Settings(2, 16384), Settings(2, 65536)]
COLD_SETTINGS = Settings(2, 16384)
BATCHED_SETTINGS = Settings(2, 512)
BATCHED_WAITS_MS = [0, 1, 5]


def split(lengths: Sequence[int], shapes: Shapes, batch_cost: int) -> list[Shape]:
    """The cheapest batches that hold requests of these lengths, which are sorted with the longest first."""
    total = len(lengths)
    # For each start, the cost of the requests from there on, and the first batch of that plan.
    costs = [math.inf] * total + [0]
    firsts: dict[int, Shape] = {}
    for start in reversed(range(total)):
        for shape in shapes[LENGTHS[bisect.bisect_left(LENGTHS, lengths[start])]]:
            count, length = shape
            is_last = start + count >= total
            cost = batch_cost + count * length + (0 if is_last else costs[start + count])
            if cost < costs[start]:
                costs[start] = cost
                firsts[start] = shape
            if is_last:
                break
    plan = []
    start = 0
    while start < total:
        plan.append(firsts[start])
        start += firsts[start].requests
    return plan


class Worker:
    """Runs one padded batch at a time on a stream of its own, from pinned memory and to pinned memory."""

    def __init__(self, model: Any, shapes: Shapes) -> None:
        every = [shape for group in shapes.values() for shape in group]
        on_gpu = DEVICE == "cuda"
        self.shapes = shapes
        self._largest_first = sorted(every, key=math.prod, reverse=True)
        self._model = model
        self._stream: Any = torch.cuda.Stream() if on_gpu else None
        self._graphs: dict[Shape, Any] = {}

        self._ids = torch.ones(max(map(math.prod, every)), dtype=torch.int32, pin_memory=on_gpu)
        self._id_bytes = self._ids.numpy().view(np.uint8).data
        most_requests = max(shape.requests for shape in every)
        self._means = torch.empty(most_requests, model.config.hidden_size, dtype=torch.float32, pin_memory=on_gpu)
        self._mean_rows: Floats = self._means.numpy()

        with torch.cuda.stream(self._stream):
            self._token_type = torch.zeros(1, 1, dtype=torch.int32, device=DEVICE)
            self._seen = torch.zeros((), dtype=torch.float16, device=DEVICE)
            self._hidden = torch.full((), -6e4, dtype=torch.float16, device=DEVICE)

    def capture(self, *, is_first: bool) -> None:
        """The first worker runs each shape before it captures it, which loads the kernels and makes cuDNN's plans."""
        with torch.cuda.stream(self._stream):
            for shape in self._largest_first if is_first else self._largest_first[:1]:
                self._enqueue(shape)
            pool = torch.cuda.graph_pool_handle()
            for shape in self._largest_first:
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin(pool, capture_error_mode="relaxed")
                self._enqueue(shape)
                graph.capture_end()
                self._graphs[shape] = graph
            # A graph's first launch uploads it.
            for graph in self._graphs.values():
                graph.replay()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()

    def launch(self, shape: Shape, requests: list[Ids]) -> None:
        # Joining bytes pads in half the time that NumPy takes. Any spare rows keep old ids, and are never read.
        row_bytes = shape.length * ID_BYTES
        padded = b"".join([request.tobytes().ljust(row_bytes, b"\0") for request in requests])
        self._id_bytes[: len(padded)] = padded
        if self._graphs:
            torch.cuda.set_stream(self._stream)
            self._graphs[shape].replay()
        else:
            with torch.cuda.stream(self._stream):
                self._enqueue(shape)

    def is_done(self) -> bool:
        return self._stream is None or bool(self._stream.query())

    def results(self, count: int) -> Floats:
        return self._mean_rows[:count].copy()

    def _enqueue(self, shape: Shape) -> None:
        with torch.inference_mode():
            ids = self._ids[: math.prod(shape)].view(*shape).to(DEVICE, non_blocking=True)
            self._means[: shape.requests].copy_(self._embed(ids), non_blocking=True)

    def _embed(self, ids: torch.Tensor) -> torch.Tensor:
        real = ids != 0
        bias = torch.where(real, self._seen, self._hidden)[:, None, None]
        states = self._model(ids, attention_mask=bias, token_type_ids=self._token_type).last_hidden_state
        weights = real.half()
        sums = torch.bmm(weights[:, None], states)[:, 0]
        return sums / weights.sum(1, keepdim=True, dtype=torch.float32)


Waiter = tuple[Ids, "asyncio.Future[Floats]"]


class Batcher:
    """It belongs to the event loop on which it is made."""

    def __init__(self, workers: list[Worker], settings: Settings) -> None:
        self._loop = asyncio.get_running_loop()
        self._shapes = workers[0].shapes
        self._batch_cost = settings.batch_cost
        self._free = workers[: settings.workers]
        self._waiting: list[Waiter] = []
        self._planned: collections.deque[tuple[Shape, list[Waiter]]] = collections.deque()
        self._running: dict[Worker, list[Waiter]] = {}
        self._task: asyncio.Task[None] | None = None

    def submit(self, request: Ids) -> "asyncio.Future[Floats]":
        future = self._loop.create_future()
        self._waiting.append((request, future))
        if self._task is None:
            self._task = self._loop.create_task(self._serve())
        return future

    async def _serve(self) -> None:
        try:
            while self._waiting or self._planned or self._running:
                if self._free and self._waiting and not self._planned:
                    self._plan()
                self._deliver()
                self._launch()
                # The callers that were just answered run now, so their next requests are in the next plan.
                await asyncio.sleep(0)
        except Exception as error:
            for batch in [self._waiting, *self._running.values(), *(batch for _, batch in self._planned)]:
                for _, future in batch:
                    future.set_exception(error)
        finally:
            self._task = None

    def _plan(self) -> None:
        waiting = sorted(self._waiting, key=lambda waiter: len(waiter[0]), reverse=True)
        start = 0
        for shape in split([len(request) for request, _ in waiting], self._shapes, self._batch_cost):
            self._planned.append((shape, waiting[start : start + shape.requests]))
            start += shape.requests
        self._waiting = []

    def _launch(self) -> None:
        while self._free and self._planned:
            worker = self._free.pop()
            shape, batch = self._planned.popleft()
            self._running[worker] = batch
            worker.launch(shape, [request for request, _ in batch])

    def _deliver(self) -> None:
        for worker in [worker for worker in self._running if worker.is_done()]:
            batch = self._running.pop(worker)
            for (_, future), row in zip(batch, worker.results(len(batch)), strict=True):
                future.set_result(row)
            self._free.append(worker)


def _server(workers: list[Worker], settings: Settings) -> Server:
    return lambda: Batcher(workers, settings).submit


def _eager_workers(model: Any, count: int) -> list[Worker]:
    return [Worker(model, EAGER_SHAPES) for _ in range(count)]


def _graph_workers(model: Any, count: int) -> list[Worker]:
    workers = [Worker(model, GRAPH_SHAPES) for _ in range(count)]
    for worker in workers:
        worker.capture(is_first=worker is workers[0])
    return workers


def measure_tuned(job: Job, make_workers: Callable[[Any, int], list[Worker]], choices: list[Settings]) -> None:
    model = callers_model.load(job.model)
    meter = Meter(job)
    with meter.warming_up():
        workers = make_workers(model, max(settings.workers for settings in choices))
    for tasks in job.options.tasks:
        # So that no setting is judged on shapes that PyTorch has yet to see.
        meter.traffic().from_tasks(_server(workers, choices[-1]), tasks, job.options.seconds / 3)
        # A lone caller's batches are the same under any settings.
        tried = choices[:1] if tasks == 1 else choices
        meter.report_best(tasks, {str(settings): _server(workers, settings) for settings in tried})


def eager(job: Job) -> None:
    measure_tuned(job, _eager_workers, EAGER_SETTINGS)


def graphs(job: Job) -> None:
    measure_tuned(job, _graph_workers, GRAPH_SETTINGS)


def graphs_with_cudnn(job: Job) -> None:
    """cuDNN's attention can be the fastest with a mask, but is slow to plan each shape."""
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION], set_priority=True):
        graphs(job)


def cold(job: Job) -> None:
    model = callers_model.load(job.model)
    meter = Meter(job)
    with meter.warming_up():
        workers = _eager_workers(model, COLD_SETTINGS.workers)
    meter.report_first_requests(_server(workers, COLD_SETTINGS))


def batched(job: Job) -> None:
    """The `batched` package forms the groups, and each is then sorted, split and run with graphs as above."""
    processor = importlib.import_module("batched.aio").AsyncBatchProcessor
    model = callers_model.load(job.model)
    meter = Meter(job)
    with meter.warming_up():
        workers = _graph_workers(model, BATCHED_SETTINGS.workers)

    def server(size: int, wait_ms: float) -> Submit:
        batcher = Batcher(workers, BATCHED_SETTINGS)

        async def run_group(requests: list[Ids]) -> list[Floats]:
            futures = [batcher.submit(request) for request in requests]
            return [await future for future in futures]

        submit: Submit = processor(run_group, batch_size=size, timeout_ms=wait_ms)
        return submit

    for tasks in job.options.tasks:
        servers: dict[str, Server] = {
            f"groups of {tasks}, wait {wait} ms": functools.partial(server, tasks, wait) for wait in BATCHED_WAITS_MS
        }
        meter.report_best(tasks, servers)
