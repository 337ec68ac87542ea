"""DLPack, `__cuda_array_interface__` and `__cuda_stream__`, against a library played through ctypes."""

import ctypes
import weakref

import numpy as np
import pytest

import cushare
import driver
from support import ints, live, same, values


class Described:
    """An array that has only `__cuda_array_interface__`."""

    def __init__(self, address, count, **changes):
        described = {"version": 3, "data": (address, False), "shape": (count,), "typestr": "<i4"}
        self.__cuda_array_interface__ = described | changes


class Packed:
    """An array that has only DLPack."""

    def __init__(self, buffer):
        self.__dlpack__, self.__dlpack_device__ = buffer.__dlpack__, buffer.__dlpack_device__


class PackedUnversioned:
    """It answers with the unversioned capsule, as DLPack 1 allows."""

    def __init__(self, buffer):
        self.__dlpack__ = lambda stream, max_version, copy: buffer.__dlpack__(stream=stream)
        self.__dlpack_device__ = buffer.__dlpack_device__


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, ctypes.c_void_p)),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


USED = b"used_dltensor_versioned"


def consume(buffer, stream):
    """Takes a tensor over as a consumer does. Its deleter is then the caller's to call, which drops the GIL."""
    capsule = ctypes.py_object(buffer.__dlpack__(stream=stream, max_version=(1, 0)))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    managed = Versioned.from_address(pointer(capsule, b"dltensor_versioned"))
    ctypes.pythonapi.PyCapsule_SetName(capsule, USED)
    return managed


@pytest.fixture
def theirs(ctx):
    """The address of 8 ints that another library allocated, and its stream."""
    data = ints(8)
    with ctx:
        address = driver.made("cuMemAlloc_v2", 32)
        driver.call("cuMemcpyHtoD_v2", address, data.ctypes.data, 32)
        driver.call("cuCtxSynchronize")
    with driver.foreign_stream(ctx.handle) as stream:
        yield address, stream
    with ctx:
        driver.call("cuMemFree_v2", address)


def add_by_hand(ctx, kernels, stream, source, target, amount):
    arguments = ctypes.c_uint64(source), ctypes.c_uint64(target), ctypes.c_int(amount), ctypes.c_int(8)
    driver.launch(ctx.handle, kernels.add, stream, *arguments, block=8)


def test_a_launch_comes_after_the_arrays_stream_and_before_its_later_work(ctx, kernels, theirs, gate):
    address, stream = theirs
    gate.stall_foreign(stream)
    add_by_hand(ctx, kernels, stream, address, address, 10)
    array = Described(address, 8, stream=stream)
    kernels.add_to(array, array, 100, 8)
    assert driver.is_busy(ctx.handle, ctx.current_stream().handle)
    gate.open()
    same(driver.read(ctx.handle, address, 8, stream), ints(8, 110))

    gate.word.value = 0
    gate.stall()
    kernels.add_to(array, array, 100, 8)
    assert driver.is_busy(ctx.handle, stream)
    gate.open()
    same(driver.read(ctx.handle, address, 8, stream), ints(8, 210))


def test_a_borrowed_array_is_kept_until_the_gpu_has_finished(ctx, kernels, theirs, gate):
    array, out = Described(theirs[0], 8), ctx.alloc(32)
    alive = weakref.ref(array)
    gate.stall()
    kernels.add_to(array, out, 1, 8)
    del array
    assert cushare.stats() and alive() is not None
    gate.open()
    cushare.drain()
    assert alive() is None
    same(values(out), ints(8, 1))


def test_a_borrowed_array_is_ready_on_every_stream(ctx, kernels, theirs, gate):
    address, stream = theirs
    gate.stall_foreign(stream)
    add_by_hand(ctx, kernels, stream, address, address, 10)
    buffer = ctx.borrow_array(Described(address, 8, stream=stream, shape=(2, 4), data=(address, True)))
    assert (buffer.address, buffer.shape, buffer.is_readonly) == (address, (2, 4), True)
    with ctx.stream() as other:
        out = ctx.alloc(32)
        out.copy_from(buffer)
    assert driver.is_busy(ctx.handle, other.handle)
    gate.open()
    same(values(out), ints(8, 10))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shape": (4,), "strides": (8,)}, "contiguous"),
        ({"shape": (2, 4), "strides": (4, 8)}, "contiguous"),
        ({"typestr": ">i4"}, "byte order"),
        ({"typestr": "|O"}, "typestr"),
        ({"mask": object()}, "mask"),
        ({"stream": 0}, "stream"),
        ({"shape": (-1,)}, "shape"),
        ({"shape": (1 << 62, 4)}, "overflows"),
    ],
)
def test_a_gpu_array_that_would_be_misread_is_refused(ctx, kernels, theirs, changes, cause):
    array = Described(theirs[0], 8, **changes)
    for use in (ctx.borrow_array, lambda array: kernels.store.launch(1, 1, array, 1)):
        with pytest.raises(cushare.InvalidArgumentError, match=cause):
            use(array)


def test_host_and_gpu_arrays_are_not_taken_for_each_other(ctx):
    with pytest.raises(cushare.InvalidArgumentError, match="upload"):
        ctx.borrow_array(ints(4))
    with pytest.raises(cushare.InvalidArgumentError, match="on a GPU"):
        ctx.upload(ctx.alloc(4))
    with pytest.raises(cushare.InvalidArgumentError, match="download"):
        np.asarray(ctx.alloc(4))


@pytest.mark.simulator
def test_an_array_on_another_device_is_refused(kernels):
    with pytest.raises(cushare.WrongContextError, match="device 1"):
        kernels.store.launch(1, 1, Packed(cushare.Context.primary(1).alloc(4)), 1)


@pytest.mark.parametrize("wrap", [Packed, PackedUnversioned])
def test_dlpack_in_both_directions(ctx, kernels, gate, wrap):
    buffer, out = ctx.upload(ints(8).reshape(2, 4)), ctx.alloc(32)
    with ctx.stream():
        gate.stall()
        kernels.add_to(buffer, buffer, 10, 8)
    borrowed = ctx.borrow_array(wrap(buffer))
    assert (borrowed.address, borrowed.layout) == (buffer.address, buffer.layout)
    kernels.add_to(wrap(buffer), out, 1, 8)
    buffer.close()
    gate.open()
    same(values(out), ints(8, 11))


def test_an_array_from_before_dlpack_1_is_refused(ctx):
    old = Packed(ctx.alloc(4))
    old.__dlpack__ = lambda stream: None
    with pytest.raises(cushare.InvalidArgumentError, match=r"DLPack 1 .*max_version.*upgrade its library"):
        ctx.borrow_array(old)


def test_a_dlpack_export_is_ready_on_the_consumers_stream_and_outlives_close(ctx, kernels, theirs, gate):
    buffer, stream = ctx.upload(ints(8).reshape(2, 4)), theirs[1]
    gate.stall()
    kernels.add_to(buffer, buffer, 10, 8)
    managed = consume(buffer.readonly(), stream)
    tensor = managed.tensor
    assert (managed.version[0], managed.flags, tensor.data) == (1, 1, buffer.address)
    assert (tensor.device[:], tensor.dtype[:], tensor.shape[:2], tensor.strides[:2]) == (
        [2, 0],
        [0, 32, 1, 0],
        [2, 4],
        [4, 1],
    )
    assert driver.is_busy(ctx.handle, stream)
    buffer.close()
    gate.open()
    assert live()["buffers"] == 1
    same(driver.read(ctx.handle, tensor.data, 8, stream), ints(8, 10))
    managed.deleter(ctypes.addressof(managed))


def test_an_export_is_not_reused_before_the_consumers_pending_work(ctx, kernels, theirs, gate):
    legacy = 1
    managed = consume(ctx.upload(ints(8, 50)), None)
    address = managed.tensor.data
    gate.stall_foreign(legacy)
    add_by_hand(ctx, kernels, legacy, address, theirs[0], 1)
    managed.deleter(ctypes.addressof(managed))
    others = [ctx.upload(ints(8)) for _ in range(4)]
    assert address not in [other.address for other in others]
    gate.open()
    same(driver.read(ctx.handle, theirs[0], 8, legacy), ints(8, 51))


def test_dlpack_refuses_what_it_cannot_give(ctx):
    buffer = ctx.alloc(4)
    for options in ({"copy": True}, {"dl_device": (1, 0)}):
        with pytest.raises(BufferError):
            buffer.__dlpack__(**options)
    with pytest.raises(BufferError, match="read-only"):
        buffer.readonly().__dlpack__()
    with pytest.raises(cushare.InvalidArgumentError, match="stream"):
        buffer.__dlpack__(stream=-2)


def test_the_array_interface_names_a_stream_with_finished_data_and_outlives_close(ctx, kernels, gate):
    buffer = ctx.upload(ints(8)).view(np.int32, (4, 2))
    with ctx.stream():
        gate.stall()
        kernels.add_to(buffer, buffer, 10, 8)
    described = buffer.__cuda_array_interface__
    stream, address = described.pop("stream"), buffer.address
    assert described == {"version": 3, "data": (address, False), "shape": (4, 2), "typestr": "<i4", "strides": None}
    assert driver.is_busy(ctx.handle, stream)
    buffer.close()
    gate.open()
    assert live()["buffers"] == 1
    same(driver.read(ctx.handle, address, 8, stream), ints(8, 10))


def test_untyped_empty_and_bfloat16_buffers_describe_themselves(ctx):
    assert ctx.alloc(6).__cuda_array_interface__["typestr"] == "|u1"
    assert ctx.alloc(0).__cuda_array_interface__["data"] == (0, False)
    halves = ctx.alloc(6).view("bfloat16")
    assert not hasattr(halves, "__cuda_array_interface__")
    assert ctx.borrow_array(Packed(halves)).layout == cushare.Layout(cushare.ElementType.BFLOAT16, (3,))


@pytest.mark.parametrize("export", [Packed, lambda buffer: Described(0, 0, **buffer.__cuda_array_interface__)])
def test_a_lanes_buffers_are_exported_under_capture_too(ctx, kernels, export):
    def body(lane):
        kernels.add_to(export(lane.input), export(lane.output), 1, lane.shape[0])

    pipeline = cushare.Pipeline(ctx, body, lanes=1)
    for start in range(5):
        same(pipeline.run(ints(8, start), ints(8)), ints(8, start + 1))
    stats = pipeline.stats()
    assert stats.graph_hits > 0 and stats.failed_captures == 0


def test_the_stream_protocol_in_both_directions(ctx, theirs):
    class Theirs:
        def __cuda_stream__(self):
            return 0, theirs[1]

    stream = ctx.stream()
    assert stream.__cuda_stream__() == (0, stream.handle)
    assert ctx.borrow_stream(Theirs()).handle == theirs[1]
    with pytest.raises(cushare.InvalidArgumentError, match="`handle`"):
        ctx.borrow_stream("default")


def test_an_export_that_is_collected_inside_a_body_still_waits_for_its_consumer(ctx, kernels, gate):
    held, copy = [ctx.upload(ints(4))], ctx.alloc_pinned(16)
    described = held[0].__cuda_array_interface__
    address, _ = described["data"]
    ctx.borrow_stream(described["stream"]).synchronize()

    def body(lane):
        held.clear()
        kernels.adder(1)(lane)

    with cushare.Pipeline(ctx, body, lanes=1) as pipeline:
        gate.stall_foreign(0)
        with ctx:
            target, source, size = ctypes.c_void_p(copy.address), ctypes.c_uint64(address), ctypes.c_size_t(16)
            driver.call("cuMemcpyDtoHAsync_v2", target, source, size, None)
        pipeline.run(ints(4), ints(4))
        overwrites = [ctx.upload(ints(4, 100)) for _ in range(4)]
        assert address not in [buffer.address for buffer in overwrites]
        gate.open()
    ctx.borrow_stream(0).synchronize()
    same(copy.view(np.int32), ints(4))


@pytest.mark.simulator
def test_a_stream_that_the_array_interface_named_lives_as_long_as_the_buffer(ctx):
    buffer = ctx.upload(ints(4))
    named = []
    for stream in [ctx.stream(), ctx.stream()]:
        with stream:
            named.append(buffer.__cuda_array_interface__["stream"])
        ctx.synchronize()
    del stream
    # More than are kept for reuse, and of another priority, so that none of them is one of the two.
    crowd = [ctx.stream(-1) for _ in range(80)]
    crowd.clear()
    buffer.write(ints(4))
    ctx.synchronize()
    cushare.drain()
    with ctx:
        assert [driver.attempt("cuStreamQuery", handle) for handle in named] == [0, 0]


class Copying:
    """A producer that hands over a copy, and says so."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        self.asked_for = copy
        capsule = self.array.__dlpack__(stream=stream, max_version=max_version)
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        Versioned.from_address(pointer(capsule, b"dltensor_versioned")).flags |= 2
        return capsule


def test_a_dlpack_copy_is_read_but_never_written(ctx, kernels):
    same(values(ctx.upload(Copying(ints(4)))), ints(4))
    on_host, on_device = Copying(ints(1)), Copying(ctx.alloc(4))
    with pytest.raises(cushare.InvalidArgumentError, match="exported as a copy"):
        ctx.upload(ints(1)).download(on_host)
    with pytest.raises(cushare.InvalidArgumentError, match="exported as a copy"):
        kernels.store.launch(1, 1, on_device, 7)
    assert on_host.asked_for is False and on_device.asked_for is False
