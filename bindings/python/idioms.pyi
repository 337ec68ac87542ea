# The types of the hand-written part of the native module, in src/. The generator adds those that come from the UDL,
# and merges the classes that appear in both.

import sys
from collections.abc import Callable, Coroutine, Generator, Iterable, Sequence
from contextvars import Context as _Variables
from typing import Any, Literal, NoReturn, Protocol, SupportsIndex, TypeAlias, TypeVar, final, overload, type_check_only

import numpy as np
import numpy.typing as npt
from _typeshed import ReadableBuffer
from typing_extensions import CapsuleType, Self

from cushare._spec import ArraySpec

@type_check_only
class _SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...

@type_check_only
class _SupportsArrayInterface(Protocol):
    @property
    def __array_interface__(self) -> Any: ...

@type_check_only
class _SupportsCudaArrayInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...

@type_check_only
class _SupportsCudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...

@type_check_only
class _Path(Protocol):
    def __fspath__(self) -> str | bytes: ...

_HostArray: TypeAlias = ReadableBuffer | _SupportsDLPack | _SupportsArrayInterface
_HostArrays: TypeAlias = _HostArray | Sequence[_HostArray]
_DeviceArray: TypeAlias = _SupportsDLPack | _SupportsCudaArrayInterface
_Layouts: TypeAlias = Layout | _HostArray | Sequence[Layout | _HostArray]
_Extents: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Offsets: TypeAlias = Sequence[int] | npt.NDArray[Any]
_Array: TypeAlias = _HostArray | _DeviceArray
_Arrays: TypeAlias = _Array | Sequence[_Array] | dict[str, Any]
_Floats: TypeAlias = npt.NDArray[np.float32]
_Task: TypeAlias = Literal["embed", "rerank", "classify", "classify_tokens"]
_Precision: TypeAlias = Literal["float16", "bfloat16", "float32"]
_Pooling: TypeAlias = Literal["mean", "cls", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens"]
_Out = TypeVar("_Out", bound=_HostArrays)
_Results = TypeVar("_Results", bound=_Arrays)
_ManyResults = TypeVar("_ManyResults", bound=_Array | Sequence[_Arrays])

_version: str

def _element_name(dtype: object) -> str: ...
def _panic() -> None: ...
def _required_context() -> Scope: ...
def _run_for_body(work: Callable[[], None]) -> None: ...
def _serve(arguments: Sequence[str]) -> int: ...

@final
class _LoopWaker:
    def fileno(self) -> int: ...
    def has_tokens(self) -> bool: ...
    def take(self) -> list[int]: ...

@final
class _ModelFolder:
    def __new__(cls, model: str, revision: str | None) -> _ModelFolder: ...
    def recipe(self) -> dict[str, Any]: ...
    def dense_weights(self, folder: str) -> tuple[bytearray, bytearray | None, int]: ...
    def transformer_path(self) -> str: ...
    def fetch(self, name: str) -> bool: ...
    def fetch_weights(self, name: str | None) -> str: ...
    def check_json(self, name: str) -> None: ...

@final
class _Operation:
    def poll(self, loop_waker: _LoopWaker, token: int) -> tuple[object] | None: ...
    def cancel(self) -> None: ...

@final
class _Wakeup:
    def __new__(cls, event_loop: object) -> _Wakeup: ...
    def take_sleeper(self) -> tuple[_Variables, Callable[[_Wakeup], object]] | None: ...
    def __await__(self) -> Generator[Any]: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Self: ...
    def get_loop(self) -> object: ...
    def add_done_callback(self, callback: Callable[[_Wakeup], object], *, context: _Variables) -> None: ...
    def result(self) -> None: ...
    def cancel(self, msg: object = None) -> bool: ...

@final
class Scope:
    """A change to the current context, for `with`."""
    def __enter__(self) -> None: ...
    def __exit__(self, type: object, error: object, traceback: object, /) -> None: ...

def preserve_context() -> Scope:
    """For `with`: undoes any change of context that the block makes."""

def device(device: int | None) -> Scope:
    """For `with`: enters a device's primary context, or with `None` or -1 does nothing."""

class Context:
    def __enter__(self) -> Self: ...
    def __exit__(self, type: object, error: object, traceback: object, /) -> None: ...
    def set_current_stream(self, stream: Stream) -> None:
        """Replaces the current stream of this task or thread."""
    def borrow_stream(self, handle: int | _SupportsCudaStream) -> Stream:
        """Another library's stream, or its raw handle."""
    def borrow_array(self, array: _DeviceArray) -> Buffer:
        """Another library's GPU array as a buffer, with no copy."""
    def upload(self, data: _HostArray) -> Buffer:
        """A new device buffer with the values, dtype and shape of `data`."""
    def load(self, source: str | _Path | ReadableBuffer) -> Module:
        """Loads PTX text, the bytes of PTX, a cubin or a fatbin, or a file of any of these or of CUDA C."""

class Stream:
    def __enter__(self) -> Self: ...
    def __exit__(self, type: object, error: object, traceback: object, /) -> None: ...
    def __await__(self) -> Generator[Any]: ...
    def __cuda_stream__(self) -> tuple[int, int]: ...

class Event:
    def __await__(self) -> Generator[Any]: ...

class Buffer:
    @overload
    def download(self, out: None = None) -> bytes:
        """Waits for its contents, and returns them."""
    @overload
    def download(self, out: _Out) -> _Out:
        """Waits for its contents, and copies them to `out`."""
    def view(self, dtype: object, shape: _Extents | None = None) -> Buffer:
        """A view with a dtype and a shape."""
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    def __array__(self, *args: object, **options: object) -> NoReturn: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> CapsuleType: ...

class PinnedBuffer:
    def view(self, dtype: object = "uint8", shape: _Extents | None = None) -> npt.NDArray[Any]:
        """A NumPy array over it, which keeps the memory alive."""
    if sys.version_info >= (3, 12):
        def __buffer__(self, flags: int, /) -> memoryview: ...
        def __release_buffer__(self, buffer: memoryview, /) -> None: ...
    else:
        @type_check_only
        def __buffer__(self, flags: int, /) -> memoryview: ...

class Kernel:
    def launch(self, grid: _Extents, block: _Extents, *args: object, shared_bytes: int = 0) -> None:
        """Checks the arguments against its parameters, and enqueues it on the current stream."""

@final
class _GraphSwitch:
    def discard(self) -> None: ...

class Lane:
    def _graph_switch(self) -> _GraphSwitch: ...
    def _refuse_graph(self, reason: str) -> None: ...
    def _skip_replay_check(self) -> None: ...
    def _note_precision(self, element: ElementType) -> None: ...
    def _report_graph_bytes(self, nbytes: int) -> bool: ...

class Pipeline:
    def _refuse_non_finite(self, cause: str) -> None: ...
    def __new__(
        cls,
        context: Context,
        body: _Body,
        *,
        lanes: int | None = None,
        max_input_bytes: int | None = None,
        max_output_bytes: int | None = None,
        graphs: bool = ...,
        max_graphs: int = ...,
        capture_on_demand: bool = ...,
        lane_timeout_ms: int | None = None,
        max_packed_requests: int | None = None,
        name: str = ...,
        inputs: Sequence[ArraySpec] | None = None,
        outputs: Sequence[ArraySpec] | None = None,
        max_sizes: dict[str, int] | None = None,
        min_sizes: dict[str, int] | None = None,
        max_packed_rows: int | None = None,
        max_waiting: int | None = None,
        max_graph_bytes: int | None = None,
    ) -> Pipeline:
        """Makes `lanes` lanes, each with a stream and room for one request or pack.

        With declared `inputs`, each request is checked before it queues. `max_sizes` and `min_sizes`
        bound the named axes. Up to `max_packed_requests` requests, of `max_packed_rows` together, run as
        one pack. The byte limits are what the declared arrays need, or else 1 MiB. A caller gets `LaneTimeoutError`
        if `max_waiting` others wait already, or after `lane_timeout_ms`. Each lane keeps at most `max_graphs` graphs.
        Together they hold at most `max_graph_bytes`, or a quarter of the device's memory. Without `capture_on_demand`,
        graphs are made only by warming up.
        """
    @staticmethod
    def from_onnx(
        context: Context,
        path: str | _Path,
        *,
        lanes: int | None = None,
        max_input_bytes: int | None = None,
        max_output_bytes: int | None = None,
        graphs: bool = ...,
        max_graphs: int = ...,
        capture_on_demand: bool = ...,
        lane_timeout_ms: int | None = None,
        max_packed_requests: int | None = None,
        name: str = ...,
        max_sizes: dict[str, int] | None = None,
        min_sizes: dict[str, int] | None = None,
        max_packed_rows: int | None = None,
        max_waiting: int | None = None,
        max_graph_bytes: int | None = None,
    ) -> Pipeline:
        """Serves an ONNX file with ONNX Runtime. The file declares the arrays, and the options are `Pipeline`'s.

        A file in cushare's packed format packs its callers. Any other packs only if `max_packed_requests` is set,
        and a check shows no change in its answers.
        """
    @property
    def inputs(self) -> tuple[ArraySpec, ...]:
        """The declared inputs, if there are any."""
    @property
    def outputs(self) -> tuple[ArraySpec, ...]:
        """The declared outputs, if there are any."""
    @overload
    def run(self, request: _Arrays, out: None = None, *, keep_on_device: bool = False) -> Any:
        """Runs one request and waits for it. With no `out`, it gives a new array, or a tuple of them."""
    @overload
    def run(self, request: _Arrays, out: _Results, *, keep_on_device: bool = False) -> _Results: ...
    @overload
    def run_async(
        self, request: _Arrays, out: None = None, *, keep_on_device: bool = False
    ) -> Coroutine[Any, Any, Any]:
        """Like `run`, without blocking a thread."""
    @overload
    def run_async(
        self, request: _Arrays, out: _Results, *, keep_on_device: bool = False
    ) -> Coroutine[Any, Any, _Results]: ...
    @overload
    def run_many(
        self,
        requests: _Array | Sequence[_Arrays],
        out: None = None,
        *,
        offsets: _Offsets | None = None,
        pooled: bool = False,
        keep_on_device: bool = False,
    ) -> list[Any]:
        """Runs many requests, and gives their results in order."""
    @overload
    def run_many(
        self,
        requests: _Array | Sequence[_Arrays],
        out: _ManyResults,
        *,
        offsets: _Offsets | None = None,
        pooled: bool = False,
        keep_on_device: bool = False,
    ) -> _ManyResults: ...
    @overload
    def run_many_async(
        self,
        requests: _Array | Sequence[_Arrays],
        out: None = None,
        *,
        offsets: _Offsets | None = None,
        pooled: bool = False,
        keep_on_device: bool = False,
    ) -> Coroutine[Any, Any, list[Any]]:
        """Like `run_many`, without blocking a thread."""
    @overload
    def run_many_async(
        self,
        requests: _Array | Sequence[_Arrays],
        out: _ManyResults,
        *,
        offsets: _Offsets | None = None,
        pooled: bool = False,
        keep_on_device: bool = False,
    ) -> Coroutine[Any, Any, _ManyResults]: ...
    def acquire(self, request: _Layouts, out: _Layouts, *, keep_on_device: bool = False) -> Lease:
        """Waits for a free lane."""
    def acquire_async(
        self, request: _Layouts, out: _Layouts, *, keep_on_device: bool = False
    ) -> Coroutine[Any, Any, Lease]:
        """Like `acquire`, without blocking a thread."""
    def warm_up(self, request: _Layouts, out: _Layouts, *, keep_on_device: bool = False) -> None:
        """Runs a request of zeros with these layouts on every lane, and captures its graph."""
    def warm_up_many(
        self, requests: _HostArrays, out: _HostArrays, *, offsets: _Offsets | None = None, pooled: bool = False
    ) -> None:
        """Warms every lane up for each shape that `run_many` would meet with these arguments."""

class Lease:
    def input(self, index: int = 0) -> npt.NDArray[Any]:
        """Pinned memory for an input, to fill before each `submit`."""
    def output(self, index: int = 0) -> npt.NDArray[Any]:
        """Waits for an output, and gives it in pinned memory."""
    def write_input(self, index: int, data: _HostArray) -> None:
        """Copies an array to an input."""
    def read_output(self, index: int, out: _HostArray) -> None:
        """Waits for an output, and copies it to an array."""

class Encoder:
    def __new__(
        cls,
        name_or_path: str | _Path,
        *,
        revision: str | None = None,
        context: Context | None = None,
        devices: Iterable[int] | None = None,
        precision: _Precision | None = None,
        truncate: bool = False,
        task: _Task | None = None,
        pooling: _Pooling | None = None,
        normalize: bool | None = None,
        max_tokens: int | None = None,
        lanes: int | None = None,
        max_packed_requests: int | None = None,
        max_packed_rows: int | None = None,
        max_waiting: int | None = None,
        lane_timeout_ms: int | None = None,
    ) -> Encoder:
        """Loads a model by its name on the Hugging Face Hub, or from a folder.

        What is not set comes from the folder, or is chosen for the GPU. It runs in `context`, or shares its work among
        `devices`, or else uses the first device's primary context. A text of more than `max_tokens` is a
        `TooLargeError`, unless `truncate` is set. A pack holds up to `max_packed_requests` texts, of `max_packed_rows`
        tokens together. A caller gets `LaneTimeoutError` if `max_waiting` others wait already, or after
        `lane_timeout_ms`.
        """
    def __aenter__(self) -> Coroutine[Any, Any, Self]: ...
    def __aexit__(self, *exception: object) -> Coroutine[Any, Any, None]: ...
    @property
    def task(self) -> _Task:
        """What the model is for."""
    @property
    def precision(self) -> _Precision:
        """The type in which it computes."""
    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        truncate: bool | None = None,
    ) -> _Floats:
        """A text's vector, or a matrix with a row for each of any number of texts.

        `prompt`, or the folder's prompt called `prompt_name`, goes before each text. `dimensions` keeps only a
        vector's first values. `truncate` replaces the encoder's own.
        """
    def embed_async(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        truncate: bool | None = None,
    ) -> Coroutine[Any, Any, _Floats]:
        """Like `embed`, without blocking a thread."""
    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        top_k: int | None = None,
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool | None = None,
        raw: bool = False,
    ) -> list[Ranked]:
        """The documents that best answer `query`, best first: `top_k` of them, or all. `raw` gives logits as scores."""
    def rerank_async(
        self,
        query: str,
        documents: Iterable[str],
        top_k: int | None = None,
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool | None = None,
        raw: bool = False,
    ) -> Coroutine[Any, Any, list[Ranked]]:
        """Like `rerank`, without blocking a thread."""
    def score(
        self,
        pairs: Iterable[Sequence[str]],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool | None = None,
        raw: bool = False,
    ) -> _Floats:
        """A matrix with a row for each pair of texts, and a score for each label. `raw` gives the logits."""
    def score_async(
        self,
        pairs: Iterable[Sequence[str]],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool | None = None,
        raw: bool = False,
    ) -> Coroutine[Any, Any, _Floats]:
        """Like `score`, without blocking a thread."""
    def classify(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool | None = None,
        raw: bool = False,
    ) -> _Floats:
        """A text's score for each label, or a matrix with a row for each of many. `raw` gives the logits."""
    def classify_async(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool | None = None,
        raw: bool = False,
    ) -> Coroutine[Any, Any, _Floats]:
        """Like `classify`, without blocking a thread."""
    @overload
    def classify_tokens(  # type: ignore[overload-overlap]
        self, texts: str, *, prompt: str | None = None, prompt_name: str | None = None, truncate: bool | None = None
    ) -> _Floats:
        """A text's logits, with a row for each token and a column for each label, or a list of these for many texts."""
    @overload
    def classify_tokens(
        self,
        texts: Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool | None = None,
    ) -> list[_Floats]: ...
    @overload
    def classify_tokens_async(  # type: ignore[overload-overlap]
        self, texts: str, *, prompt: str | None = None, prompt_name: str | None = None, truncate: bool | None = None
    ) -> Coroutine[Any, Any, _Floats]:
        """Like `classify_tokens`, without blocking a thread."""
    @overload
    def classify_tokens_async(
        self,
        texts: Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool | None = None,
    ) -> Coroutine[Any, Any, list[_Floats]]: ...
    @overload
    def tokenize(self, texts: str) -> list[int]:  # type: ignore[overload-overlap]
        """A text's ids, with the special tokens and no prompt, or a list of these for many. They are never cut."""
    @overload
    def tokenize(self, texts: Iterable[str]) -> list[list[int]]: ...
    @overload
    def tokenize_async(self, texts: str) -> Coroutine[Any, Any, list[int]]:  # type: ignore[overload-overlap]
        """Like `tokenize`, without holding up the event loop."""
    @overload
    def tokenize_async(self, texts: Iterable[str]) -> Coroutine[Any, Any, list[list[int]]]: ...
