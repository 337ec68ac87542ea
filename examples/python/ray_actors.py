"""Serves requests on every GPU of a Ray cluster, with a Pipeline in an actor for each that packs its callers.

pip install ".[nvrtc]" ray
python examples/python/ray_actors.py                            # on this machine, or the cluster in RAY_ADDRESS
CUSHARE_DRIVER=sim python examples/python/ray_actors.py --gpus 2  # with no GPU
"""

import argparse
import os
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray
from ray.util import ActorPool

import cushare

LANES = 2
MAX_PACKED_REQUESTS = 8
# Enough calls at once to fill each lane's pack.
CALLS_PER_ACTOR = LANES * MAX_PACKED_REQUESTS
SQUARE = """
extern "C" __global__ void square(const float* in, float* out, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = in[i] * in[i];
}
"""


class Squarer:
    """GPU objects cannot be pickled, so each actor makes its own. Only arrays cross between processes."""

    def __init__(self) -> None:
        # Ray shows an actor only its own GPU, as device 0.
        ctx = cushare.Context.primary(0)
        square = ctx.compile(SQUARE).kernel("square")

        def body(lane: cushare.Lane) -> None:
            # The requests of a pack lie end to end. Squaring treats each value alone, so it needs no `lane.offsets`.
            count = lane.shape[0]
            square.launch((count + 127) // 128, 128, lane.input, lane.output, count)

        self.pipeline = cushare.Pipeline(
            ctx,
            body,
            inputs=[cushare.ArraySpec("values", np.float32, ["count"])],
            outputs=[cushare.ArraySpec("squares", np.float32, ["count"])],
            max_sizes={"count": 256},
            max_packed_requests=MAX_PACKED_REQUESTS,
            lanes=LANES,
        )

    async def serve(self, request: NDArray[np.float32]) -> NDArray[np.float32]:
        """Ray runs each call as a task on the actor's event loop, and those that wait together share a pack."""
        squares: NDArray[np.float32] = await self.pipeline.run_async(request)
        return squares

    async def report(self) -> str:
        metrics = self.pipeline.metrics()
        return f"process {os.getpid()} served {metrics.requests} requests in {metrics.packs} packs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpus", type=int, help="how many GPUs a local Ray has, if it cannot tell")
    ray.init(num_gpus=parser.parse_args().gpus, include_dashboard=False)
    gpus = int(ray.cluster_resources().get("GPU", 0))
    if not gpus:
        parser.error("Ray has no GPU: to use the simulator, set CUSHARE_DRIVER=sim and pass --gpus 2")

    actor_class = ray.remote(Squarer).options(num_gpus=1)
    actors: list[Any] = [actor_class.remote() for _ in range(gpus)]
    # The pool gives each entry one call at a time.
    pool = ActorPool(actors * CALLS_PER_ACTOR)

    random = np.random.default_rng(0)
    requests = [random.standard_normal(size, np.float32) for size in random.choice([3, 40, 200], 64)]
    results = list(pool.map(lambda actor, request: actor.serve.remote(request), requests))
    print(*ray.get([actor.report.remote() for actor in actors]), sep="\n")
    ray.shutdown()

    for request, result in zip(requests, results, strict=True):
        np.testing.assert_array_equal(result, request * request)
    print(f"all {len(results)} results are right")


if __name__ == "__main__":
    main()
