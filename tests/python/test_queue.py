"""The queue: its bound, finishing, callers that are not running, and keeping callers' data apart."""

import asyncio
import os
import resource
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import cushare
from support import (
    PATIENCE,
    Kernels,
    OnlyDlpack,
    check_ragged,
    elsewhere,
    hold_lane,
    ints,
    on_threads,
    own_process,
    python,
    queued,
    ragged_pipeline,
    ragged_request,
    same,
    wait_until,
)


def serves(pipeline):
    same(pipeline.run(ints(4), ints(4)), ints(4, 1))


def test_many_requests(ctx, kernels):
    async def main():
        with hold_lane(pipeline):
            many = pipeline.run_many_async([ragged_request(index % 9) for index in range(200)])
            many, lone = await queued(many, pipeline.run_async(ragged_request(3)))
        check_ragged(await lone, 3)
        assert not many.done()
        return await many

    with ragged_pipeline(ctx, kernels, max_waiting=2) as pipeline:
        results = asyncio.run(main())
        assert len(results) == 200
        for index, result in enumerate(results):
            check_ragged(result, index % 9)
        with pytest.raises(cushare.TooLargeError, match=r"request 1 .*`first`"):
            pipeline.run_many([ragged_request(1), ragged_request(40)])
        assert pipeline.metrics().requests == 201


def test_full_queue(ctx, kernels):
    out = np.zeros(1, np.int32), np.zeros((), np.int32)

    async def main():
        with hold_lane(pipeline):
            cancelled, kept = await queued(*(pipeline.run_async(ragged_request(1), to) for to in (out, None)))
            with pytest.raises(cushare.LaneTimeoutError, match="max_waiting of 2"):
                await pipeline.run_async(ragged_request(3))
            cancelled.cancel()
            await asyncio.wait([cancelled])
            (late,) = await queued(pipeline.run_async(ragged_request(4)))
        check_ragged(await kept, 1)
        check_ragged(await late, 4)

    with ragged_pipeline(ctx, kernels, max_waiting=2) as pipeline:
        asyncio.run(main())
        metrics = pipeline.metrics()
    assert (metrics.requests, metrics.cancelled, metrics.errors, metrics.waiting) == (2, 1, {"Timeout": 1}, 0)
    assert sum(metrics.latency.counts) == 2 and metrics.latency.sum > metrics.queue_time.sum > 0
    assert metrics.fill == 5 / 16 and metrics.device_bytes > 0 and not out[0].any()


@pytest.mark.parametrize("finish", ["finish", "finish_async"])
def test_finishing(ctx, kernels, finish):
    def is_refusing():
        try:
            pipeline.run(ragged_request(1))
        except (cushare.ClosedError, cushare.LaneTimeoutError) as error:
            return isinstance(error, cushare.ClosedError)

    async def main():
        with hold_lane(pipeline):
            waiting = await queued(*(pipeline.run_async(ragged_request(rows)) for rows in (2, 3)))
            finishing = asyncio.to_thread(pipeline.finish) if finish == "finish" else pipeline.finish_async()
            (finishing,) = await queued(finishing)
            wait_until(is_refusing)
            assert not finishing.done()
        await finishing
        assert pipeline.metrics().requests == 2
        return await asyncio.gather(*waiting)

    pipeline = ragged_pipeline(ctx, kernels, max_waiting=2)
    for rows, results in zip((2, 3), asyncio.run(main()), strict=True):
        check_ragged(results, rows)
    with pytest.raises(cushare.ClosedError):
        pipeline.stats()


def test_a_stopped_loop_holds_no_lane_and_its_tasks_are_served_when_it_runs_again(ctx, kernels):
    loop = asyncio.new_event_loop()
    with cushare.Pipeline(ctx, kernels.adder(1), lanes=2) as pipeline:
        with pipeline.acquire(ints(1), ints(1)), pipeline.acquire(ints(1), ints(1)):
            calls = [pipeline.run_async(ints(4, start), ints(4)) for start in range(40)]
            tasks = loop.run_until_complete(queued(*calls))
        elsewhere(lambda: serves(pipeline))
        serves(pipeline)
        pipeline.finish()
        same(loop.run_until_complete(asyncio.gather(*tasks)), [ints(4, start + 1) for start in range(40)])
    loop.close()


def test_a_blocking_call_on_the_event_loop_is_served_past_its_own_tasks(ctx, kernels):
    async def main():
        tasks = await queued(*(pipeline.run_async(ints(4), ints(4)) for _ in range(6)))
        pipeline.warm_up(ints(4), ints(4))
        serves(pipeline)
        same(await asyncio.gather(*tasks), [ints(4, 1)] * 6)

    with cushare.Pipeline(ctx, kernels.adder(1), lanes=2) as pipeline:
        asyncio.run(main())


@pytest.mark.parametrize(("call", "lanes"), [("run", 1), ("warm_up", 2)])
def test_a_blocking_call_on_the_event_loop_does_not_wait_for_its_own_tasks_leases(ctx, kernels, call, lanes):
    async def main():
        with await pipeline.acquire_async(ints(4), ints(4)) as lease:
            await asyncio.to_thread(lease.write_input, 0, ints(4))
            with pytest.raises(cushare.WrongThreadError, match="to_thread"):
                getattr(pipeline, call)(ints(4), ints(4))

    with cushare.Pipeline(ctx, kernels.adder(1), lanes=lanes) as pipeline:
        asyncio.run(main())
        serves(pipeline)


def test_a_thread_waits_for_a_lease_that_it_has_handed_to_another(ctx, kernels):
    with cushare.Pipeline(ctx, kernels.adder(1), lanes=1) as pipeline:
        lease = pipeline.acquire(ints(1), ints(1))
        closer = threading.Thread(target=lambda: (wait_until(lambda: pipeline.stats().waiting), lease.close()))
        closer.start()
        serves(pipeline)
        closer.join()


@pytest.mark.parametrize("outer", ["run", "run_many", "lease"])
def test_a_signal_handler_can_use_the_pipeline_that_its_thread_waits_for(ctx, kernels, gate, outer):
    seen = []

    def body(lane):
        gate.stall()
        kernels.adder(1)(lane)
        started.set()

    def handler(*_):
        gate.open()
        try:
            seen.append(lease.output() if outer == "lease" else pipeline.run(ints(2), ints(2)).tolist())
        except cushare.WrongThreadError:
            seen.append("refused")

    def interrupt():
        started.wait(PATIENCE)
        # The main thread must be in the SDK's wait, and no longer in the body.
        wait_until(lambda: sys._current_frames()[threading.main_thread().ident].f_code is wait.__code__)
        os.kill(os.getpid(), signal.SIGUSR1)

    def wait():
        if outer == "run":
            return pipeline.run(request, out)
        if outer == "run_many":
            return pipeline.run_many(request, out, offsets=[0, 4])
        return lease.output()

    started = threading.Event()
    request, out = ints(4), ints(4)
    previous = signal.signal(signal.SIGUSR1, handler)
    with cushare.Pipeline(ctx, body, lanes=1, graphs=False) as pipeline:
        if outer == "lease":
            lease = pipeline.acquire(request, out)
            lease.write_input(0, request)
            lease.submit()
        interrupter = threading.Thread(target=interrupt)
        interrupter.start()
        same(wait(), ints(4, 1))
        interrupter.join()
    signal.signal(signal.SIGUSR1, previous)
    assert seen == ["refused" if outer == "lease" else [1, 2]]


def test_a_slip_shows_no_other_callers_data(ctx, kernels):
    secret = np.full(256, 777, np.int32)
    with cushare.Pipeline(
        ctx, lambda lane: kernels.add_to(lane.input, lane.output, 0, lane.shape[0]), lanes=1
    ) as pipeline:
        with pipeline.acquire(secret, secret) as lease:
            old_input = lease.input()
            lease.submit()
            old_output = lease.output()
        slips = [
            lambda: pipeline.run([ints(4), ints(4)], [ints(4), ints(4)])[1],
            lambda: pipeline.run(ints(4), np.empty(4)).view(np.int32),
            lambda: pipeline.run(np.zeros(256, np.uint8), secret * 0),
            lambda: pipeline.acquire(secret, secret).input(),
            lambda: old_input,
            lambda: old_output,
        ]
        for slip in slips * 3:
            pipeline.run(secret, secret * 0)
            assert 777 not in slip()


def test_a_write_that_outlasts_its_lease_is_refused(ctx, kernels, gate):
    def write_or_close(index):
        if index == 0:
            with pytest.raises(cushare.ClosedError):
                pinned.write(ints(1, 900))
        else:
            lease.close()
            serves(pipeline)
            gate.open()

    with cushare.Pipeline(ctx, kernels.adder(1), lanes=1) as pipeline:
        lease = pipeline.acquire(ints(1), ints(1))
        pinned = lease.pinned_input(0)
        with ctx.stream():
            gate.stall()
            ctx.alloc(4).copy_from_pinned(pinned)
        on_threads(2, write_or_close)


@pytest.mark.parametrize("meanwhile", ["time out", "close"])
def test_a_run_many_that_has_begun_is_neither_timed_out_nor_closed_on(ctx, kernels, gate, meanwhile):
    data = ints(3)

    def body(lane):
        gate.stall()
        kernels.adder(1)(lane)

    async def interfere():
        wait_until(lambda: pipeline.stats().graph_misses == 1)
        if meanwhile == "close":
            pipeline.close()
            return gate.open()
        # The call's second job has then waited longer than the request that times out.
        wait_until(lambda: pipeline.stats().waiting == 1)
        with pytest.raises(cushare.LaneTimeoutError):
            await pipeline.run_async(ints(1), ints(1))
        gate.open()

    with cushare.Pipeline(ctx, body, lanes=1, graphs=False, lane_timeout_ms=500) as pipeline:
        callers = [lambda: pipeline.run_many(data, data, offsets=[0, 1, 2, 3]), lambda: asyncio.run(interfere())]
        on_threads(2, lambda index: callers[index]())
    same(data, ints(3, 1))


def test_arrays_of_out_may_interleave_but_not_share_bytes(ctx, kernels):
    def body(lane):
        for amount, output in enumerate(lane.outputs):
            kernels.add_to(lane.input, output, amount, lane.shape[0])

    matrix = np.zeros((4, 2), np.int32)
    with cushare.Pipeline(ctx, body, lanes=1) as pipeline:
        pipeline.run(ints(4), (matrix[:, 0], matrix[:, 1]))
        same(matrix.T, [ints(4), ints(4, 1)])
        pipeline.run_many([matrix[:, 1], matrix[:, 0]], [matrix[:, 0], matrix[:, 1]])
        same(matrix.T, [ints(4, 1), ints(4)])
        with pytest.raises(cushare.InvalidArgumentError, match="overlap"):
            pipeline.run(ints(2), (matrix[:2, 0], matrix[1]))
    # Its elements lie at 0, 2, 4, 3, 5 and 7, so its rows interleave.
    woven = np.lib.stride_tricks.as_strided(np.zeros(8, np.int32), (2, 3), (12, 8))
    same(ctx.upload(ints(6)).download(woven), ints(6).reshape(2, 3))


def test_an_array_that_moves_during_an_await_is_found_again_or_refused(ctx, kernels):
    async def run_and_move(to):
        out = OnlyDlpack(ints(4))
        call = pipeline.run_async(ints(4), out)
        out.array = to
        await call

    with cushare.Pipeline(ctx, kernels.adder(1), lanes=1) as pipeline:
        moved = ints(4)
        asyncio.run(run_and_move(moved))
        same(moved, ints(4, 1))
        with pytest.raises(cushare.InvalidArgumentError, match=r"became int32\[8\]"):
            asyncio.run(run_and_move(ints(8)))


@pytest.mark.simulator
def test_waiting_threads_sleep(ctx, kernels):
    def switches(thread):
        return Path(f"/proc/self/task/{thread.native_id}/status").read_text().split("\nvoluntary_ctxt_switches:")[1]

    with cushare.Pipeline(ctx, kernels.adder(1), lanes=1) as pipeline:
        with pipeline.acquire(ints(1), ints(1)):
            waiter = threading.Thread(target=serves, args=[pipeline])
            waiter.start()
            wait_until(lambda: pipeline.stats().waiting == 1)
            before = int(switches(waiter).split()[0])
            kernels.spin.launch(1, 1, 400_000_000)
            ctx.synchronize()
            assert int(switches(waiter).split()[0]) - before < 5
        waiter.join()


@pytest.mark.simulator
@own_process()
def test_a_shortage_of_host_memory_is_an_error():
    ctx = cushare.Context.primary(0)
    kernels = Kernels(ctx)
    plain, declared = cushare.Pipeline(ctx, kernels.adder(1)), ragged_pipeline(ctx, kernels)
    data, offsets = np.zeros(3_000_000, np.int32), np.arange(3_000_001)
    arrays, requests = [ints(1)] * 5_000_000, [ragged_request(1)] * 5_000_000
    serves(plain)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20), limits[1]))
    for call in (
        lambda: plain.run_many(data, data, offsets=offsets),
        lambda: plain.run_many(data, offsets=offsets),
        lambda: plain.run_many(data, data, offsets=range(10**10)),
        lambda: plain.run_many(arrays, data),
        lambda: declared.run_many(requests),
    ):
        with pytest.raises(cushare.OutOfMemoryError):
            call()
    with pytest.raises(cushare.TooLargeError, match="64"):
        plain.run(arrays, ints(1))
    resource.setrlimit(resource.RLIMIT_AS, limits)
    serves(plain)


EXIT_DURING_PYTHON_CODE = """
import threading, time, cushare, support
ctx = cushare.Context.primary(0)
kernels, entered = support.Kernels(ctx), threading.Barrier(4)

def linger(*_):
    entered.wait()
    while True:
        time.sleep(0.001)

class Number:
    __index__ = linger

plain, declared = cushare.Pipeline(ctx, kernels.adder(1)), support.ragged_pipeline(ctx, kernels, before=linger)
data = support.ints(1)
for work in (
    lambda: plain.run_many(data, data, offsets=map(linger, [0])),
    lambda: plain.run_many(data, data, offsets=[Number()]),
    lambda: declared.run_many([support.ragged_request(1)]),
):
    threading.Thread(target=work, daemon=True).start()
entered.wait()

class SlowExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)

import sys
sys.modules["slow_exit"] = SlowExit()
"""


def test_exit_is_clean_while_other_threads_run_python_code_for_a_call():
    result = python("-c", EXIT_DURING_PYTHON_CODE)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_soak_of_the_queue_passes():
    result = python("soak_queue.py", "--requests", "5000", "--allow-growth")
    assert result.returncode == 0, result.stderr
    assert '"answered": 5000, "refused": 50' in result.stdout
