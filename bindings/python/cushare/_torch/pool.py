"""Keeps the memory that captured PyTorch work points into, which PyTorch believes to be free.

This uses the calls behind `torch.cuda.use_mem_pool`, and not `torch.cuda.MemPool`. That one's destructor waits for
the whole GPU, and aborts the process if any other thread is using a pool at the time.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import torch


class Segment(NamedTuple):
    addresses: range
    stream: int
    """The handle of the stream that it was allocated on."""


class Pool:
    """Memory that `torch.cuda.empty_cache()` leaves alone until this object is collected."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._id = torch.cuda.graph_pool_handle()
        # Beginning takes a reference to the pool, and this first one is kept.
        torch._C._cuda_beginAllocateCurrentThreadToPool(device, self._id)
        torch._C._cuda_endAllocateToPool(device, self._id)
        weakref.finalize(self, torch._C._cuda_releasePool, device, self._id).atexit = False

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """This thread's tensors come from the pool. Only one thread may use it at a time."""
        torch._C._cuda_beginAllocateCurrentThreadToPool(self._device, self._id)
        try:
            yield
        finally:
            torch._C._cuda_endAllocateToPool(self._device, self._id)
            torch._C._cuda_releasePool(self._device, self._id)

    def segments(self) -> list[Segment]:
        # Not `torch.cuda.memory_snapshot`. In PyTorch 2.11 each call drops a reference to each of its arguments, which
        # in time frees the pool's id, or `False`, and corrupts the interpreter's heap.
        return [
            Segment(range(each["address"], each["address"] + each["total_size"]), each["stream"])
            for each in torch._C._cuda_memorySnapshot(None)["segments"]
            if each["segment_pool_id"] == self._id
        ]


_workspace_lock = threading.Lock()
_workspace_pool = functools.cache(Pool)


def reserve_workspaces(device: int) -> None:
    """Makes the cuBLAS workspaces of this thread and stream, if they are missing, in a pool that is never released.

    PyTorch keeps them for the life of the process, so a later lane with this stream finds them. But `torch.compile`
    drops them all before it records a graph, and in any other pool they could then be freed beneath ours.
    """
    square = torch.empty(16, 16, dtype=torch.float16, device=device)
    product = torch.empty_like(square)
    with _workspace_lock, _workspace_pool(device).in_use():
        torch.mm(square, square, out=product)
        # With a bias it goes to cuBLASLt, which can have a workspace of its own.
        torch.addmm(square[0], square, square, out=product)
