"""The simulator's controls, as a user's own tests reach them."""

import ctypes

import numpy as np
import pytest

import cushare
import driver
from support import ints, live, own_process, same, values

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
