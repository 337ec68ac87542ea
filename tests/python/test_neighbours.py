"""Real PyTorch, CuPy, Numba and cuda.core, on a real GPU. Each exchange happens while a slow kernel is pending."""

import ctypes

import numpy as np
import pytest

import cushare
import driver
from support import elsewhere, ints, live, same, values

pytestmark = pytest.mark.gpu
SLOW = 100_000_000
COUNT = 1000


class Torch:
    def __init__(self):
        self.module = pytest.importorskip("torch")
        self.stream, self.wrap = self.module.cuda.Stream, self.module.cuda.ExternalStream
        self.using = self.module.cuda.stream
        self.imports = {"dlpack": self.module.from_dlpack, "interface": self.module.as_tensor}

    def upload(self, data):
        return self.module.from_numpy(data).cuda()

    def download(self, array):
        return array.cpu().numpy()

    def current(self):
        return self.module.cuda.current_stream().cuda_stream

    def address(self, array):
        return array.data_ptr()


class CuPy:
    def __init__(self):
        self.module = pytest.importorskip("cupy")
        self.upload, self.download = self.module.asarray, self.module.asnumpy
        self.imports = {"dlpack": self.module.from_dlpack, "interface": self.module.asarray}
        self.wrap = self.module.cuda.ExternalStream

    def stream(self):
        return self.module.cuda.Stream(non_blocking=True)

    def using(self, stream):
        return stream

    def current(self):
        return self.module.cuda.get_current_stream().ptr

    def address(self, array):
        return array.data.ptr


@pytest.fixture(scope="module", autouse=True)
def thread_restored():
    """These libraries leave the primary context current."""
    with cushare.Context.primary(0):
        yield


@pytest.fixture(params=[Torch, CuPy])
def library(request):
    """With its kernels loaded, since a first launch waits for every stream and would hide a missing wait."""
    made = request.param()
    array = made.upload(ints(COUNT))
    array += 1
    made.download(array + 1)
    return made


@pytest.fixture(params=["default stream", "own stream"])
def their_stream(request, library):
    if request.param == "default stream":
        yield
    else:
        with library.using(library.stream()):
            library.download(library.upload(ints(COUNT)) + 1)
            yield


def slow_down(ctx, kernels, stream):
    driver.launch(ctx.handle, kernels.spin, stream, ctypes.c_uint64(SLOW))


def test_their_array_is_a_kernel_argument(ctx, kernels, library, their_stream):
    array = library.upload(ints(COUNT))
    slow_down(ctx, kernels, library.current())
    array += 10
    out = ctx.alloc(4 * COUNT)
    kernels.add_to(array, out, 1, COUNT)
    assert driver.is_busy(ctx.handle, library.current())
    same(values(out), ints(COUNT, 11))

    kernels.spin.launch(1, 1, SLOW)
    kernels.add_to(out, array, 100, COUNT)
    same(library.download(array), ints(COUNT, 111))


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_our_buffer_is_their_array(ctx, kernels, library, their_stream, protocol):
    buffer = ctx.upload(ints(COUNT)).view(np.int32, (10, -1))
    kernels.spin.launch(1, 1, SLOW)
    kernels.add_to(buffer, buffer, 10, COUNT)
    assert not ctx.current_stream().is_done()
    array = library.imports[protocol](buffer)
    assert library.address(array) == buffer.address
    buffer.close()
    same(library.download(array + 1), ints(COUNT, 11).reshape(10, -1))
    assert live()["buffers"] == 1


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_what_they_write_to_our_buffer_comes_back(ctx, kernels, library, their_stream, protocol):
    buffer = ctx.upload(ints(COUNT))
    array = library.imports[protocol](buffer)
    slow_down(ctx, kernels, library.current())
    array += 10
    buffer.use_on(ctx.borrow_stream(library.current()))
    same(values(buffer), ints(COUNT, 10))


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_pytorch_can_drop_our_memory_with_work_pending(ctx, kernels, protocol):
    library = Torch()
    with library.using(library.stream()):
        library.download(library.upload(ints(COUNT)) + 1)
        array = library.imports[protocol](ctx.upload(ints(COUNT)))
        slow_down(ctx, kernels, library.current())
        result = array + 1
        del array
        others = [ctx.upload(ints(COUNT, -COUNT)) for _ in range(4)]
        same(library.download(result), ints(COUNT, 1))
        assert others


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_streams_in_both_directions(ctx, kernels, library):
    array, theirs, ours = library.upload(ints(COUNT)), library.stream(), ctx.stream()
    ctx.synchronize(), library.download(array)
    address = np.uint64(library.address(array))
    for step, (mine, yours) in enumerate([(ctx.borrow_stream(theirs), theirs), (ours, library.wrap(ours.handle))]):
        with mine, library.using(yours):
            assert library.current() == ctx.current_stream().handle
            kernels.spin.launch(1, 1, SLOW)
            kernels.add_to(address, address, 10, COUNT)
            same(library.download(array + 1), ints(COUNT, 10 * step + 11))


def test_a_strided_gpu_array_is_refused(kernels, library):
    with pytest.raises(cushare.InvalidArgumentError, match="contiguous"):
        kernels.store.launch(1, 1, library.upload(ints(6).reshape(2, 3)).T, 1)


def test_pytorch_tensors_on_the_cpu_go_in_and_out(ctx):
    torch = Torch().module
    data = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3).T
    buffer = ctx.upload(data)
    assert torch.equal(torch.from_dlpack(buffer).cpu(), data)
    assert torch.equal(buffer.download(torch.empty((3, 2), dtype=torch.bfloat16, pin_memory=True)), data)
    assert buffer.view(torch.int16).layout.element == "int16"
    with pytest.raises(cushare.InvalidArgumentError, match="resolve_neg"):
        ctx.upload(torch.tensor([1 + 2j]).conj().imag)


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
@pytest.mark.parametrize("import_on_the_lane", [False, True])
def test_a_pytorch_body_is_captured(ctx, kernels, protocol, import_on_the_lane):
    library = Torch()
    torch, table = library.module, library.upload(ints(8, 100))

    def body(lane):
        def arrays():
            return [library.imports[protocol](buffer) for buffer in (lane.input, lane.output)]

        early = None if import_on_the_lane else arrays()
        kernels.add_to(table, lane.output, 0, 8)
        with library.using(library.wrap(lane.stream.handle)):
            source, target = early or arrays()
            torch.add(source, target, out=target)

    pipeline = cushare.Pipeline(ctx, body, lanes=1)
    for start in range(5):
        same(pipeline.run(ints(8, start), ints(8)), ints(8, start) + ints(8, 100))
    stats = pipeline.stats()
    assert stats.graph_hits > 0 and stats.failed_captures == 0, stats


def test_numba_inside_our_guard_and_we_inside_its(ctx, kernels, monkeypatch):
    # Numba's CUDA target still uses this name, which NumPy has dropped.
    monkeypatch.setattr(np, "row_stack", np.vstack, raising=False)
    cuda = pytest.importorskip("numba.cuda")

    @cuda.jit
    def double(array):
        array[cuda.grid(1)] *= 2

    def work():
        buffer = ctx.upload(ints(32))
        with ctx:
            kernels.spin.launch(1, 1, SLOW)
            kernels.add_to(buffer, buffer, 1, 32)
            array = cuda.as_cuda_array(buffer)
            double[1, 32, array.stream](array)
            same(array.copy_to_host(), ints(32, 1) * 2)
        assert driver.current() is None
        with cuda.gpus[0]:
            assert cushare.Context.current() == ctx
            array = cuda.to_device(ints(32), stream=cuda.stream())
            kernels.spin.launch(1, 1, SLOW)
            kernels.add_to(array, array, 5, 32)
            same(array.copy_to_host(), ints(32, 5))
            assert driver.current() == ctx.handle

    elsewhere(work)


def test_cuda_core_inside_our_guard_and_we_inside_its(ctx, kernels):
    core = pytest.importorskip("cuda.core")

    def work():
        device, ours = core.Device(0), ctx.stream()
        with ctx:
            device.set_current()
            kernels.spin.launch(1, 1, 0)
            with ours:
                kernels.spin.launch(1, 1, SLOW)
            device.create_stream(ours).sync()
            assert ours.is_done()
        assert driver.current() is None

        device.set_current()
        theirs, pinned = device.create_stream(), ctx.alloc_pinned(4)
        view = pinned.view(np.int32)
        assert cushare.Context.current() == ctx
        with ctx.borrow_stream(theirs):
            kernels.spin.launch(1, 1, SLOW)
            kernels.store.launch(1, 1, pinned, 42)
        theirs.sync()
        assert view[0] == 42 and driver.current() == ctx.handle

    elsewhere(work)
