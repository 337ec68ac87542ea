"""Published models give what their own libraries give, on awkward Unicode too."""

import asyncio

import numpy as np
import pytest

import cushare
import driver
from encoder_answers import (
    MODELS,
    assert_aligned,
    assert_right_by_default,
    assert_right_in_float32,
    needs_models,
    read_json,
)

pytestmark = [needs_models, pytest.mark.timeout(600)]

NAMES = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dslim/bert-base-NER",
]


def answers_for(name):
    if not driver.SIMULATED and not (MODELS / "real").exists():
        pytest.skip("it downloads a model, and the answers for those were not brought to this machine")
    return read_json(MODELS / "real" / f"{name.partition('/')[2]}.json")


@pytest.mark.parametrize("name", NAMES)
def test_a_published_model_is_right_in_float32(name):
    assert_right_in_float32(name, answers_for(name))


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_a_published_model_is_within_the_bound_by_default(name):
    assert_right_by_default(name, answers_for(name))


def test_minilm_saved_in_float16_is_within_the_bound_of_the_original():
    folder = MODELS / "minilm-float16"
    if not driver.SIMULATED and not folder.exists():
        pytest.skip("that model was not brought to this machine")
    expected = read_json(folder / "expected.json")
    assert_right_by_default(folder, expected)
    with cushare.Encoder(folder) as encoder:
        assert encoder.precision == ("float32" if driver.SIMULATED else "float16")


@pytest.mark.gpu
def test_minilm_is_within_the_bound_for_256_callers_at_once():
    folder = MODELS / "minilm-float16"
    if not folder.exists():
        pytest.skip("that model was not brought to this machine")
    expected = read_json(folder / "expected.json")
    texts, vectors = expected["texts"], np.array(expected["outputs"])

    async def caller(encoder, first):
        places = np.arange(first, first + 2 * len(texts)) % len(texts)
        assert_aligned(np.array([await encoder.embed_async(texts[place]) for place in places]), vectors[places], 0.9999)

    async def all_callers(encoder):
        await asyncio.gather(*(caller(encoder, first) for first in range(256)))

    with cushare.Encoder(folder, truncate=True) as encoder:
        asyncio.run(all_callers(encoder))
        sizes = encoder.metrics().pack_size
    # The mean size depends on the event loop's speed. What matters is that large packs were among those checked.
    assert any(count for bound, count in zip(sizes.bounds, sizes.counts[1:], strict=True) if bound >= 16)
