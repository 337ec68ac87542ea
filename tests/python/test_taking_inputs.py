"""When and how a call takes its inputs."""

import asyncio

import numpy as np
import pytest

import cushare
from cushare import ArraySpec
from support import OnlyDlpack, ints, queued, same


class OnlyInterface:
    """Another library's GPU array, which that library uses on `stream`."""

    def __init__(self, buffer, stream):
        self.buffer = buffer
        data = (buffer.address, False)
        self.__cuda_array_interface__ = {"shape": buffer.shape, "typestr": "<i4", "data": data, "stream": stream.handle}


def adding_one(ctx, kernels, declared=True):
    specs = [ArraySpec("x", np.int32, ["n"])]
    arrays = {"inputs": specs, "outputs": specs, "max_sizes": {"n": 128}, "max_packed_requests": 4}
    return cushare.Pipeline(ctx, kernels.adder(1), lanes=1, **(arrays if declared else {}))


def reusable(ctx, kind):
    """An array of four ints, and the way to fill it."""
    if kind in ("buffer", "gpu dlpack"):
        buffer = ctx.upload(ints(4))
        return buffer if kind == "buffer" else OnlyDlpack(buffer), buffer.write
    array = ints(8)[::2] if kind == "strided" else ints(4)
    return OnlyDlpack(array) if kind == "host dlpack" else array, lambda values: np.copyto(array, values)


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("kind", ["dense", "strided", "host dlpack", "buffer", "gpu dlpack"])
def test_an_async_call_takes_what_its_arrays_hold_when_it_is_made(ctx, kernels, kind, declared):
    array, fill = reusable(ctx, kind)

    async def main():
        calls = []
        for start in range(3):
            fill(ints(4, start))
            calls.append(pipeline.run_async(array, ints(4)))
            calls.append(pipeline.run_many_async([array] * 20, [ints(4) for _ in range(20)]))
        fill(ints(4, 100))
        return await asyncio.gather(*calls)

    with adding_one(ctx, kernels, declared) as pipeline:
        results = asyncio.run(main())
    for start in range(3):
        same(results[2 * start], ints(4, start + 1))
        same(results[2 * start + 1], [ints(4, start + 1)] * 20)


def test_one_array_of_many_requests_is_taken_when_the_call_is_made(ctx, kernels):
    flat = ints(60)
    with adding_one(ctx, kernels) as pipeline:
        call = pipeline.run_many_async(flat, offsets=range(0, 61, 2))
        flat[:] = 0
        same(np.concatenate(asyncio.run(call)), ints(60, 1))


def test_another_librarys_stream_waits_until_its_array_has_been_copied(ctx, kernels, gate):
    async def main():
        with ctx.stream():
            gate.stall()
            (task,) = await queued(pipeline.run_async(OnlyInterface(buffer, theirs)))
        assert not theirs.is_done()
        gate.open()
        return await task

    buffer, theirs = ctx.upload(ints(4)), ctx.stream()
    ctx.synchronize()
    with adding_one(ctx, kernels) as pipeline:
        same(asyncio.run(main()), ints(4, 1))


def test_an_async_call_refuses_a_huge_request_when_awaited_and_never_copies_it(ctx, kernels):
    # No such memory exists, so a copy would fail in another way.
    huge = np.lib.stride_tricks.as_strided(ints(1), [1 << 40], [4])
    with adding_one(ctx, kernels) as pipeline:
        lone, many = pipeline.run_async(huge), pipeline.run_many_async([ints(1), huge])
        with pytest.raises(cushare.TooLargeError, match="128"):
            asyncio.run(lone)
        with pytest.raises(cushare.TooLargeError, match="request 1 "):
            asyncio.run(many)
        assert pipeline.metrics().errors == {"TooLarge": 2}


@pytest.mark.parametrize("numbers", [[5], [5] * 100, (0.5, 1), list(ints(100))], ids=["one", "many", "mixed", "numpy"])
def test_a_list_of_numbers_gets_an_error_that_asks_for_an_array(ctx, kernels, numbers):
    with adding_one(ctx, kernels) as pipeline:
        for call in (pipeline.run, pipeline.run_async, lambda request: pipeline.run_many([request])):
            with pytest.raises(
                cushare.InvalidArgumentError, match=r"list of numbers.*np\.asarray\(values, np\.int32\)"
            ):
                call(numbers)
