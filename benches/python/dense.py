"""The dense workload through cushare, beside CuPy and cuda.core. Each request passes through 8 matrix layers."""

import contextlib
import functools
import importlib
import itertools
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

import cushare
import measure
from cushare._dense import LAYERS, WIDTH, dense_pipeline, on_cpu

Floats = NDArray[np.float32]
Serve = Callable[[Floats, Floats], object]
BATCH = 16
RIVALS = {"cupy": "dense_cupy", "cuda-core": "dense_cuda_core"}


class Traffic:
    """One thread's requests and results, which are windows on two arrays. The layers treat each row on its own."""

    def __init__(self, weights: Floats, rows: int, seed: int) -> None:
        self.data = np.random.default_rng(seed).standard_normal((rows, WIDTH), np.float32)
        self.expected, self.out = on_cpu(self.data, weights), np.zeros_like(self.data)

    def window(self, first: int, rows: int) -> tuple[Floats, Floats]:
        return self.data[first : first + rows], self.out[first : first + rows]

    def check(self, first: int, rows: int, serve: Callable[[], object]) -> None:
        self.out[first : first + rows] = np.nan
        serve()
        self.compare(slice(first, first + rows))

    def compare(self, rows: slice | NDArray[np.bool_]) -> None:
        if not np.abs(self.out[rows] - self.expected[rows]).max() < 1e-2:
            raise SystemExit("a result differs from the CPU's")

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        """Checks what the timed requests have left behind."""
        self.out[:] = np.nan
        yield
        self.compare(~np.isnan(self.out[:, 0]))


@contextlib.contextmanager
def one_at_a_time(server: Callable[[], Serve], weights: Floats, sizes: list[int], index: int) -> Iterator[measure.Step]:
    # Windows start at different rows, so that the result of an earlier request would be wrong.
    traffic, serve, count = Traffic(weights, max(sizes) + 7, index), server(), len(sizes)
    requests = [traffic.window(number % 7, rows) for number, rows in enumerate(sizes)]

    def step(number: int) -> None:
        request, out = requests[number % count]
        serve(request, out)

    for rows, number in {rows: number for number, rows in enumerate(sizes)}.items():
        traffic.check(number % 7, rows, functools.partial(step, number))
    with traffic.checked():
        yield step


@contextlib.contextmanager
def packed(
    pipeline: cushare.Pipeline, weights: Floats, groups: list[list[int]], flat: bool, index: int
) -> Iterator[measure.Step]:
    """Each batch is given as lists of arrays, or if `flat` as one array with offsets."""
    traffic = Traffic(weights, max(map(sum, groups)) + 7, index)

    def call(first: int, group: list[int]) -> Callable[[], object]:
        offsets = [0, *itertools.accumulate(group)]
        if flat:
            return functools.partial(pipeline.run_many, *traffic.window(first, offsets[-1]), offsets=offsets)
        windows = [traffic.window(first + start, rows) for start, rows in zip(offsets[:-1], group, strict=True)]
        return functools.partial(pipeline.run_many, [request for request, _ in windows], [out for _, out in windows])

    calls = [call(number % 7, group) for number, group in enumerate(groups)]

    def step(number: int) -> None:
        calls[number % len(calls)]()

    for number, group in enumerate(groups):
        traffic.check(number % 7, sum(group), functools.partial(step, number))
    with traffic.checked():
        yield step


def main() -> None:
    options, sizes, ctx = measure.options(__doc__), measure.rows(), cushare.Context.primary(0)
    weights = (np.random.default_rng(0).standard_normal((LAYERS, WIDTH, WIDTH)) / 8).astype(np.float32)
    lanes = max(8, *options.threads)

    def each_thread_count(subject: str, server: Callable[[], Serve]) -> None:
        worker = functools.partial(one_at_a_time, server, weights, sizes)
        for threads in options.threads:
            measure.throughput("dense", subject, worker, threads, options)

    if options.wants("dense", "cushare-python"):
        with dense_pipeline(ctx, weights, lanes, max(sizes)) as pipeline:
            for layout in {cushare.Layout(cushare.ElementType.FLOAT32, (rows, WIDTH)) for rows in sizes}:
                pipeline.warm_up(layout, layout)
            each_thread_count("cushare-python", lambda: pipeline.run)

    for subject, flat in {"cushare-python-packed": False, "cushare-python-packed-flat": True}.items():
        if options.wants("dense-batched", subject):
            groups = [sizes[first : first + BATCH] for first in range(0, len(sizes), BATCH)]
            with dense_pipeline(ctx, weights, lanes, max(map(sum, groups)), packed=BATCH) as pipeline:
                everything = np.empty((sum(sizes), WIDTH), np.float32)
                pipeline.warm_up_many(everything, everything, offsets=np.cumsum([0, *sizes]))
                worker = functools.partial(packed, pipeline, weights, groups, flat)
                for threads in options.threads:
                    measure.throughput("dense-batched", subject, worker, threads, options, batch=BATCH)

    for library, module in RIVALS.items():
        for style in ("streams", "graphs"):
            subject = f"{library}-{style}"
            if options.wants("dense", subject) and measure.can_run(subject, library.replace("-", ".")):
                server = importlib.import_module(module).server
                each_thread_count(subject, functools.partial(server, weights, set(sizes), style == "graphs"))


if __name__ == "__main__":
    main()
