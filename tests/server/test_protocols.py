"""What each route takes and gives, and how it refuses bad input."""

import base64
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import openapi_spec_validator
import pytest

import cushare
from servers import CLASSIFIER, EMBEDDER, FOLDERS, QUERY, RERANKER, TEXTS, TOO_LONG, close, serving

OPENAI = "/v1/embeddings"


def vectors(response):
    return [each["embedding"] for each in response["data"]]


def test_base64_is_little_endian_float32(server, embedder):
    encoded = vectors(server.answer(OPENAI, input=TEXTS[0], encoding_format="base64"))
    close([np.frombuffer(base64.b64decode(each), "<f4") for each in encoded], embedder.embed(TEXTS[:1]))


def test_concurrent_callers_of_two_models_each_get_their_own_answers(server, embedder, reranker):
    def call(caller):
        texts = [f"caller {caller} sends text {text}" for text in range(caller % 3 + 1)]
        return texts, server.answer("/embed", inputs=texts), server.answer("/rerank", query=QUERY, texts=texts)

    with ThreadPoolExecutor(24) as threads:
        for texts, embedded, ranks in threads.map(call, range(24)):
            close(embedded, embedder.embed(texts))
            close([each["score"] for each in ranks], [each.score for each in reranker.rerank(QUERY, texts)])


def test_a_prompt_is_chosen_by_its_name(server):
    with cushare.Encoder(FOLDERS / "prompt_not_asked_for") as encoder:
        prompted, plain = encoder.embed(["tea"], prompt_name="query"), encoder.embed(["tea"])
        plain_ids = list(encoder.tokenize("tea"))
    assert not np.allclose(prompted, plain, atol=1e-3)
    close(server.answer("/embed", model="prompted", inputs="tea", prompt_name="query", normalize=False), prompted)
    close(vectors(server.answer(OPENAI, model="prompted", input="tea", prompt_name="query")), prompted)
    close(vectors(server.answer(OPENAI, model="prompted", input="tea")), plain)
    (tokens,) = server.answer("/tokenize", model="prompted", inputs="tea", prompt_name="query")
    assert len(tokens) > len(plain_ids) and [token["id"] for token in tokens[-2:]] == plain_ids[-2:]


def test_teis_route_normalises_unless_told_not_to_and_openais_keeps_the_models_way(server):
    with cushare.Encoder(FOLDERS / "gelu_exact") as encoder:
        own = encoder.embed(["tea"])
    assert abs(np.linalg.norm(own) - 1) > 0.1
    close(server.answer("/embed", model="plain", inputs="tea"), own / np.linalg.norm(own))
    close(server.answer("/embed", model="plain", inputs="tea", normalize=False), own)
    close(vectors(server.answer(OPENAI, model="plain", input="tea")), own)


def test_raw_scores_leave_out_a_rerankers_activation():
    folder = FOLDERS / "rerank_token_types"
    with serving("--model", folder) as server, cushare.Encoder(folder) as encoder:
        logit = encoder.score([("tea", "the tea")], raw=True)[0, 0]
        (raw,) = server.answer("/rerank", query="tea", texts=["the tea"], raw_scores=True, return_text=True)
        assert raw == {"index": 0, "text": "the tea", "score": pytest.approx(logit, abs=2e-5)}
        (rank,) = server.answer("/", query="tea", texts=["the tea"])
        assert rank == {"index": 0, "score": pytest.approx(1 / (1 + np.exp(-logit)), abs=2e-5)}
        close(server.answer("/predict", inputs=["tea", "the tea"])[0]["score"], rank["score"])
        status, error = server.post("/embed", {"inputs": "tea"})
        assert status == 404 and "no model that can embed" in error["error"]


def test_jinas_request_gets_its_documents_and_usage(server, reranker):
    documents = [{"text": text} for text in TEXTS]
    answer = server.answer("/v1/rerank", query=QUERY, documents=documents, top_n=99, return_documents=True)
    assert [each["document"] for each in answer["results"]] == [
        documents[r.index] for r in reranker.rerank(QUERY, TEXTS)
    ]
    tokens = sum(len(reranker.tokenize(QUERY)) + len(reranker.tokenize(text)) - 1 for text in TEXTS)
    assert (answer["model"], answer["usage"]) == (RERANKER, {"total_tokens": tokens})


def test_predict_takes_a_text_a_pair_or_a_list_of_either(server, classifier):
    def in_label_order(predictions):
        assert [each["score"] for each in predictions] == sorted((each["score"] for each in predictions), reverse=True)
        return [next(each["score"] for each in predictions if each["label"] == label) for label in classifier.labels]

    text, pair = classifier.classify("Dull."), classifier.score([("Dull.", "No, superb!")])[0]
    close(in_label_order(server.answer("/predict", inputs="Dull.")), text)
    close(in_label_order(server.answer("/predict", inputs=["Dull.", "No, superb!"])), pair)
    several = server.answer("/predict", inputs=[["Dull."], ["Dull.", "No, superb!"]])
    close([in_label_order(each) for each in several], [text, pair])
    raw = server.answer("/predict", inputs="Dull.", raw_scores=True)
    close(in_label_order(raw), classifier.classify("Dull.", raw=True))


def test_tokenize_spells_each_token_and_never_cuts(server, embedder):
    seconds = server.metric("tokenizing_seconds_total")
    short, long = server.answer("/tokenize", inputs=["Unbaked", TOO_LONG])
    assert server.metric("tokenizing_seconds_total") > seconds
    assert [token["text"] for token in short] == ["[CLS]", "un", "##ba", "##ked", "[SEP]"]
    assert [token["special"] for token in short] == [True, False, False, False, True]
    assert [token["id"] for token in long] == list(embedder.tokenize(TOO_LONG))
    assert server.answer("/tokenize", inputs="Unbaked", add_special_tokens=False) == [short[1:-1]]


def test_info_describes_the_first_model_and_lists_all(server):
    status, info = server.get("/info")
    assert (status, info["model_id"], info["max_input_length"], info["auto_truncate"]) == (200, EMBEDDER, 256, False)
    assert info["model_type"] == {"embedding": {"pooling": "mean", "dimensions": 384}}
    assert list(info["models"][1]["model_type"]) == ["reranker"]
    assert info["models"][2]["model_type"]["classifier"]["id2label"] == {"0": "NEGATIVE", "1": "POSITIVE"}


def test_the_openapi_document_is_valid_and_describes_real_exchanges(server):
    _, document = server.get("/openapi.json")
    openapi_spec_validator.validate(document)

    def check(value, described):
        jsonschema.validate(
            value, described["content"]["application/json"]["schema"] | {"components": document["components"]}
        )

    rerank = {"query": QUERY, "documents": ["a", {"text": "b"}], "return_documents": True}
    bodies = {
        OPENAI: {"input": TEXTS, "encoding_format": "base64"},
        "/v1/rerank": rerank,
        "/v2/rerank": rerank,
        "/embed": {"inputs": "a"},
        "/rerank": {"query": QUERY, "texts": TEXTS},
        "/predict": {"inputs": [["a"], ["a", "b"]]},
        "/tokenize": {"inputs": "a"},
    }
    assert set(bodies) == {path for path, methods in document["paths"].items() if "post" in methods}
    for path, body in bodies.items():
        operation = document["paths"][path]["post"]
        check(body, operation["requestBody"])
        check(server.answer(path, **body), operation["responses"]["200"])
        with pytest.raises(jsonschema.ValidationError):
            check({}, operation["requestBody"])
    for path in ("/v1/models", "/info", "/health"):
        check(server.get(path)[1], document["paths"][path]["get"]["responses"]["200"])


def test_the_metrics_count_work_statuses_and_tokenizing(server, embedder):
    def read():
        own = ("requests_total", "rows_total", "latency_seconds_count", "tokenizing_seconds_total")
        statuses = [server.metric("http_responses_total", route=OPENAI, status=status) for status in ("200", "400")]
        errors = server.metric("errors_total", model=EMBEDDER, kind="TooLarge")
        return np.array([*(server.metric(name, model=EMBEDDER) for name in own), *statuses, errors])

    before = read()
    server.answer(OPENAI, input=TEXTS)
    server.post(OPENAI, {"input": TOO_LONG})
    requests, rows, timed, tokenizing, *failures = read() - before
    assert (requests, rows, timed) == (4, sum(len(embedder.tokenize(text)) for text in TEXTS), 4)
    assert tokenizing > 0 and failures == [1, 1, 1]


@pytest.mark.parametrize(
    ("path", "body", "status", "complaint"),
    [
        (OPENAI, b"", 400, "not a JSON object"),
        (OPENAI, b'{"input": "caf\xe9"}', 400, "not JSON"),
        (OPENAI, rb'{"input": "half \ud83d of a pair"}', 400, "not JSON"),
        (OPENAI, rb'{"input": ["fine", "\udc00"]}', 400, "input[1]: lone"),
        (OPENAI, b'{"input": "a"} and more', 400, "not JSON"),
        (OPENAI, b'{"input": "a", "input": "b"}', 400, "duplicate field"),
        (OPENAI, b'"text"', 400, "not a JSON object"),
        (OPENAI, ["text", None, None, None, None, None, None], 400, "not a JSON object"),
        (OPENAI, {}, 400, "missing field `input`"),
        (OPENAI, {"input": None}, 400, "input: invalid type"),
        (OPENAI, {"input": []}, 400, "the list is empty"),
        (OPENAI, {"input": ["text", 1]}, 400, "item 1 mixes"),
        (OPENAI, {"input": ["text", None]}, 400, "input[1]: "),
        (OPENAI, {"input": [[1], [2, -1]]}, 400, "input[1][1]: "),
        (OPENAI, {"input": [2**32 + 5]}, 400, "input[0]: "),
        (OPENAI, {"input": [101, 102]}, 400, "--allow-token-ids"),
        (OPENAI, {"input": "a", "dimensions": 0}, 400, "from 1 to 384"),
        (OPENAI, {"input": "a", "dimensions": 2**63}, 400, "from 1 to 384"),
        (OPENAI, {"input": "a", "encoding_format": "int8"}, 400, "encoding_format: "),
        (OPENAI, {"input": "a", "normalise": False}, 400, "unknown field `normalise`"),
        (OPENAI, {"input": "a", "model": RERANKER}, 400, "cannot embed"),
        ("/v2/rerank", {"query": "a", "documents": []}, 400, "the list is empty"),
        ("/v2/rerank", {"query": "a", "documents": ["b", {"title": "c"}]}, 400, "documents[1]: missing field `text`"),
        ("/v2/rerank", {"query": "a", "documents": ["b"], "top_n": 0}, 400, "top_n: "),
        ("/v2/rerank", {"query": "a", "documents": ["b"], "model": CLASSIFIER}, 400, "cannot rerank"),
        ("/v1/rerank", {"query": "a", "documents": ["b"], "rank_fields": ["title"]}, 400, "only `text`"),
        ("/v1/rerank", {"query": "a", "documents": ["b"], "max_chunks_per_doc": 5}, 400, "never split"),
        ("/embed", {"inputs": [[101, 102]]}, 400, "--allow-token-ids"),
        ("/embed", {"inputs": "a", "prompt_name": "absent"}, 400, "no prompt named"),
        ("/embed", {"inputs": "a", "truncation_direction": "left"}, 400, "truncation_direction: "),
        ("/predict", {"inputs": ["a", "b", "c"]}, 400, "put each in an array"),
        ("/predict", {"inputs": [["a", "b", "c"]]}, 400, "put each in an array"),
        ("/predict", {"inputs": [["a"], []]}, 400, "inputs[1]: the list is empty"),
        ("/predict", {"inputs": "a", "model": EMBEDDER}, 400, "cannot classify"),
        ("/tokenize", {"inputs": [1]}, 400, "only text"),
        ("/elsewhere", {}, 404, "no such route"),
        ("/info", {}, 405, "another method"),
        pytest.param(OPENAI, b'{"input": ' + b"[" * 100_000, 400, "input[0][0]: ", id="deep"),
        pytest.param(OPENAI, {"input": "a", "dimensions": "b" * 100_000}, 400, "b…", id="long complaint"),
        pytest.param(OPENAI, {"input": [""] * 10_001}, 413, "limit is 10000", id="many texts"),
        pytest.param("/rerank", {"query": "a", "texts": [""] * 10_001}, 413, "limit is 10000", id="many documents"),
        pytest.param("/predict", {"inputs": [[""]] * 10_001}, 413, "limit is 10000", id="many arrays"),
        pytest.param("/embed", {"inputs": TOO_LONG}, 413, "text 0 has more than 256 tokens", id="long text"),
    ],
)
def test_bad_input_is_refused_in_its_protocols_form_and_nothing_runs(server, path, body, status, complaint):
    packs = server.metric("packs_total")
    got, error = server.post(path, body)
    if path in (OPENAI, "/elsewhere"):
        message = error["error"]["message"]
        assert error["error"]["type"] == "invalid_request_error"
    else:
        message = error["message" if path.startswith("/v") else "error"]
    assert got == status and complaint in message
    assert server.metric("packs_total") == packs


def test_users_text_reaches_neither_the_log_nor_the_metrics():
    with serving("--model", FOLDERS / "mean_pooling", CUSHARE_LOG="trace") as server:
        statuses = [
            server.post(OPENAI, body)[0]
            for body in (
                {"input": "secret"},
                {"input": "secret " * 999},
                {"secret": 1},
                {"input": "a", "model": "secret"},
            )
        ]
        assert statuses == [200, 400, 400, 404]
        assert server.get("/secret")[0] == server.get("/v1/models/secret")[0] == 404
        assert b"secret" not in server.exchange("GET", "/metrics")[1]
        server.process.terminate()
        server.process.wait()
        assert "stopped" in server.log and "secret" not in server.log
