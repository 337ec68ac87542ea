"""The requests, responses and errors of OpenAI's embeddings endpoint."""

import base64
import logging
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
import pydantic_core
from numpy.typing import NDArray
from pydantic import Discriminator, Field, Tag
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

import cushare

MAX_BODY_BYTES = 2 << 20
MAX_INPUTS = 2048
# One text is tokenized on one core, and other callers wait for it.
MAX_CHARACTERS = 200_000

Text = Annotated[str, Field(min_length=1, max_length=MAX_CHARACTERS)]
# The pipeline checks each id against the model's vocabulary. These bounds are those of its int32.
Tokens = Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(min_length=1, fail_fast=True)]
SEVERAL = Field(min_length=1, max_length=MAX_INPUTS, fail_fast=True)


def _form_of(value: object) -> str:
    """Choosing the form first gives one error that fits, where a plain union would give one for each form."""
    if not isinstance(value, list):
        return "text"
    if not value or isinstance(value[0], str):
        return "texts"
    return "token arrays" if isinstance(value[0], list) else "tokens"


class EmbeddingsRequest(pydantic.BaseModel, strict=True, extra="forbid"):
    input: Annotated[
        Annotated[Text, Tag("text")]
        | Annotated[Tokens, Tag("tokens")]
        | Annotated[list[Text], SEVERAL, Tag("texts")]
        | Annotated[list[Tokens], SEVERAL, Tag("token arrays")],
        Discriminator(_form_of),
    ]
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
    user: str | None = None

    def inputs(self) -> list[str] | list[list[int]]:
        given: Any = self.input
        return [given] if _form_of(given) in ("text", "tokens") else given


class ApiError(Exception):
    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code


async def read_request(request: Request) -> EmbeddingsRequest:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise ApiError(413, f"the body is larger than the limit of {MAX_BODY_BYTES} bytes")
    try:
        # Its parser also refuses bytes that are not UTF-8, and lone surrogates.
        return EmbeddingsRequest.model_validate_json(body)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        param = str(first["loc"][0]) if first["loc"] else None
        indices = "".join(f"[{part}]" for part in first["loc"] if isinstance(part, int))
        raise ApiError(400, f"{param or 'the body'}{indices}: {first['msg']}", param) from None


def embeddings_response(model: str, vectors: NDArray[np.float32], tokens: int, encoding: str | None) -> Response:
    if encoding == "base64":
        encoded = [base64.b64encode(vector.tobytes()).decode() for vector in vectors]
    else:
        encoded = vectors.tolist()
    content = {
        "object": "list",
        "data": [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(encoded)],
        "model": model,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
    # The standard library takes several times as long to write floats.
    return Response(pydantic_core.to_json(content), media_type="application/json")


def _as_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case HTTPException():
            return ApiError(error.status_code, error.detail)
        case ClientDisconnect():
            return ApiError(400, "the connection closed before the body ended")
        case cushare.InvalidArgumentError():
            return ApiError(400, str(error), "input")
        case cushare.LaneTimeoutError():
            return queue_is_full()
        case cushare.ClosedError():
            return ApiError(503, str(error))
        # The model raised nothing, so it was the pipeline that refused its result.
        case cushare.BodyError() if error.__cause__ is None:
            return ApiError(500, "the model gave a value that is not finite: it may need a wider --dtype")
        case _:
            return ApiError(500, "the model failed: the service's log has the cause")


def queue_is_full() -> ApiError:
    return ApiError(429, "too many inputs are waiting: try again shortly", code="rate_limit_exceeded")


async def _error_response(request: Request, cause: Exception) -> Response:
    error = _as_api_error(cause)
    if isinstance(cause, cushare.BodyError):
        logging.getLogger(__name__).error("the model failed", exc_info=cause)
    headers = cause.headers if isinstance(cause, HTTPException) else None
    if error.status == 429:
        kind = "rate_limit_error"
        headers = {"Retry-After": "1"}
    elif error.status >= 500:
        kind = "server_error"
    else:
        kind = "invalid_request_error"
    described = {"message": str(error), "type": kind, "param": error.param, "code": error.code}
    return JSONResponse({"error": described}, error.status, headers)


# Whatever reaches the handler of `Exception` is logged and ends its connection, so expected errors are named too.
ERROR_HANDLERS = dict.fromkeys(
    [
        ApiError,
        HTTPException,
        ClientDisconnect,
        cushare.BodyError,
        cushare.InvalidArgumentError,
        cushare.LaneTimeoutError,
        cushare.ClosedError,
        Exception,
    ],
    _error_response,
)
