"""The Encoder's interface in Python. test_encoder_sharing.py has its threads, tasks and processes."""

import asyncio
import collections
import inspect
import sys
from pathlib import Path

import numpy as np
import pytest

import cushare
from encoder_answers import MODELS, assert_close, needs_models, read_json

pytestmark = needs_models


def open_folder(name, **options):
    return cushare.Encoder(MODELS / "folders" / name, **{"precision": "float32", **options})


def known(name):
    """The folder's inputs that need no cutting, and its own library's answers for them."""
    expected = read_json(MODELS / "folders" / name / "expected.json")
    lists = ("texts", "pairs", "input_ids", "outputs", "scores")
    return {key: value[:3] if key in lists else value for key, value in expected.items()}


@pytest.fixture(params=["blocking", "awaited"])
def call(request):
    """Calls a method, or its async form."""

    def blocking(encoder, method, *arguments, **options):
        return getattr(encoder, method)(*arguments, **options)

    def awaited(encoder, method, *arguments, **options):
        return asyncio.run(getattr(encoder, f"{method}_async")(*arguments, **options))

    return blocking if request.param == "blocking" else awaited


@pytest.fixture
def embedder():
    with open_folder("mean_pooling") as encoder:
        yield encoder


@pytest.fixture
def reranker():
    with open_folder("rerank_token_types") as encoder:
        yield encoder


def test_attributes(embedder):
    assert (embedder.task, embedder.precision) == ("embed", "float32")
    assert (type(embedder.task), type(embedder.precision)) == (str, str)
    assert (embedder.dimensions, embedder.max_tokens, embedder.labels) == (64, 64, ())
    assert "mean_pooling" in repr(embedder)


def test_one_text_gives_a_vector_and_many_give_a_matrix(embedder, call):
    expected = known("mean_pooling")
    vector, matrix = call(embedder, "embed", expected["texts"][0]), call(embedder, "embed", expected["texts"])
    assert_close([vector], expected["outputs"][:1])
    assert_close(matrix, expected["outputs"])
    assert all(array.flags.writeable and array.flags.c_contiguous for array in (vector, matrix))
    assert call(embedder, "embed", ["tea"]).shape == (1, 64)
    assert call(embedder, "embed", []).shape == (0, 64)
    assert call(embedder, "embed", "").shape == (64,)


class Column:
    """Like a pandas column, it has a copy, a length and one axis, and is no sequence."""

    ndim = 1

    def __init__(self, texts):
        self.texts = list(texts)

    def __iter__(self):
        yield from self.texts

    def __len__(self):
        return len(self.texts)

    def __setitem__(self, index, text):
        self.texts[index] = text

    def copy(self):
        return Column(self.texts)


CONTAINERS = {
    "list": list,
    "deque": collections.deque,
    "array of str": lambda texts: np.array(texts, "U40"),
    "array of objects": lambda texts: np.array(texts, object),
    "column": Column,
}
ITERABLES = {
    **CONTAINERS,
    "tuple": tuple,
    "generator": lambda texts: (text for text in texts),
    "view": lambda texts: dict(enumerate(texts)).values(),
}


@pytest.mark.parametrize("make", ITERABLES.values(), ids=ITERABLES)
def test_any_iterable(embedder, call, make):
    expected = known("mean_pooling")
    assert_close(call(embedder, "embed", make(expected["texts"])), expected["outputs"])


@pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
def test_an_async_call_takes_its_texts_when_it_is_called(embedder, make):
    expected = known("mean_pooling")
    texts = make(expected["texts"])
    pending = embedder.embed_async(texts)
    texts[0] = "jam"
    assert_close(asyncio.run(pending), expected["outputs"])


@pytest.mark.parametrize("make", [list, iter])
def test_a_list_of_many_slices_keeps_its_order(call, make):
    words = ["tea", "jam", "bread", "ferry", "pier", "dawn", "crew"]
    order = np.random.default_rng(0).integers(len(words), size=400)
    with open_folder("mean_pooling", max_packed_rows=64, lanes=1) as encoder:
        got = call(encoder, "embed", make([words[index] + " " * 1000 for index in order]))
        assert_close(got, encoder.embed(words)[order])


def test_prompts(call):
    with open_folder("prompt_not_asked_for") as encoder:
        plain, prompted = encoder.embed(["tea", "passage: tea"])
        assert not np.allclose(plain, prompted, atol=1e-2)
        assert_close([call(encoder, "embed", "tea", prompt_name="document")], [prompted])
        assert_close(call(encoder, "embed", ["tea"], prompt="passage: "), [prompted])
        assert_close([call(encoder, "embed", "tea", prompt=None, prompt_name=None)], [plain])
        with pytest.raises(cushare.InvalidArgumentError, match=r"nope.*document.*query"):
            call(encoder, "embed", "tea", prompt_name="nope")


def test_an_embedder_with_no_prompts_knows_query_and_document():
    with open_folder("classify_label_order", task="embed") as encoder:
        for name in ("query", "document"):
            assert_close(encoder.embed(["tea"], prompt_name=name), encoder.embed(["tea"]))
        with pytest.raises(cushare.InvalidArgumentError, match="passage"):
            encoder.embed("tea", prompt_name="passage")


def test_dimensions_are_normalised_again_if_the_model_normalises(embedder, call):
    assert_close([call(embedder, "embed", "tea", dimensions=8)], [embedder.embed("tea")[:8]])
    with open_folder("cls_pooling") as encoder:
        start = encoder.embed("tea")[:8]
        assert_close(call(encoder, "embed", ["tea"], dimensions=8), [start / np.linalg.norm(start)])
    for wrong in (0, -1, 65, 1.5):
        with pytest.raises(cushare.InvalidArgumentError, match="`dimensions`"):
            call(embedder, "embed", "tea", dimensions=wrong)


def test_a_long_text_is_cut_only_when_asked(call):
    long, cut = "tea " * 20, "tea " * 6
    with open_folder("mean_pooling", max_tokens=8) as encoder:
        with pytest.raises(cushare.TooLargeError, match=r"text 2 .* 8 tokens.*`truncate`"):
            call(encoder, "embed", ["tea", cut, long])
        assert_close([call(encoder, "embed", long, truncate=True)], [encoder.embed(cut)])
        assert len(call(encoder, "tokenize", long)) == 22
    with open_folder("mean_pooling", max_tokens=8, truncate=True) as encoder:
        assert_close([call(encoder, "embed", long)], [encoder.embed(cut)])
        with pytest.raises(cushare.TooLargeError):
            call(encoder, "embed", long, truncate=False)


def test_pooling_and_normalize_replace_the_folders(embedder):
    mean = embedder.embed("tea")
    with open_folder("mean_pooling", pooling="mean_sqrt_len_tokens") as encoder:
        assert_close([encoder.embed("tea")], [mean * np.sqrt(3)])
    with open_folder("mean_pooling", normalize=True) as encoder:
        assert_close([encoder.embed("tea")], [mean / np.linalg.norm(mean)])


def test_tokenize(embedder, call):
    expected = known("mean_pooling")
    assert call(embedder, "tokenize", expected["texts"][0]) == expected["input_ids"][0]
    assert call(embedder, "tokenize", iter(expected["texts"] * 50)) == expected["input_ids"] * 50
    start, tea, end = expected["input_ids"][2]
    assert call(embedder, "tokenize", "tea " * 5000) == [start, *[tea] * 5000, end]


def test_score(reranker, call):
    expected = known("rerank_token_types")
    assert reranker.task == "rerank"
    for pairs in (expected["pairs"], map(tuple, expected["pairs"]), np.array(expected["pairs"])):
        assert_close(call(reranker, "score", pairs), expected["scores"])
    assert_close(call(reranker, "score", expected["pairs"], raw=True), expected["outputs"])


@pytest.mark.parametrize("raw", [False, True])
def test_rerank(reranker, call, raw):
    query, documents = "Who sells tea?", ["a baker sells tea", "the ferry", "plum jam", "storms close the harbour"]
    scores = reranker.score([(query, document) for document in documents], raw=raw)[:, 0]
    ranked = call(reranker, "rerank", query, documents, raw=raw)
    assert [found.index for found in ranked] == np.argsort(-scores).tolist()
    assert [found.score for found in ranked] == pytest.approx(sorted(scores, reverse=True), abs=1e-4)
    best = call(reranker, "rerank", query, iter(documents), top_k=2, raw=raw)
    assert [found.index for found in best] == [found.index for found in ranked[:2]]
    assert call(reranker, "rerank", query, []) == []


def test_classify(call):
    expected = known("classify_label_order")
    with open_folder("classify_label_order") as encoder:
        assert (encoder.task, encoder.labels) == ("classify", tuple(expected["labels"]))
        assert_close(call(encoder, "classify", expected["texts"]), expected["scores"])
        assert_close([call(encoder, "classify", expected["texts"][1], raw=True)], expected["outputs"][1:2])


def test_classify_tokens(call):
    expected = known("classify_tokens")
    with open_folder("classify_tokens") as encoder:
        many = call(encoder, "classify_tokens", expected["texts"])
        assert isinstance(many, list) and call(encoder, "classify_tokens", []) == []
        assert_close(many, expected["outputs"])
        assert_close([call(encoder, "classify_tokens", expected["texts"][1])], expected["outputs"][1:2])


@pytest.mark.parametrize("method", ["embed", "tokenize"])
@pytest.mark.parametrize(
    ("texts", "complaint"),
    [
        (["tea", None], "text 1 must be a str, but is None"),
        (["tea"] * 70 + [b"tea"], r"text 70 must be a str.*\(bytes\)"),
        (["tea", float("nan")], "text 1 must be a str, but is nan"),
        ([["tea"]], "text 0 must be a str"),
        (["tea", "jam \ud83d"], "text 1 has a lone surrogate at character 4"),
        ("\udc80", "the text has a lone surrogate"),
        *[(wrong, "`texts` must be a str, or an iterable") for wrong in (None, 3, b"", {"text": "tea"})],
        (np.array([["tea"]]), "`texts` must be a str, or an iterable"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_what_is_no_text_is_named_and_fails_its_call_alone(embedder, call, method, texts, complaint):
    with pytest.raises(cushare.InvalidArgumentError, match=complaint):
        call(embedder, method, texts)
    assert_close([embedder.embed("tea")], known("mean_pooling")["outputs"][2:])


@pytest.mark.parametrize(
    ("method", "arguments", "complaint"),
    [
        ("score", ["ab"], "`pairs` must be an iterable of pairs"),
        ("score", [("ab", "cd")], "pair 0 must be two texts"),
        ("score", [[("a", "b"), ("a", "b", "c")]], "pair 1 must be two texts"),
        ("score", [[{"a", "b"}]], "pair 0 must be two texts"),
        ("score", [[("a", None)]], "pair 0 has a second text that must be a str"),
        ("rerank", ["tea", "one document"], "`documents` must be an iterable of texts"),
        ("rerank", ["tea", ["a", 2]], "document 1 must be a str"),
        ("rerank", [["tea"], ["a"]], "`query` must be a str"),
        ("rerank", ["tea", ["a"], -1], "`top_k`"),
        ("embed", ["tea"], "a reranker: call rerank or score"),
    ],
)
def test_what_a_reranker_cannot_take_is_named(reranker, call, method, arguments, complaint):
    with pytest.raises(cushare.InvalidArgumentError, match=complaint):
        call(reranker, method, *arguments)


def test_a_generators_own_exception_passes_through(embedder, call):
    def texts():
        yield from ["tea"] * 70
        raise ZeroDivisionError("the reader's own")

    with pytest.raises(ZeroDivisionError, match="the reader's own"):
        call(embedder, "embed", texts())


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"precision": "half"}, "`precision` must be one of 'float16', 'bfloat16', 'float32'"),
        ({"task": "search"}, "`task` must be one of 'embed'"),
        ({"pooling": 1}, "`pooling` must be one of 'mean'"),
        ({"context": 0}, "`context`"),
        ({"max_waiting": -1}, "max_waiting cannot be negative"),
    ],
)
def test_a_bad_option_is_named(options, complaint):
    with pytest.raises(cushare.InvalidArgumentError, match=complaint):
        open_folder("mean_pooling", **options)


def test_a_path_is_never_taken_for_a_name_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cushare.NotFoundError) as caught:
        cushare.Encoder(Path("models/missing"))
    assert str(tmp_path / "models/missing") in str(caught.value)


def test_no_utf8_stays_cached_in_a_text(embedder, call):
    text = "caf\u00e9 " * len(embedder.task)
    size = sys.getsizeof(text)
    assert_close([call(embedder, "embed", text), *call(embedder, "embed", [text])], embedder.embed(["cafe " * 5] * 2))
    assert sys.getsizeof(text) == size


def test_with_and_async_with_close_it(call):
    async def use():
        async with open_folder("mean_pooling") as encoder:
            await encoder.embed_async(["tea", "jam"])
        return encoder

    with open_folder("mean_pooling") as closed:
        closed.embed(["tea", "jam"])
    for encoder in (closed, asyncio.run(use())):
        for method in ("embed", "tokenize"):
            with pytest.raises(cushare.ClosedError):
                call(encoder, method, "tea")
        encoder.close()
        assert (encoder.dimensions, encoder.metrics().requests, encoder.metrics().rows) == (64, 2, 6)


def test_each_async_form_has_the_same_parameters():
    for name in ("embed", "rerank", "score", "classify", "classify_tokens", "tokenize"):
        blocking, awaited = getattr(cushare.Encoder, name), getattr(cushare.Encoder, f"{name}_async")
        assert inspect.signature(blocking) == inspect.signature(awaited)
