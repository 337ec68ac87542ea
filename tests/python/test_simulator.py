"""The simulator's controls, as a user's own tests reach them."""

import ctypes
import struct

import numpy as np
import pytest

import cushare
import driver
from support import ints, live, own_process, python, same, values

pytestmark = pytest.mark.simulator
INVALID_VALUE = 1


def test_a_held_stream_does_no_work_until_it_is_resumed(ctx, kernels):
    simulator, pinned = cushare.Simulator(), ctx.alloc_pinned(4)
    word = pinned.view(np.int32)
    word[0] = 0
    with ctx.stream() as stream:
        simulator.hold(stream)
        kernels.store.launch(1, 1, pinned, 5)
    same(values(ctx.upload(ints(4))), ints(4))
    assert not stream.is_done() and word[0] == 0
    simulator.resume(stream)
    stream.synchronize()
    assert word[0] == 5


def test_the_nth_call_fails_with_a_typed_error_and_the_next_works(ctx, kernels):
    simulator, buffer = cushare.Simulator(), ctx.upload(ints(4))
    before = simulator.call_count("cuLaunchKernel")
    simulator.fail_call("cuLaunchKernel", 2, INVALID_VALUE)
    kernels.add_to(buffer, buffer, 1, 4)
    with pytest.raises(cushare.DriverError, match="cuLaunchKernel") as raised:
        kernels.add_to(buffer, buffer, 10, 4)
    assert (raised.value.call, raised.value.code) == ("cuLaunchKernel", INVALID_VALUE)
    kernels.add_to(buffer, buffer, 100, 4)
    same(values(buffer), ints(4, 101))
    assert simulator.call_count("cuLaunchKernel") == before + 3
    simulator.fail_call("cuLaunchKernel", 1, INVALID_VALUE)
    assert simulator.clear_failures() == 1


def test_a_race_behind_the_sdks_back_is_logged(ctx, kernels):
    buffer = ctx.alloc(4)
    ctx.synchronize()
    with driver.foreign_stream(ctx.handle) as first, driver.foreign_stream(ctx.handle) as second:
        for stream in (first, second):
            driver.launch(ctx.handle, kernels.store, stream, ctypes.c_uint64(buffer.address), ctypes.c_uint(1))
        with ctx:
            driver.call("cuCtxSynchronize")
    assert any("race" in violation for violation in cushare.Simulator().take_violations())


@own_process()
def test_device_memory_can_be_capped_and_counted():
    simulator, ctx = cushare.Simulator(), cushare.Context.primary(0)
    simulator.set_device_memory(0, 64 << 20)
    with pytest.raises(cushare.OutOfMemoryError, match=str(64 << 20)):
        ctx.alloc(65 << 20)
    before = simulator.counts().device_allocations
    with ctx.alloc(1 << 20):
        assert simulator.counts().device_allocations == before + 1
    assert live() == {} and simulator.counts().device_allocations == before


PLAIN = 'extern "C" __global__ void plain(int* out) { *out = 7; }\n'
LACKING = {
    "textures": "__global__ void k(float* out, cudaTextureObject_t t) { *out = tex2D<float>(t, 0, 0); }",
    "tensor copies": """__global__ void k(void* map) {
        asm volatile("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {%1}], [%1];"
                     :: "l"(map), "r"(0)); }""",
    "wgmma": '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }',
    "clusters": "__global__ void __cluster_dims__(2, 1, 1) k() {}",
    "malloc": "__global__ void k(void** out) { *out = malloc(4); }",
    "recursion": """__device__ __noinline__ int f(int n) { return n < 2 ? n : f(n - 1) * f(n - 2); }
        __global__ void k(int* out) { *out = f(*out); }""",
    "through a pointer": "__global__ void k(void (*f)()) { f(); }",
    "surfaces": """__device__ __noinline__ void f(cudaSurfaceObject_t s) { surf1Dwrite(1, s, 0); }
        __global__ void k(cudaSurfaceObject_t s) { f(s); }""",
    "larger": "__device__ int big[1 << 24]; __global__ void k(int* out) { *out = big[*out]; }",
    "initial value": """__device__ void f() {} __device__ void (*table[])() = {f};
        __global__ void before(void** out) { *out = (void*)table[0]; }
        __global__ void k(void** out) { *out = (void*)table[0]; }""",
}


@pytest.mark.parametrize("feature", LACKING)
def test_what_it_lacks_fails_only_the_kernel_that_uses_it(ctx, feature):
    module, out = ctx.compile(f"{LACKING[feature]}\n{PLAIN}"), ctx.alloc(4)
    with pytest.raises(cushare.CompileError, match=feature):
        module.kernel("k")
    module.kernel("plain").launch(1, 1, out)
    same(values(out), [7])


def test_an_instruction_that_does_not_exist_fails_the_module_as_on_a_gpu(ctx):
    with pytest.raises(cushare.CompileError, match="PTX has no instruction `addd`"):
        ctx.compile(PLAIN + '__global__ void k() { asm volatile("addd.u32 %r1, 1, 1;"); }')


@pytest.mark.parametrize("call", ["cuMemsetD8_v2", "cuMemsetD16_v2", "cuMemsetD32_v2", "cuMemcpyAsync"])
def test_a_write_to_pinned_memory_that_the_driver_waits_for_is_done_on_return(ctx, call):
    size = 1 << 22
    source, target = ctx.alloc_pinned(size), ctx.alloc_pinned(size)
    source.view(np.uint8)[:], target.view(np.uint8)[:] = 0, 1
    width = {"cuMemsetD16_v2": 2, "cuMemsetD32_v2": 4}.get(call, 1)
    last = ctypes.c_uint8.from_address(target.address + size - 1)
    with ctx:
        driver.call(call, target.address, source.address if call == "cuMemcpyAsync" else 0, size // width, 0)
        assert last.value == 0


@pytest.mark.parametrize(
    ("visible", "outcome"),
    [
        ("0", "0 [1]"),
        ("1,0", "0 [2, 1]"),
        ("1,7,0", "0 [2]"),
        ("GPU-63757368-6172-6520-7369-6d2047505501", "0 [2]"),
        ("", "100 []"),
        ("-1", "100 []"),
    ],
)
def test_cuda_visible_devices_hides_and_renumbers(visible, outcome):
    program = """
import ctypes, cushare
cuda, bus, buses = ctypes.CDLL(cushare.simulator_path()), ctypes.c_int(), []
code = cuda.cuInit(0)
while cuda.cuDeviceGetAttribute(ctypes.byref(bus), 33, len(buses)) == 0:
    buses.append(bus.value)
print(code, buses)"""
    done = python("-c", program, CUDA_VISIBLE_DEVICES=visible)
    assert done.stdout.strip() == outcome, done.stderr


def test_a_launch_that_may_overlap_the_one_before_is_a_plain_launch(ctx, kernels):
    programmatic_stream_serialization = 6
    attribute = (ctypes.c_uint64 * 9)(programmatic_stream_serialization, 1)
    buffer = ctx.alloc(4)
    ctx.synchronize()
    arguments = [ctypes.c_uint64(buffer.address), ctypes.c_uint(5)]
    pointers = (ctypes.c_void_p * 2)(*map(ctypes.addressof, arguments))
    with driver.foreign_stream(ctx.handle) as stream, ctx:
        configuration = struct.pack("7IPPI4x", *[1] * 6, 0, stream, ctypes.addressof(attribute), 1)
        driver.call("cuLaunchKernelEx", configuration, kernels.store.handle, pointers, None)
        same(driver.read(ctx.handle, buffer.address, 1, stream), [5])
