"""Never run: ci/test-python has mypy check that ordinary use fits the stubs, and that mistakes do not."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import cushare


@cushare.require_context
async def serve(request: NDArray[np.float32]) -> NDArray[np.float32]:
    ctx = cushare.Context.current() or cushare.Context.primary(0)
    kernel = ctx.load(Path("model.ptx")).kernel("model")

    def body(lane: cushare.Lane) -> None:
        kernel.launch(lane.shape[0], (16, 8), lane.input, lane.output, np.int32(1), shared_bytes=64)

    with ctx.stream() as stream, cushare.Pipeline(ctx, body, lanes=2) as pipeline:
        buffer = ctx.upload(request)
        buffer.fill_pattern(np.float32(0))
        ctx.alloc(len(buffer.download()))
        ctx.alloc("1")  # type: ignore[arg-type]
        buffer.nbytes()  # type: ignore[operator]
        await stream
        cushare.Pipeline(ctx, body, inputs=[cushare.ArraySpec("x", np.float32, ["rows", 3])], max_sizes={"rows": 9})
        pipeline.run({"x": request}).sum()
        len(await pipeline.run_many_async([request, (request, buffer)]))
        return await pipeline.run_async(request, buffer.download(out=np.empty_like(request)))
