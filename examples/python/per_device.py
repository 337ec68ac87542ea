"""Serves requests from many threads on every GPU of the machine, with a Pipeline for each that packs its callers.

This is for kernels of your own. An Encoder does the same by itself, given `devices`.

pip install ".[nvrtc]"
python examples/python/per_device.py        # with no GPU, set CUSHARE_DRIVER=sim
"""

import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

import cushare

Floats = NDArray[np.float32]

LANES = 2
MAX_PACKED_REQUESTS = 8
SQUARE = """
extern "C" __global__ void square(const float* in, float* out, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = in[i] * in[i];
}
"""


def make_pipeline(device: int) -> cushare.Pipeline:
    """Kernels and weights belong to one context, so each device loads its own."""
    ctx = cushare.Context.primary(device)
    square = ctx.compile(SQUARE).kernel("square")

    def body(lane: cushare.Lane) -> None:
        # The requests of a pack lie end to end. Squaring treats each value alone, so it needs no `lane.offsets`.
        count = lane.shape[0]
        square.launch((count + 127) // 128, 128, lane.input, lane.output, count)

    return cushare.Pipeline(
        ctx,
        body,
        inputs=[cushare.ArraySpec("values", np.float32, ["count"])],
        outputs=[cushare.ArraySpec("squares", np.float32, ["count"])],
        max_sizes={"count": 256},
        max_packed_requests=MAX_PACKED_REQUESTS,
        lanes=LANES,
        name=f"square on device {device}",
    )


def serve_all(pipelines: list[cushare.Pipeline], requests: list[Floats]) -> list[Floats]:
    # Enough tickets to fill each lane's pack. A request takes the first that is free, so a faster device serves more.
    tickets: queue.SimpleQueue[cushare.Pipeline] = queue.SimpleQueue()
    for pipeline in pipelines * LANES * MAX_PACKED_REQUESTS:
        tickets.put(pipeline)

    def serve(request: Floats) -> Floats:
        pipeline = tickets.get()
        try:
            # No thread needs to select a device: the pipeline knows its own.
            squares: Floats = pipeline.run(request)
            return squares
        finally:
            tickets.put(pipeline)

    with ThreadPoolExecutor(tickets.qsize()) as threads:
        return list(threads.map(serve, requests))


def main() -> None:
    random = np.random.default_rng(0)
    requests = [random.standard_normal(size, np.float32) for size in map(int, random.choice([3, 40, 200], 64))]

    with ExitStack() as stack:
        pipelines = [stack.enter_context(make_pipeline(device.index)) for device in cushare.devices()]
        results = serve_all(pipelines, requests)
        for device, pipeline in enumerate(pipelines):
            metrics = pipeline.metrics()
            print(f"device {device} served {metrics.requests} requests in {metrics.packs} packs")

    for request, result in zip(requests, results, strict=True):
        np.testing.assert_array_equal(result, request * request)
    print(f"all {len(results)} results are right")


if __name__ == "__main__":
    main()
