"""The subjects of the callers workload that run on cushare's lanes."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
import torch
import transformers

import callers_model
import cushare.torch
import cushare.transformers
from callers_load import Floats, Ids, Job, Round, Traffic, repeat
from callers_model import DEVICE, MAX_TOKENS, Meter
from cushare._models import forward, loading

# The callers whose requests would fill two lanes with packs of each size.
PACK_SIZES = {64: 32, 256: 128}
Pack = tuple[Ids, list[int]]
PackedFunction = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def _declared_pipeline(model: Any) -> cushare.Pipeline:
    """With its defaults, except that the simulator would be slow to warm up large packs."""
    limits: dict[str, Any] = {"max_packed_rows": MAX_TOKENS} if DEVICE == "cpu" else {}
    return cushare.transformers.pipeline(model, pooling="mean", normalize=False, **limits)


def declared(job: Job) -> None:
    model = callers_model.load(job.model)
    meter = Meter(job)
    with meter.warming_up():
        pipeline = _declared_pipeline(model)
        pipeline.warm_up_all()

    def measure(callers: int, traffic: Traffic, one_round: Callable[[float], Round], suffix: str = "") -> None:
        before = pipeline.metrics()
        rounds = repeat(job.options, one_round)
        after = pipeline.metrics()
        mean_pack = (after.requests - before.requests) / (after.packs - before.packs)
        meter.report(callers, traffic, rounds, suffix, mean_pack=round(mean_pack, 1))

    with pipeline:
        for tasks in job.options.tasks:
            traffic = meter.traffic()
            measure(tasks, traffic, functools.partial(traffic.from_tasks, lambda: pipeline.run_async, tasks))
        for threads in job.options.blocking:
            traffic = meter.traffic()
            measure(threads, traffic, functools.partial(traffic.from_threads, pipeline.run, threads), "-threads")


def cold(job: Job) -> None:
    model = callers_model.load(job.model)
    meter = Meter(job)
    with meter.warming_up():
        pipeline = _declared_pipeline(model)
    with pipeline:
        meter.report_first_requests(lambda: pipeline.run_async)


def unpacked_lanes(job: Job) -> None:
    """With no declared arrays, each request takes a lane alone, and each lane needs a graph for every length."""
    model = callers_model.load(job.model)
    width = model.config.hidden_size
    meter = Meter(job)
    with meter.warming_up():
        pipeline = cushare.torch.pipeline(functools.partial(callers_model.single, model), lanes=8)
        for length in sorted(set(map(len, callers_model.requests())), reverse=True):
            pipeline.warm_up(np.ones(length, np.int32), np.empty(width, np.float32))

    def submit(request: Ids) -> Awaitable[Floats]:
        return pipeline.run_async(request, np.empty(width, np.float32))

    with pipeline:
        # Each graph's first real request is also run directly, to compare the two. This brings most to every lane.
        meter.traffic().from_tasks(lambda: submit, 64, requests=32 * len(callers_model.requests()))
        for tasks in job.options.tasks:
            traffic = meter.traffic()
            rounds = repeat(job.options, functools.partial(traffic.from_tasks, lambda: submit, tasks))
            meter.report(tasks, traffic, rounds, graphs=pipeline.stats().graphs)


def _attend_within_requests(
    module: object, query: Any, key: Any, value: Any, mask: object, *, scaling: float, offsets: Any, **_: object
) -> tuple[torch.Tensor, None]:
    heads = [tensor[0].transpose(0, 1) for tensor in (query, key, value)]
    lengths = (offsets, offsets, MAX_TOKENS, MAX_TOKENS)
    mixed = torch.ops.aten._flash_attention_forward(*heads, *lengths, 0.0, False, False, scale=scaling)[0]
    return mixed[None], None


def _plain_function(model: Any) -> PackedFunction:
    transformers.AttentionInterface.register("ready_packs", _attend_within_requests)
    model.set_attn_implementation("ready_packs")
    numbers = torch.arange(max(PACK_SIZES.values()) * MAX_TOKENS, dtype=torch.int32, device=DEVICE)
    token_type = torch.zeros(1, 1, dtype=torch.int32, device=DEVICE)

    def embed(rows: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        ids, positions = rows.T.contiguous()
        output = model(ids[None], token_type_ids=token_type, position_ids=positions[None], offsets=offsets)
        # The last bag is the spare rows, which attention leaves undefined.
        means = torch.nn.functional.embedding_bag(
            numbers[: len(ids)], output.last_hidden_state[0], offsets, mode="mean"
        )
        return means[:-1].float()

    return embed


def _library_function(model: Any) -> PackedFunction:
    packed = forward.PackedModel(loading.load(model, device=torch.device(DEVICE), pooling="mean", normalize=False))
    token_type = torch.zeros(1, dtype=torch.int32, device=DEVICE)

    def embed(rows: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        ids, positions = rows.T.contiguous()
        means: torch.Tensor = packed(ids, token_type, offsets, positions=positions)
        return means

    return embed


def _pack(requests: list[Ids]) -> Pack:
    """A row for each token, with its id and its position, and the offsets of the requests."""
    positions = [np.arange(len(request), dtype=np.int32) for request in requests]
    rows = np.stack([np.concatenate(requests), np.concatenate(positions)], axis=1)
    return rows, np.cumsum([0, *map(len, requests)]).tolist()


def _measure_ready_packs(job: Job, meter: Meter, function: PackedFunction, width: int, callers: int) -> None:
    size = PACK_SIZES[callers]
    requests = callers_model.requests()
    packs = [_pack(requests[first : first + size]) for first in range(0, len(requests), size)]
    packs_by_rows = sorted(packs, key=lambda pack: len(pack[0]), reverse=True)
    # Room for the largest, once it is rounded up.
    limits = {"max_packed_requests": size, "max_input_bytes": 2 * packs_by_rows[0][0].nbytes}
    with meter.warming_up():
        pipeline = cushare.torch.pipeline(function, lanes=2, **limits)
        for rows, offsets in packs_by_rows:
            pipeline.warm_up_many(rows, np.empty((size, width), np.float32), offsets=offsets, pooled=True)

    def run(pack: Pack) -> Floats:
        rows, offsets = pack
        return pipeline.run_many(rows, np.empty((size, width), np.float32), offsets=offsets, pooled=True)

    with pipeline:
        traffic = Traffic(packs, job.expected, batch=size)
        traffic.from_threads(run, 2, job.options.seconds / 3)
        misses_before = pipeline.stats().graph_misses
        rounds = repeat(job.options, functools.partial(traffic.from_threads, run, 2))
        stats = pipeline.stats()
        if stats.graph_misses > misses_before:
            raise RuntimeError(f"some packs ran with no graph, so this is not the limit: {stats}")
        meter.report(callers, traffic, rounds, mean_pack=size)


def _ready_packs(job: Job, make_function: Callable[[Any], PackedFunction]) -> None:
    """The limit for a packer: two threads feed two lanes with packs that were made beforehand."""
    model = callers_model.load(job.model)
    function = make_function(model)
    # One for both sizes, since the second pipeline inherits the first's cuBLAS workspaces.
    meter = Meter(job)
    for callers in PACK_SIZES:
        if callers in job.options.tasks + job.options.blocking:
            _measure_ready_packs(job, meter, function, model.config.hidden_size, callers)
            cushare.drain()
            torch.cuda.empty_cache()


def ready_packs(job: Job) -> None:
    _ready_packs(job, _plain_function)


def ready_packs_of_library(job: Job) -> None:
    """With the function that cushare.transformers runs, so that the limit is never slower for each pack than that."""
    _ready_packs(job, _library_function)
