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


async def search(query: str, documents: list[str]) -> list[str]:
    async with cushare.Encoder(Path("model"), precision="float16") as encoder:
        cushare.Encoder("model", task="search")  # type: ignore[arg-type]
        encoder.embed([b"bytes"])  # type: ignore[list-item]
        (await encoder.embed_async(iter(documents), dimensions=8) @ encoder.embed(query, prompt_name="query")).argmax()
        encoder.score(zip(documents, documents, strict=True), raw=True).sum()
        encoder.classify_tokens(query).argmax()
        encoder.classify_tokens(documents).pop().argmax()
        sum(encoder.tokenize(query)) + sum((await encoder.tokenize_async(documents))[0])
        return [documents[found.index] for found in await encoder.rerank_async(query, documents, top_k=3)]
