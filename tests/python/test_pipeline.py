"""Requests through a Pipeline: one at a time, awaited, many at once, and on a leased lane."""

import asyncio
import gc
import threading
import weakref

import numpy as np
import pytest

import cushare
import driver
from cushare import Layout, _dense
from support import KERNELS, ROOT, elsewhere, ints, live, on_threads, same


@pytest.fixture
def pipeline(ctx, kernels):
    with cushare.Pipeline(ctx, kernels.adder(1), lanes=2, max_input_bytes=4096, max_output_bytes=4096) as made:
        yield made


def serves(pipeline, count=5):
    for start in range(3):
        same(pipeline.run(ints(count, start), np.empty(count, np.int32)), ints(count, start + 1))


def test_ragged(ctx):
    sizes = [int(rows) for rows in (ROOT / "benches/ragged/rows.txt").read_text().split()]
    sizes = [rows // 40 + 1 for rows in sizes[:6]] if driver.SIMULATED else sizes[:128]
    random = np.random.default_rng(1)
    weights = (random.standard_normal((8, 128, 128)) / 8).astype(np.float32)
    requests = [random.standard_normal((rows, 128), np.float32) for rows in sizes]
    pipeline = _dense.dense_pipeline(ctx, weights, 4, max(sizes))

    def caller(index):
        mine = requests[index:] + requests[:index]
        return [(request, pipeline.run(request, np.empty_like(request))) for request in mine]

    for results in on_threads(8, caller):
        for request, result in results:
            np.testing.assert_allclose(result, _dense.on_cpu(request, weights), rtol=1e-3, atol=1e-3)
    assert pipeline.stats().graph_hits > 0


def test_a_shape_that_recurs_is_replayed_without_the_body(ctx, kernels):
    seen = []

    def body(lane):
        assert (driver.current(), ctx.current_stream()) == (ctx.handle, lane.stream)
        seen.append((lane.shape, lane.input.layout.element, lane.index))
        kernels.adder(1)(lane)

    pipeline = cushare.Pipeline(ctx, body, lanes=1)
    for shape, dtype in [((2, 3), "int32"), ((3, 2), "int32"), ((3, 2), "uint32")]:
        request = ints(6).reshape(shape).astype(dtype)
        pipeline.warm_up(request, request)
        assert set(seen) == {(shape, dtype, 0)}
        seen.clear()
        same(pipeline.run(request, np.empty_like(request)), request + 1)
        assert not seen


def test_without_graphs_the_body_runs_each_time(ctx, kernels):
    amounts = iter(range(4))
    pipeline = cushare.Pipeline(ctx, lambda lane: kernels.adder(next(amounts))(lane), lanes=1, graphs=False)
    assert [pipeline.run(ints(1), ints(1))[0] for _ in range(4)] == [0, 1, 2, 3]


def test_the_lanes_stream_wins_over_the_callers_and_loses_to_the_bodys(ctx, kernels):
    outer, inner = ctx.stream(), ctx.stream()

    def body(lane):
        assert ctx.current_stream() == lane.stream
        with inner:
            assert ctx.current_stream() == inner
        kernels.adder(1)(lane)

    with outer:
        serves(cushare.Pipeline(ctx, body, lanes=1))
        assert ctx.current_stream() == outer


def test_several_inputs_and_outputs(ctx, kernels):
    def body(lane):
        (numbers, floats), (shifted, first) = lane.inputs, lane.outputs
        assert all(buffer.address % 256 == 0 for buffer in lane.inputs + lane.outputs)
        kernels.add_to(numbers, shifted, 10, lane.shape[0])
        first.copy_from(floats.slice(0, first.nbytes))

    pipeline = cushare.Pipeline(ctx, body, lanes=1)
    for start in range(3):
        floats = np.full((2, 3), start + 0.5)
        shifted, first = pipeline.run((ints(5, start), floats), [np.empty(5, np.int32), np.empty(3)])
        same(shifted, ints(5, start + 10))
        same(first, floats[0])


def test_the_output_may_be_the_input(pipeline):
    data = ints(8)
    for step in range(3):
        same(pipeline.run(data, data), ints(8, step + 1))
    pipeline.run(data[:-1], data[1:])
    same(data, ints(8, 3))
    with pytest.raises(cushare.InvalidArgumentError, match="overlap"):
        pipeline.run(data, (data[:5], data[3:]))


def test_a_request_above_the_limit_loses_no_lane(pipeline):
    for request, out in [(ints(1025), ints(4)), (ints(4), ints(1025))] * 2:
        with pytest.raises(cushare.TooLargeError, match="4096"):
            pipeline.run(request, out)
    serves(pipeline)
    assert pipeline.stats().idle_lanes == 2


@pytest.mark.parametrize(
    "options", [{"lanes": 0}, {"lanes": -1}, {"max_input_bytes": -1}, {"lanes": "8"}, {"graphs": 1.5}, {"lane": 2}]
)
def test_bad_options_are_refused(ctx, kernels, options):
    with pytest.raises(cushare.InvalidArgumentError, match=next(iter(options)).removesuffix("s")):
        cushare.Pipeline(ctx, kernels.adder(1), **options)


def test_an_error_in_the_body_is_the_cause_and_loses_no_lane(ctx, kernels):
    def body(lane):
        if lane.shape[0] < 3:
            raise [KeyError("no such model"), KeyboardInterrupt()][lane.shape[0] - 1]
        kernels.adder(1)(lane)

    pipeline = cushare.Pipeline(ctx, body, lanes=1)
    for _ in range(3):
        with pytest.raises(cushare.BodyError, match="no such model") as raised:
            pipeline.run(ints(1), ints(1))
        assert isinstance(raised.value.__cause__, KeyError)
        with pytest.raises(KeyboardInterrupt):
            pipeline.run(ints(2), ints(2))
    serves(pipeline)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_body_that_would_never_run_is_refused(ctx):
    async def body(lane):
        pass

    with pytest.raises(cushare.BodyError, match="plain function"):
        cushare.Pipeline(ctx, body).run(ints(1), ints(1))
    with pytest.raises(cushare.InvalidArgumentError, match="`body` must be a function"):
        cushare.Pipeline(ctx, None)


def test_wrong_stream(ctx, kernels):
    other = ctx.stream()

    def body(lane):
        with other:
            kernels.adder(1)(lane)

    pipeline = cushare.Pipeline(ctx, body, lanes=1)
    with pytest.raises(cushare.CudaError, match="stream"):
        serves(pipeline)


def test_cycle(ctx):
    class Model:
        def __init__(self):
            self.add = ctx.load(KERNELS).kernel("add")
            self.pipeline = cushare.Pipeline(ctx, self.body, lanes=1)

        def body(self, lane):
            self.add.launch(1, 32, lane.input, lane.output, 1, lane.shape[0])

    model = Model()
    serves(model.pipeline)
    lease, alive = model.pipeline.acquire(ints(3), ints(3)), weakref.ref(model)
    del model
    gc.collect()
    lease.write_input(0, ints(3))
    lease.submit()
    same(lease.output(), ints(3, 1))
    alive().lease = lease
    del lease
    assert live() == {} and alive() is None


def test_closing_drops_the_body(ctx, kernels):
    body = kernels.adder(1)
    pipeline, alive = cushare.Pipeline(ctx, body), weakref.ref(body)
    del body
    pipeline.close()
    cushare.drain()
    assert alive() is None


def test_own_capture(ctx, kernels):
    pipeline, finished = cushare.Pipeline(ctx, kernels.adder(1), lanes=2), threading.Event()

    def work(index):
        while index == 0 and not finished.is_set():
            ctx.upload(ints(9)), ctx.alloc_pinned(9), ctx.stream(), ctx.event()
            ctx.synchronize()
        try:
            for count in range(index, 40 * bool(index), 2):
                serves(pipeline, count), serves(pipeline, count)
        finally:
            finished.set()

    on_threads(3, work)
    stats = pipeline.stats()
    assert stats.captures >= 20 and stats.failed_captures == 0


def test_many_more_tasks_than_lanes_block_no_thread(pipeline):
    async def request(count):
        same(await pipeline.run_async(ints(count), np.empty(count, np.int32)), ints(count, 1))

    async def main():
        with pipeline.acquire(ints(1), ints(1)), pipeline.acquire(ints(1), ints(1)):
            requests = asyncio.gather(*(request(1 + index % 7) for index in range(100)))
            # Each task runs up to its wait.
            await asyncio.sleep(0)
            assert pipeline.stats().waiting == 100
        await requests

    asyncio.run(main())
    assert pipeline.stats().lane_waits == 100


def test_cancelled_requests_lose_no_lane_and_write_nothing(ctx, kernels, gate):
    pipeline = cushare.Pipeline(ctx, lambda lane: (gate.stall(), kernels.adder(1)(lane)), lanes=1)
    outs = [np.zeros(4, np.int32) for _ in range(3)]

    async def main():
        running, waiting, patient = [asyncio.create_task(pipeline.run_async(ints(4), out)) for out in outs]
        await asyncio.sleep(0)
        assert pipeline.stats().waiting == 2
        running.cancel(), waiting.cancel()
        await asyncio.wait([running, waiting])
        gate.open()
        await patient

    asyncio.run(main())
    same(outs, [[0] * 4, [0] * 4, ints(4, 1)])


def test_an_awaited_request_reports_the_bodys_error(ctx):
    pipeline = cushare.Pipeline(ctx, lambda lane: 1 / 0)
    with pytest.raises(cushare.BodyError) as raised:
        asyncio.run(pipeline.run_async(ints(1), ints(1)))
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_a_lease_is_filled_and_read_in_place(pipeline):
    layout = Layout(np.int32, (2, 3))
    for start in range(3):
        with pipeline.acquire(layout, layout) as lease:
            lease.input()[...] = ints(6, start).reshape(2, 3)
            lease.submit()
            same(lease.output(), ints(6, start + 1).reshape(2, 3))
    with pytest.raises(cushare.ClosedError):
        lease.output()


def test_a_lease_refuses_arrays_of_another_layout(pipeline):
    with pipeline.acquire(ints(6), ints(6)) as lease:
        for wrong in (np.zeros(6, np.float32), ints(6).reshape(2, 3)):
            with pytest.raises(cushare.InvalidArgumentError, match=r"int32\[6\]"):
                lease.write_input(0, wrong)
        with pytest.raises(cushare.InvalidArgumentError):
            lease.input(1)
        lease.write_input(0, ints(6).tobytes())
        lease.submit()
        with pytest.raises(cushare.InvalidArgumentError, match=r"int32\[6\]"):
            lease.read_output(0, np.zeros(6, np.float32))
        out = np.zeros(12, np.int32)[::2]
        lease.read_output(0, out)
    same(out, ints(6, 1))


def test_a_lease_can_keep_its_result_on_the_device(pipeline):
    async def main():
        with await pipeline.acquire_async(ints(4), ints(4), keep_on_device=True) as lease:
            lease.write_input(0, ints(4))
            lease.submit()
            await lease.finished()
            return lease.lane.output.download()

    assert asyncio.run(main()) == ints(4, 1).tobytes()


def test_waiting_for_a_lane_can_time_out(ctx, kernels):
    pipeline = cushare.Pipeline(ctx, kernels.adder(1), lanes=1, lane_timeout_ms=10)
    with pipeline.acquire(ints(1), ints(1)):
        for wait in (lambda: serves(pipeline), lambda: asyncio.run(pipeline.run_async(ints(1), ints(1)))):
            with pytest.raises(TimeoutError):
                elsewhere(wait)
    serves(pipeline)


ROWS = [3, 1, 0, 7, 2, 3, 5]
OFFSETS = np.cumsum([0, *ROWS])


@pytest.mark.parametrize("packed", [0, 4])
def test_run_many_takes_lists_or_flat_arrays(ctx, kernels, packed):
    pipeline = cushare.Pipeline(ctx, kernels.adder(1), lanes=2, max_packed_requests=packed)
    flat = ints(2 * OFFSETS[-1]).reshape(-1, 2)
    requests = [np.array(part, order="F") for part in np.split(flat, OFFSETS[1:-1])]
    pipeline.warm_up_many(flat, flat, offsets=OFFSETS)
    misses = pipeline.stats().graph_misses
    same(np.concatenate(pipeline.run_many(requests, [np.empty_like(request) for request in requests])), flat + 1)
    same(pipeline.run_many(requests, np.empty_like(flat)), flat + 1)
    same(pipeline.run_many(flat, np.empty_like(flat), offsets=OFFSETS), flat + 1)
    assert pipeline.stats().graph_misses == misses
    assert pipeline.run_many([], []) == []
    backwards = flat.copy()
    same(pipeline.run_many(backwards, backwards[::-1], offsets=list(OFFSETS)), flat + 1)
    same(np.concatenate(pipeline.run_many(requests, requests)), flat + 1)


@pytest.mark.parametrize("most_rows", [4096, 128])
def test_warming_up_many_covers_every_pack_and_shows_the_body_no_longer_request(ctx, kernels, most_rows):
    sizes_seen = []

    def body(lane):
        sizes_seen.append(lane.shape[0])
        kernels.add_to(lane.input, lane.output, 1, lane.shape[0])
        kernels.add_to(lane.offsets, copied, 0, lane.offsets.nbytes // 4)

    copied = ctx.upload(np.zeros(17, np.int32))
    flat, offsets = ints(16 * 9), np.arange(17) * 9
    with cushare.Pipeline(ctx, body, lanes=1, max_packed_requests=16, max_packed_rows=most_rows) as pipeline:
        pipeline.warm_up_many(flat, flat, offsets=offsets)
        assert np.diff(np.frombuffer(copied.download(), np.int32)).max() == 9
        calls = len(sizes_seen)
        same(pipeline.run_many(flat, np.empty_like(flat), offsets=offsets), flat + 1)
        assert len(sizes_seen) == calls


def test_wide_rows_are_still_packed_in_multiples_of_16(ctx):
    rows_seen = []
    wide = np.zeros((5, 768), np.float32)
    with cushare.Pipeline(
        ctx, lambda lane: rows_seen.append(lane.shape[0]), max_packed_requests=4, graphs=False
    ) as one:
        one.run_many(wide, np.empty_like(wide), offsets=[0, 2, 5])
    assert rows_seen == [16]


def test_a_lease_that_comes_back_late_for_its_lane_still_times_out(ctx, kernels):
    loop = asyncio.new_event_loop()
    with cushare.Pipeline(ctx, kernels.adder(1), lanes=1, lane_timeout_ms=1000) as pipeline:
        with pipeline.acquire(ints(1), ints(1)):
            late = loop.create_task(pipeline.acquire_async(ints(1), ints(1)))
            loop.run_until_complete(asyncio.sleep(0))
        # The stopped loop's lane is taken back for this lease, and a time-out then shows that its second has passed.
        with pipeline.acquire(ints(1), ints(1)):
            with pytest.raises(TimeoutError):
                elsewhere(lambda: serves(pipeline))
            for _ in range(5):
                loop.run_until_complete(asyncio.sleep(0))
            assert isinstance(late.exception(), TimeoutError)
    loop.close()


def test_run_many_pools_packed_requests(ctx, kernels):
    def body(lane):
        kernels.segment_sum.launch(lane.offsets.nbytes // 4 - 1, 1, lane.input, lane.offsets, lane.output)

    pipeline = cushare.Pipeline(ctx, body, lanes=2, max_packed_requests=4)
    requests = [ints(rows, 1) for rows in ROWS]
    sums = [request.sum() for request in requests]
    for _ in range(3):
        same(pipeline.run_many(requests, np.empty(len(ROWS), np.int32), pooled=True), sums)
        same(pipeline.run_many(requests, [np.empty((), np.int32) for _ in ROWS], pooled=True), sums)


@pytest.mark.parametrize(
    ("requests", "out", "options", "complaint"),
    [
        (ints(4), ints(4), {}, "`offsets`"),
        ([ints(4)], [ints(4)], {"offsets": [0, 4]}, "`offsets`"),
        (ints(4), ints(4), {"offsets": [0, 3]}, "`offsets`"),
        (ints(4), ints(4), {"offsets": [0, 3, 2, 4]}, "`offsets`"),
        (ints(4), ints(4), {"offsets": [0, -1, 4]}, "`offsets`"),
        (ints(4), ints(4), {"offsets": [0.0, 4.0]}, "`offsets`"),
        (ints(4), ints(5), {"offsets": [0, 4]}, "`out`"),
        ([ints(2), ints(2)], [ints(2)], {}, "`out`"),
        ([ints(2), ints(3)], [ints(3), ints(2)], {}, "`out`"),
        ([ints(2), ints(2)], ints(4), {"pooled": True}, "`out`"),
        ([ints(2), ints(2)], [ints(2)] * 2, {}, "overlap"),
        ([ints(2), np.zeros(2, np.float32)], ints(4), {}, "float32"),
        ([np.int32(1)], ints(1), {}, "rows"),
    ],
)
def test_run_many_refuses_what_does_not_line_up(pipeline, requests, out, options, complaint):
    with pytest.raises(cushare.InvalidArgumentError, match=complaint):
        pipeline.run_many(requests, out, **options)
