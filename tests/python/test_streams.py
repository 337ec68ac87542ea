"""Each thread's and task's stream, waiting, and the GIL."""

import asyncio
import ctypes
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cushare
import driver
from support import PATIENCE, Gate, elsewhere, ints, on_threads, python, same, values, wait_until


def check_stream_per_thread(ctx, other):
    first = ctx.current_stream().handle
    assert ctx.current_stream().handle == first
    assert elsewhere(lambda: ctx.current_stream().handle) != first
    with other:
        assert other.current_stream().handle != first
    assert ctx.current_stream().handle == first


@pytest.mark.simulator
def test_stream_per_thread(ctx):
    check_stream_per_thread(ctx, cushare.Context.primary(1))


def test_stream_per_thread_with_a_detour_on_one_device(ctx, other):
    check_stream_per_thread(ctx, other)


def test_stream_per_task(ctx):
    async def task(stream):
        with stream:
            for _ in range(5):
                await asyncio.sleep(0)
                assert ctx.current_stream().handle == stream.handle

    async def bystander(own):
        for _ in range(5):
            await asyncio.sleep(0)
            assert ctx.current_stream() == own

    async def main():
        await asyncio.gather(task(ctx.stream()), task(ctx.stream()), bystander(ctx.current_stream()))

    asyncio.run(main())
    with ctx.stream():
        asyncio.run(main())


def test_work_goes_to_the_tasks_stream(ctx, gate):
    stream, own = ctx.stream(), ctx.current_stream()
    with stream:
        gate.stall()
        assert driver.current() == ctx.handle
    assert driver.is_busy(ctx.handle, stream.handle)
    own.synchronize()


def test_a_thread_started_inside_a_stream_block_has_its_own_stream(ctx):
    with ctx.stream() as stream:
        assert elsewhere(ctx.current_stream) != stream


def test_a_child_task_keeps_the_stream_after_its_parent_closes_it(ctx):
    async def child():
        return ctx.current_stream().handle

    async def main():
        with ctx.stream() as stream:
            handle, task = stream.handle, asyncio.create_task(child())
        stream.close()
        assert await task == handle

    asyncio.run(main())


def test_the_innermost_block_wins_among_threads_and_tasks(ctx):
    outer, middle, inner = ctx.stream(), ctx.stream(), ctx.stream()

    def in_a_thread():
        assert ctx.current_stream() == middle
        with inner:
            assert ctx.current_stream() == inner
        assert ctx.current_stream() == middle

    async def main():
        assert ctx.current_stream() == outer
        with middle:
            await asyncio.to_thread(in_a_thread)
        assert ctx.current_stream() == outer

    with outer:
        asyncio.run(main())


def test_tasks_have_their_own_streams_when_asyncio_is_imported_late():
    code = """
import sys, cushare
ctx = cushare.Context.primary(0)
with ctx.stream():
    assert "asyncio" not in sys.modules
import asyncio
async def task():
    with ctx.stream() as stream:
        await asyncio.sleep(0)
        assert ctx.current_stream() == stream
async def main():
    await asyncio.gather(task(), task())
asyncio.run(main())
"""
    result = python("-c", code, CUSHARE_DRIVER="sim")
    assert result.returncode == 0, result.stderr


def test_a_stream_block_leaves_other_contexts_streams_alone(ctx, other):
    with ctx.stream() as outer, other.stream() as inner:
        assert (ctx.current_stream(), other.current_stream()) == (outer, inner)


def test_set_current_stream_lasts_until_the_block_ends(ctx):
    def work():
        first, second, third = ctx.stream(), ctx.stream(), ctx.stream()
        ctx.set_current_stream(first)
        with second:
            ctx.set_current_stream(third)
            assert ctx.current_stream() == third
        assert ctx.current_stream() == first
        ctx.set_current_stream(ctx.thread_stream(0))
        assert ctx.current_stream() == ctx.thread_stream(0) != ctx.thread_stream(2)

    elsewhere(work)


def test_set_current_stream_in_a_task_is_that_tasks_alone(ctx, other):
    async def task():
        stream = ctx.stream()
        ctx.set_current_stream(stream)
        await asyncio.sleep(0)
        assert ctx.current_stream() == stream
        with pytest.raises(cushare.WrongContextError):
            ctx.set_current_stream(other.stream())

    async def main():
        own = ctx.current_stream()
        await asyncio.gather(task(), task())
        assert ctx.current_stream() == own

    asyncio.run(main())


def test_events_order_streams_and_measure_time(ctx, kernels):
    start, end = ctx.event(timing=True), ctx.event(timing=True)
    start.record()
    kernels.spin.launch(1, 1, 5_000_000)
    end.record()
    other = ctx.stream()
    other.wait_event(end)
    other.synchronize()
    assert end.is_done()
    assert start.elapsed_ms(end) >= 4


def test_awaiting_blocks_no_thread_and_can_be_cancelled(ctx, gate):
    async def main():
        stream, event = ctx.stream(), ctx.event()
        with stream:
            gate.stall()
            event.record()
        waits = [asyncio.ensure_future(wait) for wait in (stream, event, stream.finished())]
        done, _ = await asyncio.wait(waits, timeout=0.05)
        assert not done
        waits.pop().cancel()
        gate.open()
        await asyncio.wait_for(asyncio.gather(*waits), PATIENCE)
        assert not driver.is_busy(ctx.handle, stream.handle)

    asyncio.run(main())


def test_several_event_loops_wait_at_once(ctx, kernels):
    async def main():
        for _ in range(5):
            kernels.spin.launch(1, 1, 500_000)
            await ctx.current_stream()
            assert not driver.is_busy(ctx.handle, ctx.current_stream().handle)

    on_threads(3, lambda _: asyncio.run(main()))


def test_gil(ctx, kernels):
    """A thread that waits in the driver with the GIL held deadlocks anything that needs the GIL to finish work."""
    holding = ctypes.PyDLL(driver.library()._name)
    stop = threading.Event()

    def neighbour():
        with ctx:
            while not stop.is_set():
                assert holding.cuCtxSynchronize() == 0

    async def wait_often():
        with ctx.stream() as stream:
            for _ in range(10):
                kernels.spin.launch(1, 1, 1_000_000)
                await stream

    async def main():
        ticks, waits = 0, asyncio.gather(*(wait_often() for _ in range(3)))
        while not waits.done():
            await asyncio.sleep(0)
            ticks += 1
        await waits
        return ticks

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(neighbour)
        try:
            assert asyncio.run(main()) > 1
        finally:
            stop.set()
        running.result()


def test_long_wait(ctx, kernels, gate):
    pipeline = cushare.Pipeline(ctx, kernels.adder(1), lanes=2)
    slow = ctx.stream()
    with slow:
        gate.stall()
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(slow.synchronize)
        wait_until(waiter.running)
        for count in list(range(1, 11)) * 5:
            same(pipeline.run(ints(count), np.empty(count, np.int32)), ints(count, 1))
            same(values(ctx.upload(ints(count))), ints(count))
            ctx.alloc_pinned(count), ctx.event(), ctx.stream()
        assert not waiter.done() and driver.is_busy(ctx.handle, slow.handle)
        gate.open()


@pytest.mark.simulator
def test_a_wait_on_a_crowded_stream_leaves_out_later_work(ctx, kernels, gate):
    simulator, stream, later = cushare.Simulator(), ctx.stream(), Gate(ctx, kernels)
    # Once its handle is known, each launch gets an event, and past 64 of them the newest is recorded again.
    handle, returned = stream.handle, threading.Event()
    with stream:
        gate.stall()
        for _ in range(100):
            kernels.spin.launch(1, 1, 0)
    cushare.drain()
    queries = simulator.call_count("cuEventQuery")

    def add_later_work():
        wait_until(lambda: simulator.call_count("cuEventQuery") > queries + 100)
        with stream:
            later.stall()
        gate.open()
        try:
            return returned.wait(PATIENCE / 4) and driver.is_busy(ctx.handle, handle)
        finally:
            later.close()

    with ThreadPoolExecutor(1) as pool:
        in_time = pool.submit(add_later_work)
        stream.synchronize()
        returned.set()
        assert in_time.result()


def test_a_launch_into_a_full_queue_lets_other_threads_run(ctx, kernels, gate):
    launched = 0

    def flood():
        nonlocal launched
        gate.stall()
        for _ in range(5000):
            kernels.spin.launch(1, 1, 0)
            launched += 1
        ctx.current_stream().synchronize()

    def has_stopped():
        before = launched
        return not finished.wait(0.1) and launched == before > 0

    finished = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        flooding = pool.submit(flood)
        # With the GIL held in the driver, this thread would not run until the gate gave up, long after the deadline.
        wait_until(has_stopped)
        assert not flooding.done()
        gate.open()
        flooding.result()


def test_a_short_call_keeps_the_gil(ctx, kernels):
    buffer, turns, go = ctx.alloc(4), [], threading.Lock()

    def short_calls():
        with ctx, ctx.current_stream():
            kernels.store.launch(1, 1, buffer, 1)
            ctx.alloc(256)

    for _ in range(3):
        short_calls()
    buffer.download()
    interval = sys.getswitchinterval()
    go.acquire()
    rival = threading.Thread(target=lambda: (go.acquire(), turns.append("rival")))
    rival.start()
    sys.setswitchinterval(PATIENCE)
    try:
        go.release()
        sum(range(1_000_000))
        for _ in range(20):
            short_calls()
        turns.append("caller")
    finally:
        sys.setswitchinterval(interval)
    rival.join()
    assert turns == ["caller", "rival"]


@pytest.mark.parametrize("wait", ["stream", "event", "context", "download", "pinned", "drain", "run", "lane"])
def test_ctrl_c_interrupts_a_long_wait(ctx, kernels, gate, wait):
    pipeline = cushare.Pipeline(ctx, lambda lane: (gate.stall(), kernels.adder(1)(lane)), lanes=1)
    buffer, pinned, event, stream = ctx.alloc(4), ctx.alloc_pinned(4), ctx.event(), ctx.current_stream()
    gate.stall()
    kernels.store.launch(1, 1, buffer, 7)
    buffer.copy_to_pinned(pinned)
    event.record()
    lease = pipeline.acquire(ints(1), ints(1)) if wait == "lane" else None
    waits = {
        "stream": stream.synchronize,
        "event": event.synchronize,
        "context": ctx.synchronize,
        "download": buffer.download,
        "pinned": pinned.view,
        "drain": lambda: (buffer.close(), cushare.drain()),
        "run": lambda: pipeline.run(ints(1), ints(1)),
        "lane": lambda: pipeline.acquire(ints(1), ints(1)),
    }
    ctrl_c = threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        ctrl_c.start()
        waits[wait]()
    assert driver.is_busy(ctx.handle, stream.handle)
    gate.open()
    if lease:
        lease.close()
    same(pipeline.run(ints(3), ints(3)), ints(3, 1))
    same(pinned.view(np.int32), [7])


def test_reused_stream(ctx, gate):
    stalled, waiter = ctx.stream(), ctx.stream()
    with stalled:
        gate.stall()
    waiter.wait_stream(stalled)
    waiter.close()
    assert ctx.stream().is_done()
    gate.open()
