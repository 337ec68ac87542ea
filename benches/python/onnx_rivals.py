"""The rivals of the ONNX workloads, on ONNX Runtime's own Python package. PyTorch lends streams, memory and graphs.

Graphs are captured round a session from outside. Unlike ONNX Runtime's own, they then hold the copies to and from the
host too, and a replay enters no session.
"""

import functools
import queue
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

import callers_model
import callers_padded
from callers_load import Floats, Ids, Job, Traffic, repeat
from callers_model import DEVICE, Meter
from onnx_cushare import ORDINARY_THREADS, ordinary_traffic
from onnx_files import path_of

PACK_SIZE = 128
PACK_LANES = 2
# Values of the CUDA provider's `sdpa_kernel`. FlashAttention takes no padding mask.
EFFICIENT_ATTENTION = 2
CUDNN_ATTENTION = 8


def _open(path: Path, options: Any = None, **cuda: object) -> Any:
    provider = "CUDAExecutionProvider" if DEVICE == "cuda" else "CPUExecutionProvider"
    settings = {name: str(value) for name, value in cuda.items()} if DEVICE == "cuda" else {}
    session = onnxruntime.InferenceSession(path, options, providers=[(provider, settings)])
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"ONNX Runtime did not start its {provider}")
    session.disable_fallback()
    return session


def one_session(job: Job) -> None:
    meter = Meter(job)
    with meter.warming_up():
        session = _open(path_of("ordinary", job))
        for length in sorted(set(map(len, callers_model.requests())), reverse=True):
            session.run(None, {"input_ids": np.ones((1, length), np.int64)})

    def run(ids: Ids) -> Any:
        return session.run(None, {"input_ids": ids})[0][0]

    traffic = ordinary_traffic(job)
    rounds = repeat(job.options, functools.partial(traffic.from_threads, run, ORDINARY_THREADS))
    meter.report(ORDINARY_THREADS, traffic, rounds)


class StreamSession:
    """Enqueues a model of int32 inputs and one float32 output on a stream, and waits for nothing."""

    def __init__(self, path: Path, stream: Any, **cuda: object) -> None:
        options = onnxruntime.SessionOptions()
        # A pattern would be allocated on a shape's second run, which is its capture.
        options.enable_mem_pattern = False
        self._session = _open(path, options, user_compute_stream=stream and stream.cuda_stream, **cuda)
        self._output = self._session.get_outputs()[0].name
        self._no_wait = onnxruntime.RunOptions()
        self._no_wait.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def enqueue(self, shape: tuple[int, ...], **inputs: torch.Tensor) -> torch.Tensor:
        out = torch.empty(shape, dtype=torch.float32, device=DEVICE)
        binding = self._session.io_binding()
        for name, array in inputs.items():
            binding.bind_input(name, DEVICE, 0, np.int32, list(array.shape), array.data_ptr())
        binding.bind_output(self._output, DEVICE, 0, np.float32, list(shape), out.data_ptr())
        self._session.run_with_iobinding(binding, self._no_wait)
        return out


class PaddedWorker(callers_padded.Worker):
    def __init__(self, model: Any, path: Path, kernel: int) -> None:
        super().__init__(model, callers_padded.GRAPH_SHAPES)
        self._session = StreamSession(path, self._stream, sdpa_kernel=kernel)
        self._masks = {}
        for count, length in self._largest_first:
            # The memory-efficient kernel also wants each text's first query and first key.
            starts = list(range(0, count * length + 1, length)) * 2 if kernel == EFFICIENT_ATTENTION else []
            self._masks[count, length] = torch.tensor([0] * count + starts, dtype=torch.int32, device=DEVICE)

    def _embed(self, ids: torch.Tensor) -> torch.Tensor:
        count, length = ids.shape
        mask = self._masks[count, length]
        lengths = torch.sum(ids != 0, 1, dtype=torch.int32, out=mask[:count])
        sums = self._session.enqueue((count, 1, self._model.config.hidden_size), input_ids=ids, lengths=mask)
        return sums[:, 0] / lengths[:, None]


def _padded(job: Job, kernel: int) -> None:
    def make_workers(model: Any, count: int) -> list[callers_padded.Worker]:
        workers: list[callers_padded.Worker] = []
        for _ in range(count):
            workers.append(PaddedWorker(model, path_of("padded", job), kernel))
            if DEVICE == "cuda":
                # Each session has memory and plans of its own, so each must run every shape before it captures it.
                workers[-1].capture(is_first=True)
        return workers

    callers_padded.measure_tuned(job, make_workers, callers_padded.GRAPH_SETTINGS)


def padded(job: Job) -> None:
    _padded(job, EFFICIENT_ATTENTION)


def padded_with_cudnn(job: Job) -> None:
    _padded(job, CUDNN_ATTENTION)


class ReadyPack:
    """One pack in pinned memory, with all that the file needs to know about it."""

    def __init__(self, requests: list[Ids]) -> None:
        ids = np.concatenate(requests)
        arrays = {
            "input_ids": ids,
            "token_type_ids": np.zeros_like(ids),
            "positions": np.concatenate([np.arange(len(request), dtype=np.int32) for request in requests]),
            "offsets": np.cumsum([0, *map(len, requests)], dtype=np.int32),
        }
        self.count = len(requests)
        self.arrays = {name: torch.from_numpy(array).pin_memory() for name, array in arrays.items()}


class PackLane:
    """A stream and a session, with a graph for each pack at its exact size."""

    def __init__(self, path: Path, packs: list[ReadyPack], width: int) -> None:
        self._stream: Any = torch.cuda.Stream()
        self._session = StreamSession(path, self._stream)
        self._vectors = torch.empty(PACK_SIZE, width, dtype=torch.float32, pin_memory=True)
        self._vector_rows: Floats = self._vectors.numpy()
        self._graphs: dict[ReadyPack, Any] = {}
        with torch.cuda.stream(self._stream):
            for pack in packs:
                self._enqueue(pack)
            pool = torch.cuda.graph_pool_handle()
            for pack in packs:
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin(pool, capture_error_mode="relaxed")
                self._enqueue(pack)
                graph.capture_end()
                # A graph's first launch uploads it.
                graph.replay()
                self._graphs[pack] = graph
        self._stream.synchronize()

    def run(self, pack: ReadyPack) -> Floats:
        torch.cuda.set_stream(self._stream)
        self._graphs[pack].replay()
        self._stream.synchronize()
        return self._vector_rows[: pack.count].copy()

    def _enqueue(self, pack: ReadyPack) -> None:
        inputs = {name: array.to(DEVICE, non_blocking=True) for name, array in pack.arrays.items()}
        vectors = self._vectors[: pack.count]
        vectors.copy_(self._session.enqueue(tuple(vectors.shape), **inputs), non_blocking=True)


def ready_packs(job: Job) -> None:
    """The limit for a packer: two threads feed two lanes with packs that were made beforehand."""
    requests = callers_model.requests()
    packs = [ReadyPack(requests[first : first + PACK_SIZE]) for first in range(0, len(requests), PACK_SIZE)]
    width = callers_model.load(job.model).config.hidden_size
    meter = Meter(job)
    free: queue.SimpleQueue[PackLane] = queue.SimpleQueue()
    with meter.warming_up():
        for _ in range(PACK_LANES):
            free.put(PackLane(path_of("packed", job), packs, width))

    def run(pack: ReadyPack) -> Floats:
        lane = free.get()
        try:
            return lane.run(pack)
        finally:
            free.put(lane)

    traffic = Traffic(packs, job.expected, batch=PACK_SIZE)
    rounds = repeat(job.options, functools.partial(traffic.from_threads, run, PACK_LANES))
    meter.report(PACK_LANES * PACK_SIZE, traffic, rounds, mean_pack=PACK_SIZE)
