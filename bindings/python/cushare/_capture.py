"""How the native module calls a body that is being captured. It never imports CuPy itself."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from cushare._native import Lane


def call_body(body: Callable[[Lane], object], lane: Lane) -> object:
    def allocate(nbytes: int) -> tuple[int, object]:
        with lane.stream as stream:
            buffer = stream.context.alloc(nbytes)
            # The graph keeps what it is known to use.
            buffer.use_on(stream)
        return buffer.address, buffer

    with cupy_allocating(lane, allocate):
        return body(lane)


@contextlib.contextmanager
def cupy_allocating(lane: Lane, allocate: Callable[[int], tuple[int, object]]) -> Iterator[None]:
    """This thread's CuPy arrays take memory that the graph keeps, since CuPy's pool would give it to other arrays.

    `allocate` gives the address of that many bytes, and their owner.
    """
    cuda: Any = getattr(sys.modules.get("cupy"), "cuda", None)
    if not hasattr(cuda, "using_allocator"):
        yield
        return
    usual = cuda.get_allocator()
    handle = lane.stream.handle
    device = lane.stream.context.device

    def allocator(nbytes: int) -> Any:
        if nbytes == 0:
            return usual(nbytes)
        if cuda.get_current_stream().ptr != handle:
            lane._refuse_graph(
                "the body makes CuPy arrays on another stream, so a graph would leave that work out: make the lane's "
                "stream CuPy's current one"
            )
            return usual(nbytes)
        address, owner = allocate(nbytes)
        return cuda.MemoryPointer(cuda.UnownedMemory(address, nbytes, owner, device), 0)

    with cuda.using_allocator(allocator):
        yield
