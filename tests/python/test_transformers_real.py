"""`cushare.transformers` with real models, which it downloads, against their own libraries."""

from pathlib import Path

import pytest

import cushare
import driver
from support import logged, python, samples, with_release
from transformers_support import close, encode, encode_with_types, hf, served, st, torch

pytestmark = [
    pytest.mark.skipif(not driver.SIMULATED, reason="it is not run on a GPU machine: it downloads models"),
    pytest.mark.timeout(600),
]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["Maria flew from Lisbon to Oslo.", "", "Ünïcode, and CAPITALS: 東京 🚆", "What a dull film."]
TOO_LONG = " ".join(f"Line {number} of the timetable has changed." for number in range(80))


@pytest.mark.parametrize(
    ("name", "limit", "packs"),
    [(MINILM, 256, 1), ("intfloat/e5-small-v2", 512, 1), ("sentence-transformers/all-mpnet-base-v2", 384, 5)],
)
def test_embeddings_equal_those_of_sentence_transformers(name, limit, packs, caplog):
    texts = [*TEXTS, TOO_LONG]
    requests = encode(served.tokenizer(name, truncate=True), texts)
    with served.pipeline(name) as pipeline:
        vectors = pipeline.run_many(requests)
        assert (pipeline.max_sizes["tokens"], len(requests[-1]), pipeline.metrics().packs) == (limit, limit, packs)
    close(vectors, st.SentenceTransformer(name, device="cpu").encode(texts, batch_size=1), tolerance=1e-5)
    assert len(logged(caplog)) == (0 if packs == 1 else 1)


@pytest.mark.parametrize(("dtype", "cosine"), [("float16", 0.9999), ("bfloat16", 0.999)])
def test_a_real_model_passes_the_check_in_half_precision(dtype, cosine, caplog):
    with served.pipeline(MINILM, dtype=dtype) as pipeline:
        vectors = pipeline.run_many(encode(served.tokenizer(MINILM), TEXTS))
    assert logged(caplog) == []
    assert (vectors * st.SentenceTransformer(MINILM, device="cpu").encode(TEXTS)).sum(1).min() > cosine


def test_a_rerankers_scores_equal_those_of_sentence_transformers():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    pairs = [("Where did Maria fly to?", text) for text in (TEXTS[0], TEXTS[3], TOO_LONG)]
    with served.pipeline(name) as pipeline:
        scores = pipeline.run_many(encode_with_types(served.tokenizer(name, truncate=True), pairs))
        assert pipeline.metrics().packs == 1
    expected = st.CrossEncoder(name, device="cpu").predict(pairs, activation_fn=torch.nn.Identity(), batch_size=1)
    close(scores, expected[:, None])
    assert scores[0] > 1 > 0 > scores[1]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("dslim/bert-base-NER", hf.AutoModelForTokenClassification),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", hf.AutoModelForSequenceClassification),
    ],
)
def test_a_classifiers_scores_equal_those_of_transformers(name, kind):
    with served.pipeline(name) as pipeline:
        scores = pipeline.run_many(encode(served.tokenizer(name), TEXTS))
        assert pipeline.metrics().packs == 1
    model = kind.from_pretrained(name)
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    with torch.no_grad():
        close(scores, [model(**tokenizer(text, return_tensors="pt")).logits[0].numpy() for text in TEXTS])


def test_a_revision_is_pinned_and_a_cached_model_loads_offline():
    hub = pytest.importorskip("huggingface_hub")
    commit = Path(hub.hf_hub_download(MINILM, "config.json")).parent.name
    with served.pipeline(MINILM, revision=commit) as pipeline:
        [vector] = pipeline.run_many(encode(served.tokenizer(MINILM, revision=commit), TEXTS[:1]))
    code = f"""
import cushare.transformers as served, numpy as np
with served.pipeline({MINILM!r}) as pipeline:
    print(pipeline.run(np.int32(served.tokenizer({MINILM!r}).encode({TEXTS[0]!r}).ids))[0])
"""
    offline = python("-c", code, HF_HUB_OFFLINE="1", seconds=500)
    assert offline.returncode == 0, offline.stderr
    assert float(offline.stdout) == pytest.approx(vector[0], abs=1e-5)
    for load in (served.pipeline, served.tokenizer):
        with pytest.raises(cushare.NotFoundError, match="no-such-branch"):
            load(MINILM, revision="no-such-branch")


@pytest.mark.parametrize("page", [*with_release("models.md"), "tests/release/readme-transformers.md"])
def test_the_samples_of_the_models_page_run_in_order(page):
    exec("\n".join(samples(page)), {})
