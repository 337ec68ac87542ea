"""The embeddings service, in a process of its own, through OpenAI's client. ci/test-examples installs what it needs."""

import asyncio
import base64
import contextlib
import http.client
import importlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cushare
from support import PATIENCE, ROOT, on_threads, python, samples, wait_until

openai = pytest.importorskip("openai", reason="ci/test-examples runs the service's tests")

EXAMPLES = ROOT / "examples/python"
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["Rail delays continue.", "How do I bake bread?", " ", "Ünïcode, and CAPITALS: 東京 🚆", "far too long " * 80]
HELD = [7, 7, 7]
BROKEN = [8, 8, 8]
NOT_FINITE = [9, 9, 9]
# Runs the service with a model that, for these ids, waits for a line of input, fails, or gives NaN.
LAUNCHER = f"""if True:
    import sys, torch, embeddings

    def interfere(module, arguments, result):
        if isinstance(module, torch.nn.Embedding):
            ids = arguments[0].flatten()[:3].tolist()
            if ids == {HELD}:
                print("held", flush=True)
                sys.stdin.readline()
            if ids == {BROKEN}:
                raise RuntimeError("a private detail")
            if ids == {NOT_FINITE}:
                return result * torch.nan

    torch.nn.modules.module.register_module_forward_hook(interfere)
    embeddings.main()
"""


class Server:
    def __init__(self, process, log, name):
        self.process = process
        self.log = log
        self.name = name

    def connect(self):
        def address():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"running on http://(\S+):(\d+)", self.log.read_text())

        while not (found := address()):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(0.1)
        self.host = found[1]
        self.port = int(found[2])
        self.client = openai.OpenAI(
            base_url=f"http://{self.host}:{self.port}/v1",
            api_key="unused",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def embed(self, inputs, **options):
        response = self.client.embeddings.create(model=self.name, input=inputs, **options)
        assert [item.index for item in response.data] == list(range(len(response.data)))
        return np.array([item.embedding for item in response.data])

    def send(self, method, path, body=None):
        with contextlib.closing(http.client.HTTPConnection(self.host, self.port, timeout=PATIENCE)) as connection:
            connection.request(method, path, body)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metrics(self):
        parser = importlib.import_module("prometheus_client.parser")
        families = parser.text_string_to_metric_families(self.send("GET", "/metrics")[1])
        return {":".join([each.name, *each.labels.values()]): each.value for one in families for each in one.samples}

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    @contextlib.contextmanager
    def held(self):
        """Keeps a lane busy with one request, and gives a pool of threads and that request's future."""
        with ThreadPoolExecutor(16) as threads:
            request = threads.submit(self.embed, HELD)
            assert self.process.stdout.readline() == "held\n"
            try:
                yield threads, request
            finally:
                print(file=self.process.stdin, flush=True)


@contextlib.contextmanager
def serving(folder, name, *flags, program=(sys.executable, "-c", LAUNCHER)):
    log = folder / "log"
    command = [*program, "--port", "0", "--lanes", "1", *map(str, flags)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    with (
        log.open("w") as errors,
        subprocess.Popen(command, cwd=EXAMPLES, env=environment, stderr=errors, text=True, **pipes) as process,
    ):
        try:
            server = Server(process, log, name)
            server.connect()
            with server.client:
                yield server
        finally:
            process.kill()


@pytest.fixture(scope="module")
def reference():
    with cushare.preserve_context():
        return importlib.import_module("sentence_transformers").SentenceTransformer(MODEL, device="cpu")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The Python example, or the command in CUSHARE_TEST_SERVICE, which must pass the tests marked `any_service`."""
    folder = tmp_path_factory.mktemp("server")
    if command := os.environ.get("CUSHARE_TEST_SERVICE"):
        service = serving(folder, MODEL, program=shlex.split(command))
    else:
        service = serving(folder, MODEL, "--no-warm-up")
    with service as started:
        yield started


@pytest.fixture(scope="module")
def other_model(reference, tmp_path_factory):
    """A small model that pools its first token, does not normalize, and has a limit of 16 tokens."""
    transformers = importlib.import_module("transformers")
    library = importlib.import_module("sentence_transformers")
    modules = importlib.import_module("sentence_transformers.sentence_transformer.modules")
    plain = tmp_path_factory.mktemp("plain")
    folder = tmp_path_factory.mktemp("other")
    config = transformers.BertConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    config.initializer_range = 0.3
    transformers.BertModel(config).save_pretrained(plain)
    reference.tokenizer.save_pretrained(plain)
    steps = [modules.Transformer(str(plain), max_seq_length=16), modules.Pooling(16, "cls")]
    library.SentenceTransformer(modules=steps, device="cpu").save(str(folder), create_model_card=False)
    return folder


@pytest.fixture
def other_server(other_model, tmp_path):
    flags = ["--model", other_model, "--name", "other", "--truncate", "--max-waiting", "2", "--no-warm-up"]
    with serving(tmp_path, "other", *flags) as started:
        yield started


def close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=2e-5)


@pytest.mark.any_service
def test_it_listens_on_loopback_and_is_healthy(server):
    assert server.host == "127.0.0.1"
    assert server.send("GET", "/health") == (200, '{"status":"ok"}')


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}, {"dimensions": 384, "user": "someone"}])
@pytest.mark.any_service
def test_texts_get_the_vectors_of_sentence_transformers(server, reference, options):
    close(server.embed(TEXTS, **options), reference.encode(TEXTS))
    close(server.embed(TEXTS[0], **options), reference.encode(TEXTS[:1]))


@pytest.mark.any_service
def test_token_arrays_get_the_vectors_of_their_texts(server, reference):
    arrays = reference.tokenizer(TEXTS).input_ids
    close(server.embed(arrays), reference.encode(TEXTS))
    close(server.embed(arrays[0]), reference.encode(TEXTS[:1]))


@pytest.mark.any_service
def test_a_response_has_base64_of_float32_and_counts_its_tokens(server, reference):
    response = server.client.embeddings.create(model=MODEL, input=TEXTS, encoding_format="base64")
    close(np.frombuffer(base64.b64decode(response.data[1].embedding), "<f4"), reference.encode(TEXTS[1]))
    tokens = sum(map(len, reference.tokenizer(TEXTS).input_ids))
    assert (response.object, response.model, response.data[0].object) == ("list", MODEL, "embedding")
    assert (response.usage.prompt_tokens, response.usage.total_tokens) == (tokens, tokens)


@pytest.mark.any_service
def test_the_sample_of_the_service_page_runs(server):
    (sample,) = samples("docs/service.md")
    result = python("-c", sample.replace(":8000/", f":{server.port}/"), NO_PROXY=server.host, no_proxy=server.host)
    assert result.returncode == 0, result.stderr


@pytest.mark.any_service
def test_concurrent_callers_each_get_their_own_vectors(server, reference):
    groups = [[f"caller {caller} sends text {text}" for text in range(caller % 3 + 1)] for caller in range(24)]
    for group, vectors in zip(groups, on_threads(24, lambda caller: server.embed(groups[caller])), strict=True):
        close(vectors, reference.encode(group))


def test_callers_that_wait_together_share_a_pack_and_the_metrics_show_it(server, reference):
    before = server.metrics()
    with server.held() as (threads, _):
        requests = [threads.submit(server.embed, text) for text in TEXTS]
        wait_until(lambda: server.metrics()["cushare_waiting"] == len(TEXTS))
    close(np.concatenate([request.result() for request in requests]), reference.encode(TEXTS))
    added = {name: value - before.get(name, 0) for name, value in server.metrics().items()}
    assert (added["cushare_requests_total"], added["cushare_packs_total"]) == (6, 2)
    assert added["cushare_rows_total"] == len(HELD) + sum(map(len, reference.tokenizer(TEXTS).input_ids))
    assert (added["cushare_pack_size_bucket:1.0"], added["cushare_pack_size_bucket:+Inf"]) == (1, 2)
    assert added["cushare_latency_seconds_count"] == added["cushare_queue_seconds_count"] == 6


@pytest.mark.any_service
def test_the_limits_themselves_are_served(server):
    assert server.embed("word " * 254).shape == (1, 384)
    assert server.embed([[30521]] * 2048).shape == (2048, 384)


@pytest.mark.parametrize(
    ("body", "status", "complaint"),
    [
        (b"", 400, "Invalid JSON"),
        (b'{"input": "caf\xe9"}', 400, "Invalid JSON"),
        (rb'{"input": "half \ud83d of a pair"}', 400, "Invalid JSON"),
        (rb'{"input": ["fine", "\udc00"]}', 400, "Invalid JSON"),
        pytest.param(b'{"input": ' + b"[" * 100_000, 400, "Invalid JSON", id="deep"),
        (["text"], 400, "the body: Input should be an object"),
        ({}, 400, "input: Field required"),
        ({"input": None}, 400, "input: Input should be a valid string"),
        ({"input": 5}, 400, "input: Input should be a valid string"),
        ({"input": ""}, 400, "at least 1 character"),
        ({"input": []}, 400, "at least 1 item"),
        ({"input": ["fine", ""]}, 400, "input[1]: "),
        ({"input": [[1], []]}, 400, "input[1]: "),
        ({"input": ["text", 1]}, 400, "input[1]: "),
        ({"input": [1, "2"]}, 400, "input[1]: "),
        ({"input": [1.5]}, 400, "valid integer"),
        ({"input": [True]}, 400, "valid integer"),
        ({"input": [[1], [2, -1]]}, 400, "input[1][1]: "),
        ({"input": [2**32 + 5]}, 400, "input[0]: "),
        ({"input": [[101], [101, 30522]]}, 400, "30522"),
        ({"input": ["a"] * 2049}, 400, "at most 2048"),
        ({"input": ["fine", "word " * 255]}, 400, "input 1 has 257 tokens, but the model's limit is 256"),
        ({"input": "a" * 200_001}, 400, "at most 200000 characters"),
        ({"input": [5] * 257}, 400, "257 tokens"),
        ({"input": "a" * (2 << 20)}, 413, "2097152 bytes"),
        ({"input": "a", "dimensions": 128}, 400, "384 dimensions"),
        ({"input": "a", "encoding_format": "int8"}, 400, "encoding_format: "),
        ({"input": "a", "normalize": False}, 400, "normalize: "),
        ({"input": "a", "model": "another"}, 404, MODEL),
    ],
)
@pytest.mark.any_service
def test_bad_input_is_refused_with_its_cause_and_nothing_runs(server, body, status, complaint):
    packs = server.metrics()["cushare_packs_total"]
    answer = server.send("POST", "/v1/embeddings", body if isinstance(body, bytes) else json.dumps(body))
    error = json.loads(answer[1])["error"]
    assert (answer[0], error["type"]) == (status, "invalid_request_error") and complaint in error["message"]
    assert server.metrics()["cushare_packs_total"] == packs


@pytest.mark.any_service
def test_a_body_of_no_stated_length_has_the_same_limit(server):
    assert server.send("POST", "/v1/embeddings", iter([b" " * (1 << 20)] * 2 + [b'{"input": "a"}']))[0] == 413


@pytest.mark.any_service
def test_the_client_understands_the_errors_and_the_metrics_count_them(server):
    before = server.metrics().get("cushare_errors_total:InvalidArgument", 0)
    with pytest.raises(openai.BadRequestError) as refused:
        server.embed([30522])
    assert refused.value.param == "input"
    assert server.metrics()["cushare_errors_total:InvalidArgument"] == before + 1
    with pytest.raises(openai.NotFoundError):
        server.client.models.list()
    assert server.send("GET", "/v1/embeddings")[0] == 405


def test_a_failure_of_the_model_is_a_500_for_that_caller_alone(server, reference):
    with pytest.raises(openai.InternalServerError, match="not finite"):
        server.embed(NOT_FINITE)
    with pytest.raises(openai.InternalServerError) as failed:
        server.embed(BROKEN)
    assert "a private detail" not in str(failed.value)
    wait_until(lambda: "a private detail" in server.log.read_text())
    close(server.embed(TEXTS), reference.encode(TEXTS))


def test_another_model_keeps_its_own_pooling_and_limit(other_server, other_model):
    own = importlib.import_module("sentence_transformers").SentenceTransformer(str(other_model), device="cpu")
    close(other_server.embed(TEXTS), own.encode(TEXTS))
    assert other_server.client.embeddings.create(model="other", input=TEXTS[-1]).usage.total_tokens == 16
    with pytest.raises(openai.BadRequestError, match="limit is 16"):
        other_server.embed([5] * 17)


def test_a_full_queue_gives_429_until_it_drains(other_server):
    with other_server.held() as (threads, _):
        waiting = [threads.submit(other_server.embed, text) for text in TEXTS[:2]]
        wait_until(lambda: other_server.metrics()["cushare_waiting"] == 2)
        for inputs in (TEXTS[0], TEXTS):
            with pytest.raises(openai.RateLimitError) as refused:
                other_server.embed(inputs)
            assert refused.value.response.headers["Retry-After"] == "1"
        assert other_server.send("GET", "/health") == (200, '{"status":"busy"}')
    close(np.concatenate([request.result() for request in waiting]), other_server.embed(TEXTS[:2]))


def test_sigterm_stops_listening_and_finishes_running_and_waiting_requests(other_server):
    expected = other_server.embed(TEXTS[0])
    with other_server.held() as (threads, running):
        waiting = threads.submit(other_server.embed, TEXTS[0])
        wait_until(lambda: other_server.metrics()["cushare_waiting"] == 1)
        other_server.process.terminate()
        wait_until(lambda: not other_server.is_listening())
        assert not running.done() and not waiting.done()
    assert running.result().shape == (1, 16)
    close(waiting.result(), expected)
    assert other_server.process.wait(PATIENCE) == -signal.SIGTERM
    log = other_server.log.read_text()
    assert "Application shutdown complete" in log and "Traceback" not in log


def test_it_warms_up_before_it_listens(other_model, tmp_path):
    with serving(tmp_path, str(other_model), "--model", other_model) as server:
        assert "warm" in server.log.read_text().partition("running on")[0].lower()
        assert server.embed(TEXTS[0]).shape == (1, 16)


def test_a_classifier_is_refused_at_the_start(reference, tmp_path):
    transformers = importlib.import_module("transformers")
    config = transformers.BertConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    transformers.BertForSequenceClassification(config).save_pretrained(tmp_path)
    reference.tokenizer.save_pretrained(tmp_path)
    result = python(EXAMPLES / "embeddings.py", "--model", tmp_path, "--port", "0")
    assert result.returncode == 1 and "not embeddings" in result.stderr and "Traceback" not in result.stderr


def test_texts_that_wait_are_tokenized_together_off_the_loop_up_to_a_bound(monkeypatch, reference):
    monkeypatch.syspath_prepend(EXAMPLES)
    entered = threading.Event()
    go_on = threading.Event()
    batches = []

    class HeldTokenizer:
        def encode_batch_fast(self, texts):
            batches.append(list(texts))
            entered.set()
            assert go_on.wait(PATIENCE)
            return [reference.tokenizer(text).encodings[0] for text in texts]

    async def scenario():
        tokenizer = importlib.import_module("embeddings_tokenizer").BatchingTokenizer(HeldTokenizer(), max_waiting=4)
        first = asyncio.create_task(tokenizer.encode(["a"]))
        await asyncio.to_thread(entered.wait, PATIENCE)
        cancelled, pair, last = (asyncio.create_task(tokenizer.encode(texts)) for texts in (["b"], ["c", "d"], ["e"]))
        await asyncio.sleep(0)
        with pytest.raises(importlib.import_module("embeddings_api").ApiError, match="too many inputs"):
            await tokenizer.encode(["f"])
        cancelled.cancel()
        go_on.set()
        return [*await first, *await pair, *await last]

    assert [ids.tolist() for ids in asyncio.run(scenario())] == reference.tokenizer(list("acde")).input_ids
    assert batches == [["a"], ["b", "c", "d", "e"]]


def test_a_closed_pipeline_gives_503_to_callers_and_health_checks(monkeypatch, other_model):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("embeddings")
    with cushare.transformers.pipeline(other_model) as pipeline:
        service = example.Service("other", pipeline, cushare.transformers.tokenizer(other_model), max_waiting=2)
    with importlib.import_module("starlette.testclient").TestClient(service.app()) as client:
        assert client.get("/health").status_code == 503
        response = client.post("/v1/embeddings", json={"input": "a"})
        assert (response.status_code, response.json()["error"]["type"]) == (503, "server_error")
        assert "cushare_requests_total 0.0" in client.get("/metrics").text
