"""The dense workload: each request is some rows of 128 floats, and passes through 8 matrix layers."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import resources

import numpy as np
from numpy.typing import NDArray

import cushare

WIDTH = 128
LAYERS = 8
Floats = NDArray[np.float32]


def dense_body(ctx: cushare.Context, weights: Floats) -> Callable[[cushare.Lane], None]:
    kernel = ctx.load(resources.files("cushare").joinpath("dense.ptx").read_bytes()).kernel("dense")
    layers = [ctx.upload(layer).readonly() for layer in weights]

    def body(lane: cushare.Lane) -> None:
        rows, source, target = lane.shape[0], lane.input, lane.output
        for layer in layers:
            # A block reads its whole row before it writes, so later layers work in place.
            kernel.launch(rows, WIDTH, source, layer, target, np.int32(rows))
            source = target

    return body


def dense_pipeline(
    ctx: cushare.Context, weights: Floats, lanes: int, max_rows: int, packed: int = 0
) -> cushare.Pipeline:
    """With no declared arrays, so each call takes a lane alone."""
    limit = max_rows * WIDTH * 4
    body = dense_body(ctx, weights)
    return cushare.Pipeline(
        ctx, body, lanes=lanes, max_input_bytes=limit, max_output_bytes=limit, max_packed_requests=packed, name="dense"
    )


def packing_pipeline(ctx: cushare.Context, weights: Floats, max_rows: int) -> cushare.Pipeline:
    """With declared arrays, so callers that wait together share a pack."""
    return cushare.Pipeline(
        ctx,
        dense_body(ctx, weights),
        inputs=[cushare.ArraySpec("features", np.float32, ["rows", WIDTH])],
        outputs=[cushare.ArraySpec("activations", np.float32, ["rows", WIDTH])],
        max_sizes={"rows": max_rows},
        max_packed_requests=8,
        lanes=4,
        name="dense",
    )


def on_cpu(request: Floats, weights: Floats) -> Floats:
    for layer in weights:
        request = np.maximum(request @ layer, 0)
    return request


def check(ctx: cushare.Context, threads: int, requests: int | None, simulated: bool) -> tuple[dict[str, str], int]:
    """Serves it from several threads. Returns a report, and how many results differ from the CPU's."""
    sizes = [int(rows) for rows in resources.files("cushare").joinpath("rows.txt").read_text().split()]
    if simulated:
        print("Running on the simulated driver, with fewer and smaller requests. Its speed says nothing about a GPU.")
        sizes = [rows // 32 + 1 for rows in sizes[:16]]
    count = requests or (12 if simulated else 2048)

    random = np.random.default_rng(0)
    weights = (random.standard_normal((LAYERS, WIDTH, WIDTH)) * np.sqrt(2 / WIDTH)).astype(np.float32)
    inputs = [random.standard_normal((rows, WIDTH), np.float32) for rows in sizes]
    expected = [on_cpu(request, weights) for request in inputs]
    # Results are kept and checked between timed rounds, so that the check costs the pipeline nothing.
    round_size = 256

    def serve(work: list[tuple[int, Floats]]) -> None:
        for index, out in work:
            pipeline.run(inputs[index], out)

    seconds, wrong = 0.0, 0
    with packing_pipeline(ctx, weights, max(sizes)) as pipeline, ThreadPoolExecutor(threads) as pool:
        if not simulated:
            pipeline.warm_up_all()
        for first in range(0, count, round_size):
            steps = range(first, min(first + round_size, count))
            indices = [[(thread * 131 + step) % len(inputs) for step in steps] for thread in range(threads)]
            work = [[(index, np.full_like(inputs[index], np.nan)) for index in share] for share in indices]
            start = time.perf_counter()
            list(pool.map(serve, work))
            seconds += time.perf_counter() - start
            wrong += sum(not np.allclose(out, expected[index], 1e-3, 1e-3) for share in work for index, out in share)
        metrics = pipeline.metrics()

    total = threads * count
    report = {
        "requests": f"{total:,}, of {min(sizes)} to {max(sizes)} rows",
        "packs": f"{metrics.packs:,}, with {metrics.fill:.0%} of their rows in use",
        "match the CPU": f"{total - wrong:,} of {total:,}",
        "requests a second": "not measured on the simulator" if simulated else f"{total / seconds:,.0f}",
    }
    return report, wrong
