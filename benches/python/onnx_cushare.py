"""The subjects of the ONNX workloads that use `Pipeline.from_onnx`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import callers_load
import callers_model
import cushare
from callers_load import Job, Round, Traffic, repeat
from callers_model import DEVICE, MAX_TOKENS, Meter
from onnx_files import path_of

ORDINARY_THREADS = 8


def ordinary_traffic(job: Job) -> Traffic:
    return Traffic([ids.astype(np.int64)[None] for ids in callers_model.requests()], job.expected)


def _load(kind: str, job: Job, **options: Any) -> cushare.Pipeline:
    return cushare.Pipeline.from_onnx(cushare.Context.primary(0), path_of(kind, job), **options)


def ordinary(job: Job) -> None:
    lengths = sorted(set(map(len, callers_model.requests())), reverse=True)
    out = np.empty((1, callers_model.load(job.model).config.hidden_size), np.float32)
    meter = Meter(job)
    with meter.warming_up():
        sizes = {"batch": 1, "tokens": MAX_TOKENS}
        pipeline = _load("ordinary", job, lanes=ORDINARY_THREADS, max_sizes=sizes, max_graphs=len(lengths))
        for length in lengths:
            pipeline.warm_up(np.ones((1, length), np.int64), out)
        traffic = ordinary_traffic(job)
        one_round = functools.partial(traffic.from_threads, lambda ids: pipeline.run(ids)[0], ORDINARY_THREADS)
        # Each graph's first real request is also run directly, to compare the two. Rare lengths take seconds to come.
        one_round(job.options.seconds if DEVICE == "cpu" else 4.0)

    with pipeline:
        rounds = repeat(job.options, one_round)
        stats = pipeline.stats()
        refusal = {"no_graph_because": stats.last_capture_failure} if stats.last_capture_failure else {}
        meter.report(ORDINARY_THREADS, traffic, rounds, "", graphs=stats.graphs, **refusal)


def packed(job: Job) -> None:
    meter = Meter(job)
    with meter.warming_up():
        # The simulator would be slow to warm up large packs.
        limits = {"max_packed_rows": MAX_TOKENS} if DEVICE == "cpu" else {}
        pipeline = _load("packed", job, lanes=2, **limits)
        pipeline.warm_up_all()

    def measure(callers: int, traffic: Traffic, one_round: Callable[[float], Round], suffix: str = "") -> None:
        before = pipeline.metrics()
        rounds = repeat(job.options, one_round)
        after = pipeline.metrics()
        mean_pack = (after.requests - before.requests) / (after.packs - before.packs)
        meter.report(callers, traffic, rounds, suffix, mean_pack=round(mean_pack, 1), graphs=pipeline.stats().graphs)

    with pipeline:
        for tasks in job.options.tasks:
            traffic = meter.traffic()
            measure(tasks, traffic, functools.partial(traffic.from_tasks, lambda: pipeline.run_async, tasks))
        for threads in job.options.blocking:
            traffic = meter.traffic()
            measure(threads, traffic, functools.partial(traffic.from_threads, pipeline.run, threads), "-threads")


def _serve_on_lanes(job: Job, lanes: int, *, graphs: bool) -> tuple[int, list[Round]]:
    """The device memory that a pipeline takes while it serves. Its packs are small, so that the weights stand out."""
    # Otherwise the weights would go into memory that the SDK's pool has kept.
    cushare.Context.primary(0).trim()
    before = callers_model.used_device_bytes()
    limits = {"max_packed_requests": 4, "max_packed_rows": MAX_TOKENS}
    with _load("packed", job, lanes=lanes, graphs=graphs, **limits) as pipeline:
        pipeline.warm_up_all()
        traffic = Traffic(callers_model.requests(), job.expected)
        rounds = [traffic.from_threads(pipeline.run, ORDINARY_THREADS, job.options.seconds)]
        return callers_model.used_device_bytes() - before, rounds


def memory(job: Job) -> None:
    """Also without graphs, whose memory is each lane's own, and would hide how much of the rest is shared."""
    weights = path_of("packed", job).stat().st_size
    report = functools.partial(callers_load.report, job.workload, weights_MiB=weights >> 20)
    for graphs, suffix in {False: "-no-graphs", True: ""}.items():
        # The first pipeline also pays for ONNX Runtime's kernels, which stay loaded.
        _serve_on_lanes(job, 1, graphs=graphs)
        one, rounds = _serve_on_lanes(job, 1, graphs=graphs)
        report(f"cushare-1-lane{suffix}", ORDINARY_THREADS, rounds, device_MiB=one >> 20)
        four, rounds = _serve_on_lanes(job, 4, graphs=graphs)
        share = round((four - one) / 3 / weights, 3)
        report(f"cushare-4-lanes{suffix}", ORDINARY_THREADS, rounds, device_MiB=four >> 20, lane_over_weights=share)
