"""Serves an embedding model over OpenAI's HTTP interface, and packs the texts of all its callers together.

pip install ".[transformers]" starlette uvicorn pydantic prometheus_client
python examples/python/embeddings.py --dtype float16
CUSHARE_DRIVER=sim python examples/python/embeddings.py --no-warm-up     # with no GPU
"""

import argparse
import contextlib
import logging
from collections.abc import AsyncIterator

import numpy as np
import prometheus_client
import torch
import uvicorn
from embeddings_api import ERROR_HANDLERS, ApiError, embeddings_response, read_request
from embeddings_metrics import PipelineCollector
from embeddings_tokenizer import BatchingTokenizer, Ids
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from tokenizers import Tokenizer

import cushare.transformers

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class Service:
    def __init__(self, name: str, pipeline: cushare.Pipeline, tokenizer: Tokenizer, max_waiting: int) -> None:
        self._name = name
        self._pipeline = pipeline
        self._tokenizer = BatchingTokenizer(tokenizer, max_waiting)
        self._max_tokens = pipeline.max_sizes["tokens"]
        self._width = pipeline.outputs[0].shape[0]
        self._registry = prometheus_client.CollectorRegistry()
        self._registry.register(PipelineCollector(pipeline))

    def app(self) -> Starlette:
        routes = [
            Route("/v1/embeddings", self._embeddings, methods=["POST"]),
            Route("/health", self._health),
            Route("/metrics", self._metrics),
        ]
        return Starlette(routes=routes, exception_handlers=ERROR_HANDLERS, lifespan=self._lifespan)

    @contextlib.asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        yield
        # On SIGTERM, uvicorn stops listening and answers its open requests before it comes here.
        await self._pipeline.finish_async()

    async def _embeddings(self, request: Request) -> Response:
        asked = await read_request(request)
        if asked.model not in (None, self._name):
            raise ApiError(404, f"this service has only the model `{self._name}`", "model", "model_not_found")
        if asked.dimensions not in (None, self._width):
            raise ApiError(400, f"the model's vectors have {self._width} dimensions, and no other count", "dimensions")

        inputs = await self._token_ids(asked.inputs())
        # Each input joins whichever pack leaves next, beside those of other callers.
        vectors = await self._pipeline.run_many_async(inputs)
        return embeddings_response(self._name, np.stack(vectors), sum(map(len, inputs)), asked.encoding_format)

    async def _token_ids(self, inputs: list[str] | list[list[int]]) -> list[Ids]:
        if texts := [each for each in inputs if isinstance(each, str)]:
            arrays = await self._tokenizer.encode(texts)
        else:
            arrays = [np.array(ids, np.int32) for ids in inputs]
        for index, ids in enumerate(arrays):
            if len(ids) > self._max_tokens:
                message = f"input {index} has {len(ids)} tokens, but the model's limit is {self._max_tokens}"
                raise ApiError(400, message, "input", "context_length_exceeded")
        return arrays

    async def _health(self, request: Request) -> Response:
        """Runs one token through the model, since only that shows that the GPU still works."""
        try:
            await self._pipeline.run_async(np.zeros(1, np.int32))
        except cushare.LaneTimeoutError:
            return JSONResponse({"status": "busy"})
        except cushare.CudaError as error:
            return JSONResponse({"status": "failed", "reason": str(error)}, 503)
        return JSONResponse({"status": "ok"})

    async def _metrics(self, request: Request) -> Response:
        text = prometheus_client.generate_latest(self._registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise argparse.ArgumentTypeError("it must be from 0 to 65535")
    return int(text)


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--model", default=MODEL, help="a name on the Hugging Face Hub, or a folder (%(default)s)")
    add("--name", help="what callers call the model (the same as --model)")
    add("--dtype", choices=["float32", "float16", "bfloat16"], help="the precision to run in (the weights' own)")
    add("--truncate", action="store_true", help="cut a text at the model's limit, instead of refusing it")
    add("--host", default="127.0.0.1", help="the address to listen on (%(default)s)")
    add("--port", type=port, default=8000, help="the port to listen on (%(default)s)")
    add("--lanes", type=count, default=2, help="packs that may run at once (%(default)s)")
    add("--max-waiting", type=count, default=4096, help="inputs that may wait before callers get 429 (%(default)s)")
    add("--no-warm-up", dest="warm_up", action="store_false", help="listen at once, and make graphs as sizes recur")
    return parser.parse_args()


def load(options: argparse.Namespace) -> Service:
    tokenizer = cushare.transformers.tokenizer(options.model, truncate=options.truncate)
    # The pooling, the steps after it and the limit on tokens all come from the model's own files.
    pipeline = cushare.transformers.pipeline(
        options.model, dtype=options.dtype, lanes=options.lanes, max_waiting=options.max_waiting
    )
    if pipeline.outputs[0].name != "embedding":
        raise SystemExit(f"error: `{options.model}` gives a classifier's scores, not embeddings")
    if options.warm_up:
        pipeline.warm_up_all()
    return Service(options.name or options.model, pipeline, tokenizer, options.max_waiting)


def main() -> None:
    options = read_options()
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("cushare").setLevel(logging.INFO)
    # For a model that cannot be packed, cuDNN's attention would take far longer to plan each length than to run it.
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        service = load(options)
    except cushare.CudaError as error:
        raise SystemExit(f"error: {error}") from None
    uvicorn.run(service.app(), host=options.host, port=options.port, access_log=False)


if __name__ == "__main__":
    main()
