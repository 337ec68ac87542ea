"""Declared arrays: checking requests, packing separate callers, and where results go."""

import asyncio
import logging
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cushare
from cushare import ArraySpec, Layout
from support import (
    OnlyDlpack,
    check_ragged,
    hold_lane,
    ints,
    queued,
    ragged_pipeline,
    ragged_request,
    same,
    values,
    wait_until,
)


@pytest.fixture
def pipeline(ctx, kernels):
    with ragged_pipeline(ctx, kernels) as made:
        yield made


def copy(lane):
    lane.output.copy_from(lane.input)


def test_shared_packs(pipeline):
    async def main():
        with ThreadPoolExecutor(4) as threads, hold_lane(pipeline) as lease:
            tasks = await queued(*(pipeline.run_async(ragged_request(rows)) for rows in (5, 0, 32, 1)))
            calls = [threads.submit(pipeline.run, ragged_request(rows)) for rows in (2, 3, 4, 6)]
            wait_until(lambda: pipeline.stats().waiting == 8)
            lease.close()
            return await asyncio.gather(*tasks) + [call.result() for call in calls]

    for rows, results in zip((5, 0, 32, 1, 2, 3, 4, 6), asyncio.run(main()), strict=True):
        check_ragged(results, rows)
    metrics = pipeline.metrics()
    assert (metrics.requests, metrics.packs, metrics.rows, metrics.spare_rows) == (8, 1, 53, 11)


def test_declared_arrays(pipeline):
    first, second = ragged_request(3)
    check_ragged(pipeline.run((first, second)), 3)
    check_ragged(pipeline.run({"second": second, "first": np.repeat(first, 2)[::2]}), 3)
    out = np.zeros(3, np.int32), np.zeros((), np.int32)
    assert pipeline.run([first, second], {"total": out[1], "shifted": out[0]})["total"] is out[1]
    check_ragged(out, 3)

    for request, error, complaint in [
        ((first.astype(np.int64), second), cushare.InvalidArgumentError, r"`first` must be int32\[rows\].*int64\[3\]"),
        ((first, second[None]), cushare.InvalidArgumentError, r"`second`.*\[1, 3\]"),
        ((first, second[1:]), cushare.InvalidArgumentError, "`rows`.*`second`"),
        (ragged_request(33), cushare.TooLargeError, "`first` has 33 rows.*32"),
        ((first + 998, second), cushare.InvalidArgumentError, "`first` holds 1001"),
        ({"first": first, "third": second}, cushare.InvalidArgumentError, "`third`"),
        ({"first": first, "second": [1, 2, 3]}, cushare.InvalidArgumentError, "`second` that must be an array"),
        (first, cushare.InvalidArgumentError, "`second` is missing"),
        ((first, second, second), cushare.InvalidArgumentError, "3 inputs"),
        (ragged_request(2), cushare.InvalidArgumentError, r"`shifted` is int32\[2\]"),
    ]:
        for call in (pipeline.run, lambda *arguments: asyncio.run(pipeline.run_async(*arguments))):
            with pytest.raises(error, match=complaint):
                call(request, out)
    with pytest.raises(cushare.InvalidArgumentError, match="`shifted`, `total`"):
        pipeline.run((first, second), {"shifted": out[0]})
    check_ragged(out, 3)


def test_bad_neighbour(ctx, kernels):
    unlucky = KeyError("unlucky")

    def before(lane):
        if 13 in values(lane.input):
            raise unlucky

    async def main():
        with hold_lane(pipeline):
            tasks = await queued(*(pipeline.run_async(ragged_request(rows)) for rows in (2, 13, 3)))
        return await asyncio.gather(*tasks, return_exceptions=True)

    with ragged_pipeline(ctx, kernels, before=before, graphs=False) as pipeline:
        first, bad, last = asyncio.run(main())
    assert isinstance(bad, cushare.BodyError) and bad.__cause__ is unlucky
    check_ragged(first, 2)
    check_ragged(last, 3)


def test_arrays_on_the_device(ctx, pipeline):
    first, second = ragged_request(4)

    async def main():
        out = ctx.upload(np.zeros(4, np.int32)), np.zeros((), np.int32)
        with hold_lane(pipeline):
            tasks = await queued(
                pipeline.run_async((ctx.upload(first), ctx.upload(second)), keep_on_device=True),
                pipeline.run_async((ctx.upload(first - 5), second)),
                pipeline.run_async((first, ctx.upload(second)), out),
                pipeline.run_async((first, second)),
            )
        return await asyncio.gather(*tasks, return_exceptions=True)

    for _ in range(3):
        kept, bad, mixed, on_host = asyncio.run(main())
        assert [buffer.shape for buffer in kept] == [(4,), ()]
        check_ragged((values(kept[0]), values(kept[1])[0]), 4)
        assert isinstance(bad, cushare.InvalidArgumentError) and "`first`" in str(bad)
        check_ragged((values(mixed[0]), mixed[1]), 4)
        check_ragged(on_host, 4)
    assert pipeline.metrics().packs == 3
    with pytest.raises(cushare.InvalidArgumentError, match="no dtype"):
        pipeline.run((ctx.alloc(16), second))
    with pytest.raises(cushare.InvalidArgumentError, match="read-only"):
        pipeline.run((first, second), (ctx.upload(first).readonly(), np.zeros((), np.int32)))


def test_other_libraries_gpu_arrays_are_read_and_written(ctx, pipeline):
    request = [OnlyDlpack(ctx.upload(array)) for array in ragged_request(5)]
    for call in (pipeline.run, lambda *arguments: asyncio.run(pipeline.run_async(*arguments))):
        out = OnlyDlpack(ctx.upload(ints(5))), OnlyDlpack(ctx.upload(np.zeros((), np.int32)))
        call(request, out)
        check_ragged((values(out[0].array), values(out[1].array)[0]), 5)


@pytest.mark.gpu
def test_tensors_on_the_gpu_are_ordered_with_pytorchs_work(pipeline):
    torch = pytest.importorskip("torch")
    with cushare.preserve_context():
        first, second = (torch.from_numpy(array).cuda() for array in ragged_request(6))
        out = torch.zeros_like(first), torch.zeros((), dtype=torch.int32, device="cuda")
        late = torch.zeros_like(first)
        torch.cuda._sleep(50_000_000)
        late += first
        pipeline.run((late, second), out)
        check_ragged([tensor.cpu().numpy() for tensor in out], 6)


def test_warmed_up(ctx, kernels, caplog):
    calls = []
    with ragged_pipeline(ctx, kernels, before=calls.append, lanes=2, name="model") as pipeline:
        with caplog.at_level(logging.INFO, "cushare"):
            pipeline.warm_up_all()
        assert "model: warmed up 16 of 16 sizes" in caplog.messages[-1]
        calls.clear()
        for rows in range(33):
            for results in pipeline.run_many([ragged_request(rows)] * 8):
                check_ragged(results, rows)
        assert not calls and pipeline.metrics().graphs == 32


def test_warming_up_shows_the_body_no_request_past_the_declared_size(ctx, kernels):
    lengths = []

    def note_lengths(lane):
        lengths.extend(np.diff(values(lane.offsets)))

    with ragged_pipeline(ctx, kernels, before=note_lengths, graphs=False) as pipeline:
        pipeline.warm_up_all()
    assert lengths == [32] * 8


def test_the_body_never_runs_on_the_event_loops_thread(ctx, kernels):
    threads = set()
    with ragged_pipeline(ctx, kernels, before=lambda lane: threads.add(threading.get_ident())) as pipeline:
        check_ragged(asyncio.run(pipeline.run_async(ragged_request(2))), 2)
        asyncio.run(pipeline.run_many_async([ragged_request(30)] * 9))
    assert threads and threading.get_ident() not in threads


def test_a_single_output_comes_back_bare_and_the_specs_can_be_read(ctx):
    ids = ArraySpec("ids", "int32", ["tokens", 2], values=range(5, 50))
    extra = ArraySpec("extra", np.float16, (), optional=True)
    out = ArraySpec("out", np.int32, ["tokens", 2])
    with cushare.Pipeline(ctx, copy, inputs=[ids, extra], outputs=[out], max_sizes={"tokens": 9}) as pipeline:
        same(pipeline.run(ints(6, 5).reshape(3, 2)), ints(6, 5).reshape(3, 2))
        assert (pipeline.inputs, pipeline.outputs, pipeline.max_sizes) == ((ids, extra), (out,), {"tokens": 9})
    assert (ids.name, ids.dtype, ids.shape) == ("ids", np.int32, ("tokens", 2))
    assert pickle.loads(pickle.dumps(ids)) == ids


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((3, np.int32, []), "`name`"),
        (("x", str, []), "`dtype`"),
        (("x", np.int32, "tokens"), "`shape`"),
        (("x", np.int32, [None]), "`shape`"),
        (("x", np.int32, [-1]), "`shape`"),
        (("x", np.int32, [], (0, 5)), "`values`"),
        (("x", np.int32, [], range(0, 9, 2)), "`values`"),
    ],
)
def test_a_bad_spec_is_refused(arguments, complaint):
    with pytest.raises(cushare.InvalidArgumentError, match=complaint):
        ArraySpec(*arguments)


def test_the_body_can_say_what_its_outputs_are(ctx):
    def first_half(lane):
        half = lane.shape[0] // 2
        if not lane.has_output_layouts:
            lane.set_output_layouts([Layout(cushare.ElementType.INT32, (half,))])
        lane.output.copy_from(lane.input.slice(0, 4 * half))

    with cushare.Pipeline(ctx, first_half, lanes=1) as pipeline:
        for start in range(4):
            same(pipeline.run(ints(6, start)), ints(3, start))
        assert pipeline.stats().graph_hits == 2
        assert [len(result) for result in pipeline.run_many([ints(2), ints(8)])] == [1, 4]
    with pytest.raises(cushare.BodyError, match="`out`"):
        cushare.Pipeline(ctx, copy).run(ints(2))


def test_run_many_fills_lists_and_flat_arrays(ctx, kernels):
    def add_up(lane):
        kernels.segment_sum.launch(lane.output.shape[0], 1, lane.input, lane.offsets, lane.output)

    def make(body, shape):
        arrays = {"inputs": [ArraySpec("x", np.int32, ["n"])], "outputs": [ArraySpec("y", np.int32, shape)]}
        return cushare.Pipeline(ctx, body, lanes=2, max_packed_requests=2, **arrays)

    flat, offsets = ints(9), [0, 2, 2, 9]
    requests = np.split(flat, offsets[1:-1])
    with make(add_up, []) as pooling, make(copy, ["n"]) as copying:
        for wait in (
            lambda call: call.run_many,
            lambda call: lambda *a, **k: asyncio.run(call.run_many_async(*a, **k)),
        ):
            same(wait(pooling)(requests), [1, 0, 35])
            same(wait(pooling)(flat, np.zeros(3, np.int32), offsets=offsets, pooled=True), [1, 0, 35])
            same(values(wait(copying)(requests, ctx.upload(flat * 0))), flat)
            same(np.concatenate(wait(copying)(requests, [request * 0 for request in requests])), flat)
            assert wait(copying)([]) == []
            for wrong in (np.zeros(8, np.int32), np.zeros(9, np.float32), np.zeros((3, 3), np.int32)):
                with pytest.raises(cushare.InvalidArgumentError, match="`out` is"):
                    wait(copying)(requests, wrong)
                assert not wrong.any()


def test_run_many_can_be_awaited_without_declared_arrays(ctx, kernels):
    with cushare.Pipeline(ctx, kernels.adder(1), lanes=2) as pipeline:
        flat = asyncio.run(pipeline.run_many_async(ints(9), np.zeros(9, np.int32), offsets=[0, 2, 2, 9]))
    same(flat, ints(9, 1))
