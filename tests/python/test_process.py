"""What ends the use of a context or of the GPU: a reset, a fault, a fork and exit."""

import asyncio
import os
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cushare
import driver
from support import PATIENCE, Gate, Kernels, ints, live, own_process, python, same, values, wait_until


@own_process()
def test_reset():
    size = 1 << 24 if driver.SIMULATED else 1 << 30
    ctx = cushare.Context.primary(0)
    kernels, buffer, stream = Kernels(ctx), ctx.alloc(size), ctx.stream()
    pipeline = cushare.Pipeline(ctx, kernels.adder(1), lanes=1)
    ctx.synchronize()
    driver.call("cuDevicePrimaryCtxReset_v2", 0)
    for use in (
        buffer.slice(0, 4).download,
        stream.synchronize,
        lambda: kernels.spin.launch(1, 1, 0),
        ctx.__enter__,
        lambda: pipeline.acquire(ints(1), ints(1)),
        lambda: asyncio.run(pipeline.acquire_async(ints(1), ints(1))),
    ):
        with pytest.raises(cushare.ContextLostError):
            use()
    assert cushare.health().state == cushare.Health.CONTEXT_LOST

    again = cushare.Context.primary(0)
    same(values(again.upload(ints(8))), ints(8))
    with again:
        before = driver.free_memory()
        for thing in (pipeline, kernels, buffer, stream, ctx):
            thing.close()
        del use
        assert live() == {}
        assert driver.free_memory() >= before + size // 2
    assert cushare.health().state == cushare.Health.HEALTHY


@own_process(clean=False)
def test_kernel_fault():
    ctx = cushare.Context.primary(0)
    kernels = Kernels(ctx)
    gate, stream, buffer = Gate(ctx, kernels), ctx.stream(), ctx.alloc(4)
    pipeline = cushare.Pipeline(ctx, kernels.adder(1), lanes=2)
    with stream:
        gate.stall()
        kernels.store.launch(1, 1, np.uint64(8), 1)
    awaiting = threading.Event()

    def serve():
        while True:
            same(pipeline.run(ints(4), np.empty(4, np.int32)), ints(4, 1))

    async def await_it():
        asyncio.get_running_loop().call_soon(awaiting.set)
        await stream

    with ThreadPoolExecutor(3) as pool:
        victims = [pool.submit(work) for work in (serve, stream.synchronize, lambda: asyncio.run(await_it()))]
        awaiting.wait(PATIENCE)
        wait_until(lambda: pipeline.stats().graph_hits > 2)
        gate.open()
        errors = [victim.exception(PATIENCE) for victim in victims]
    health = cushare.health()
    assert health.state == cushare.Health.FATAL and "ILLEGAL_ADDRESS" in health.cause
    assert [(type(error), str(error)) for error in errors] == [(cushare.FatalError, health.cause)] * 3
    with pytest.raises(cushare.FatalError, match="restart"):
        cushare.Context.primary(0).alloc(4)
    for thing in (pipeline, buffer, stream, kernels):
        thing.close()
    cushare.drain()
    assert cushare.stats().destructor_errors == 0


def in_child(work):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        try:
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@own_process()
def test_fork_before_use():
    def work():
        same(values(cushare.Context.primary(0).upload(ints(8))), ints(8))

    in_child(work)
    work()


@own_process()
def test_fork():
    ctx = cushare.Context.primary(0)
    pipeline, buffer = cushare.Pipeline(ctx, Kernels(ctx).adder(1), lanes=2), ctx.upload(ints(4))
    stop = threading.Event()

    def busy():
        while not stop.is_set():
            same(pipeline.run(ints(4), np.empty(4, np.int32)), ints(4, 1))
            ctx.upload(ints(4))

    def child():
        for use in (cushare.Context.primary, buffer.download, ctx.__enter__, lambda: pipeline.run(ints(4), ints(4))):
            with pytest.raises(cushare.ForkedError, match="spawn"):
                use()
        assert cushare.health().state == cushare.Health.FORKED
        buffer.close(), pipeline.close()

    with ThreadPoolExecutor(1) as pool, ctx.stream():
        running = pool.submit(busy)
        try:
            for _ in range(10):
                in_child(child)
        finally:
            stop.set()
        running.result()
    same(values(buffer), ints(4))


LEFT_BEHIND = []


def leave_everything_behind():
    ctx = cushare.Context.primary(0)
    kernels = Kernels(ctx)

    def slow_body(lane):
        sum(number for number in range(20_000))
        kernels.adder(1)(lane)

    replayed, direct = cushare.Pipeline(ctx, kernels.adder(1)), cushare.Pipeline(ctx, slow_body, graphs=False)
    cycle = [ctx.upload(ints(8)), ctx.alloc_pinned(8).view(), ctx.stream(), ctx.event(), cushare.Context.create(0)]
    cycle.append(cycle)
    LEFT_BEHIND.extend([ctx.alloc(8).__dlpack__(), replayed, ctx.stream().__enter__()])

    def forever(work, started):
        while True:
            work()
            started.set()

    for work in (
        lambda: replayed.run(ints(4), ints(4)),
        lambda: direct.run(ints(4), ints(4)),
        lambda: asyncio.run(replayed.run_async(ints(4), ints(4))),
        lambda: (ctx.upload(ints(4)).download(), cushare.stats()),
    ):
        started = threading.Event()
        threading.Thread(target=forever, args=(work, started), daemon=True).start()
        assert started.wait(PATIENCE)


def test_exit():
    for _ in range(5 if driver.SIMULATED else 1):
        result = python("-c", "import test_process; test_process.leave_everything_behind()")
        assert (result.returncode, result.stderr) == (0, "")


EXIT_DURING_COMPILATION = """
import ctypes, itertools, sys, threading, cushare

# An early exit handler that takes a while, as the driver's does, leaves a thread time to use what has been destroyed.
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(300_000), None)
ctx = cushare.Context.primary(0)
begun = threading.Semaphore(0)


def compile_for_ever():
    for turn in itertools.count():
        begun.release()
        steps = "".join(f"x[{index}] += {turn};" for index in range(500))
        ctx.compile('extern "C" __global__ void k(float* x) {' + steps + "}").close()


threading.Thread(target=compile_for_ever, daemon=True).start()
for _ in range(int(sys.argv[1])):
    begun.acquire()
"""


@pytest.mark.parametrize("compilations", [1, 3])
def test_exit_waits_for_a_compilation(tmp_path, compilations):
    # Freed memory is overwritten, so that a use of it crashes.
    result = python(
        "-c", EXIT_DURING_COMPILATION, str(compilations), CUSHARE_CACHE=str(tmp_path), MALLOC_PERTURB_="165"
    )
    assert (result.returncode, result.stderr) == (0, "")
