"""A body of CuPy expressions under capture: with a stand-in for CuPy on the simulator, and with CuPy on a GPU."""

import contextlib
import sys
import types

import numpy as np
import pytest

import cushare
from support import ints, same, values, warning_about


class PooledCuda:
    """The part of `cupy.cuda` that the SDK calls. Its own pool gives every array the same block."""

    def __init__(self, ctx):
        self.ctx = ctx
        self.block = ctx.alloc(1024)
        ctx.synchronize()
        self.allocator = lambda _nbytes: self.block
        self.stream = None

    def get_allocator(self):
        return self.allocator

    @contextlib.contextmanager
    def using_allocator(self, allocator):
        usual, self.allocator = self.allocator, allocator
        try:
            yield
        finally:
            self.allocator = usual

    def get_current_stream(self):
        return types.SimpleNamespace(ptr=self.stream)

    def UnownedMemory(self, address, nbytes, owner, device):
        assert device == self.ctx.device
        return types.SimpleNamespace(address=address, owner=owner)

    def MemoryPointer(self, memory, offset):
        return memory


@pytest.fixture
def cuda(ctx):
    with pytest.MonkeyPatch.context() as patch:
        made = PooledCuda(ctx)
        patch.setitem(sys.modules, "cupy", types.SimpleNamespace(cuda=made))
        yield made
    vars(made).clear()


def body_with_a_temporary(cuda, kernels, *, stream=None):
    def body(lane):
        cuda.stream = lane.stream.handle if stream is None else stream
        count = lane.shape[0]
        temporary = cuda.allocator(4 * count)
        kernels.add_to(lane.input, np.uint64(temporary.address), 1, count)
        kernels.add_to(np.uint64(temporary.address), lane.output, 10, count)

    return body


@pytest.mark.simulator
def test_a_graphs_temporaries_are_not_in_cupys_pool(ctx, kernels, cuda):
    usual = cuda.allocator
    with cushare.Pipeline(ctx, body_with_a_temporary(cuda, kernels), lanes=1) as pipeline:
        pipeline.warm_up(ints(8), ints(8))
        pipeline.run(ints(8, 1), ints(8))
        cushare.drain()
        cuda.block.write(ints(256))
        bystanders = [ctx.upload(ints(8)) for _ in range(4)]
        ctx.synchronize()
        hits = pipeline.stats().graph_hits
        same(pipeline.run(ints(8, 500), ints(8)), ints(8, 511))
        assert pipeline.stats().graph_hits == hits + 1
    same(values(cuda.block), ints(256))
    for bystander in bystanders:
        same(values(bystander), ints(8))
    assert cuda.allocator is usual


@pytest.mark.simulator
def test_cupy_arrays_on_another_stream_refuse_the_graph(ctx, kernels, cuda, caplog):
    with cushare.Pipeline(ctx, body_with_a_temporary(cuda, kernels, stream=0), lanes=1) as pipeline:
        for start in range(5):
            same(pipeline.run(ints(8, start), ints(8)), ints(8, start + 11))
        assert pipeline.stats().graphs == 0
    warning_about(caplog, "CuPy arrays on another stream")


@pytest.fixture
def cupy(ctx):
    with ctx:
        yield pytest.importorskip("cupy")


@pytest.mark.gpu
def test_a_replay_leaves_other_cupy_arrays_alone(ctx, cupy):
    def body(lane):
        with cupy.cuda.Stream.from_external(lane.stream):
            cupy.add(cupy.from_dlpack(lane.input) * 2, 1, out=cupy.from_dlpack(lane.output))

    with cushare.Pipeline(ctx, body, lanes=1) as pipeline:
        for start in range(8):
            cupy.get_default_memory_pool().free_all_blocks()
            bystanders = [cupy.zeros(1000, np.int32) for _ in range(8)]
            cupy.cuda.Device().synchronize()
            same(pipeline.run(ints(1000, start), ints(1000)), ints(1000, start) * 2 + 1)
            assert not any(array.any() for array in bystanders)
        assert pipeline.stats().graph_hits >= 5, pipeline.stats()


@pytest.mark.gpu
def test_an_array_that_cupy_uploads_in_the_body_stays_right(ctx, cupy, caplog):
    def body(lane):
        with cupy.cuda.Stream.from_external(lane.stream):
            count = lane.shape[0]
            cupy.add(cupy.from_dlpack(lane.input), cupy.asarray(ints(count) * count), out=cupy.from_dlpack(lane.output))

    with cushare.Pipeline(ctx, body, lanes=1) as pipeline:
        for count in [40, 48, 56] * 6:
            same(pipeline.run(ints(count), ints(count)), ints(count) * (count + 1))
    warning_about(caplog, "runs without a graph")
