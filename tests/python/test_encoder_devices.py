"""One Encoder on the simulator's two devices."""

import asyncio

import numpy as np
import pytest

import cushare
import driver
from encoder_answers import assert_close, needs_models
from support import live, on_threads
from test_encoder import known, open_folder
from test_encoder_sharing import TEXTS, small_encoder

pytestmark = [needs_models, pytest.mark.simulator]


def served(encoder):
    return [metrics.requests for metrics in encoder.metrics_by_device()]


@pytest.mark.parametrize("kernels", ["", "portable"])
def test_each_device_gives_the_models_own_answer(kernels, monkeypatch):
    monkeypatch.setenv("CUSHARE_ENCODER_KERNELS", kernels)
    expected = known("mean_pooling")
    with open_folder("mean_pooling", devices=[0, 1]) as encoder:
        for _ in range(2):
            assert_close([encoder.embed(expected["texts"][2])], expected["outputs"][2:])
        assert served(encoder) == [1, 1]


@pytest.mark.parametrize(("devices", "used"), [(None, [0]), ([], [0]), ([1], [1]), (range(2), [0, 1])])
def test_it_takes_memory_on_the_chosen_devices_alone(devices, used, monkeypatch):
    def free_bytes(device):
        cushare.drain()
        cushare.Context.primary(device).trim()
        with cushare.device(device):
            return driver.free_memory()

    monkeypatch.setenv("CUSHARE_ENCODER_KERNELS", "portable")
    before = [free_bytes(device) for device in range(2)]
    with open_folder("mean_pooling", devices=devices, max_packed_rows=64) as encoder:
        assert [device for device in range(2) if free_bytes(device) < before[device]] == used
        assert len(served(encoder)) == len(used)


def test_a_list_is_spread_and_keeps_its_order():
    places = np.arange(500) % 61
    with small_encoder() as one, small_encoder(devices=[0, 1]) as two:
        expected = one.embed(TEXTS)[places]
        assert_close(two.embed(TEXTS[place] for place in places), expected)
        assert min(served(two)) > 0
        assert_close(asyncio.run(two.embed_async(TEXTS[place] for place in places)), expected)


def test_a_spread_list_keeps_its_ranks_and_its_rows_for_tokens():
    documents = [f"{text} {TEXTS[place % 7]}" for place, text in enumerate(TEXTS * 2)]
    with open_folder("rerank_token_types") as one, open_folder("rerank_token_types", devices=[0, 1]) as two:
        ranks = sorted(two.rerank("tea", documents), key=lambda rank: rank.index)
        expected = one.score(("tea", document) for document in documents)
        assert_close(np.float32([[rank.score] for rank in ranks]), expected)
        assert min(served(two)) > 0
    with open_folder("classify_tokens") as one, open_folder("classify_tokens", devices=[0, 1]) as two:
        assert_close(np.vstack(two.classify_tokens(documents)), np.vstack(one.classify_tokens(documents)))
        assert min(served(two)) > 0


def test_threads_and_tasks_share_the_devices_and_keep_their_context():
    async def in_tasks(texts):
        return await asyncio.gather(*map(two.embed_async, texts))

    def work(index):
        with driver.pushed(foreign):
            vectors = [two.embed(text) for text in TEXTS[index::8]], asyncio.run(in_tasks(TEXTS[index::8]))
            assert driver.current() == foreign
        return vectors

    with driver.foreign_context() as foreign, small_encoder() as one, small_encoder(devices=[1, 0]) as two:
        expected = one.embed(TEXTS)
        for index, results in enumerate(on_threads(8, work)):
            for vectors in results:
                assert_close(vectors, expected[index::8])
        assert min(served(two)) > 0


def test_metrics_are_the_sums_of_the_devices():
    with small_encoder(devices=[0, 1]) as encoder:
        encoder.embed(TEXTS * 3)
        with pytest.raises(cushare.TooLargeError):
            encoder.embed("tea " * 9)
        total, (first, second) = encoder.metrics(), encoder.metrics_by_device()
    assert (total.requests, total.rows, total.errors) == (192, 192 * 4, {"TooLarge": 1})
    assert total.fill == total.rows / (total.rows + total.spare_rows)
    for name in ("requests", "packs", "rows", "spare_rows", "device_bytes", "pinned_bytes"):
        assert getattr(total, name) == getattr(first, name) + getattr(second, name)
    for name in ("queue_time", "latency", "pack_size"):
        whole, *parts = (getattr(metrics, name) for metrics in (total, first, second))
        assert list(whole.counts) == np.add(parts[0].counts, parts[1].counts).tolist()
        assert (whole.count, whole.sum) == (parts[0].count + parts[1].count, parts[0].sum + parts[1].sum)


@pytest.mark.parametrize("end", ["finish", "close"])
def test_ending_it_frees_every_device(end):
    encoder = small_encoder(devices=[0, 1])
    encoder.embed(TEXTS * 2)
    assert live()["pipelines"] == 2
    getattr(encoder, end)()
    assert live() == {}
    with pytest.raises(cushare.ClosedError):
        encoder.embed("tea")
    assert encoder.metrics().requests == 128


def test_a_bad_choice_is_named(ctx):
    with pytest.raises(cushare.InvalidArgumentError, match="device 1 twice"):
        small_encoder(devices=[1, 1])
    with pytest.raises(cushare.NoDeviceError, match="no device 2"):
        small_encoder(devices=[0, 2])
    with pytest.raises(cushare.InvalidArgumentError, match="`context` or `devices`"):
        small_encoder(devices=[0], context=ctx)
    for devices in (2, "0,1", ["cuda:0"], [0.5], [2**40]):
        with pytest.raises(cushare.InvalidArgumentError, match="`devices`"):
            small_encoder(devices=devices)
