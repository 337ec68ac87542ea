"""The CPU that threads use while they wait on long kernels."""

import functools
from pathlib import Path

import numpy as np

import cushare
import measure
from callers_load import Ids, Job, Traffic, repeat, report

KERNELS = Path(__file__).resolve().parents[2] / "tests/kernels/kernels.ptx"
THREADS = 8
KERNEL_NANOSECONDS = 100_000_000


def wait(job: Job) -> None:
    ctx = cushare.Context.primary(0)
    module = ctx.load(KERNELS)
    spin = module.kernel("spin")
    add = module.kernel("add")
    nanoseconds = np.uint64(KERNEL_NANOSECONDS // 1000 if measure.is_simulated() else KERNEL_NANOSECONDS)

    def body(lane: cushare.Lane) -> None:
        spin.launch(1, 1, nanoseconds)
        add.launch(1, 1, lane.input, lane.output, 1, 1)

    requests = [np.array([number], np.int32) for number in range(THREADS)]
    expected = {number: request + 1 for number, request in enumerate(requests)}
    arrays = [cushare.ArraySpec("number", np.int32, [1])]

    def measure_waits(subject: str, pipeline: cushare.Pipeline) -> None:
        def run(request: Ids) -> Ids:
            return pipeline.run(request, np.empty_like(request))

        with pipeline:
            one_round = functools.partial(Traffic(requests, expected).from_threads, run, THREADS)
            report(job.workload, subject, THREADS, repeat(job.options, one_round))

    measure_waits(job.subject, cushare.Pipeline(ctx, body, lanes=THREADS, inputs=arrays, outputs=arrays))
    measure_waits(f"{job.subject}-undeclared", cushare.Pipeline(ctx, body, lanes=THREADS))
