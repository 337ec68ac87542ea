"""What other libraries' streams are, where no protocol tells."""

import sys
from typing import Any

from cushare._native import InvalidArgumentError


def stream_handle(stream: Any) -> object:
    """The raw handle of another library's stream. Anything else is taken to be a handle already."""
    if not hasattr(stream, "__cuda_stream__"):
        return stream
    version, handle = stream.__cuda_stream__()
    if version != 0:
        raise InvalidArgumentError(f"version {version} of __cuda_stream__ is not supported: pass the raw handle")
    return handle


def torch_stream(device: int) -> tuple[int, bool] | None:
    """PyTorch's current stream if it uses CUDA, and whether that is one of its own, which it never destroys."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return None
    stream = cuda.current_stream(device)
    # The id of an external stream is its handle.
    return stream.cuda_stream, stream.cuda_stream == 0 or stream.stream_id != stream.cuda_stream


def stream_of(array: Any, device: int) -> int | None:
    """The stream on which an array's own library will use it next, if that is known."""
    if isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
        found = torch_stream(device)
        return None if found is None else found[0]
    stream: int | None = getattr(array, "__cuda_array_interface__", {}).get("stream")
    return stream
