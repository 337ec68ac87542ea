"""The limits, slow and vanishing clients, and stopping."""

import contextlib
import json
import resource
import signal
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import cushare
from servers import EMBEDDER, FOLDERS, PATIENCE, close, read_response, serving, wait_until

TINY = FOLDERS / "mean_pooling"
MIB = 1 << 20
# The simulator takes many minutes over this with a real model, so a test decides when it ends. Its packs are short.
ENDLESS = {"inputs": ["far too long " * 80] * 10_000}


@contextlib.contextmanager
def busy(*flags):
    """A server at work on one request, and that request's socket."""
    models = ["--model", EMBEDDER, "--model", TINY, "--name", "tiny"]
    with serving(*models, "--lanes", "1", *flags) as server, server.begin_post("/embed", ENDLESS) as connection:
        wait_until(lambda: server.metric("waiting") > 0)
        yield server, connection


def test_waiting_inputs_are_counted_and_a_caller_that_leaves_has_its_work_cancelled():
    with busy("--max-waiting", "10002") as (server, connection):
        assert len(server.answer("/embed", model="tiny", inputs=["a", "b"])) == 2
        response, body = server.exchange("POST", "/v1/embeddings", json.dumps({"input": ["a", "b", "c"]}))
        assert (response.status, response.headers["Retry-After"]) == (429, "1")
        assert json.loads(body)["error"]["type"] == "rate_limit_error"

        connection.close()
        wait_until(server.is_idle)
        assert server.metric("cancelled_total") > 0 and server.metric("requests_total") < 1000
        assert len(server.answer("/embed", model="tiny", inputs=["a", "b", "c"])) == 3


def test_a_request_that_takes_too_long_is_cancelled():
    with serving("--model", EMBEDDER, "--lanes", "1", "--request-timeout", "1") as server:
        status, error = server.post("/embed", ENDLESS)
        assert status == 408 and "cancelled" in error["error"]
        wait_until(server.is_idle)


def test_a_full_server_is_still_healthy_and_a_stop_has_a_time_limit():
    with busy("--max-waiting", "10", "--shutdown-timeout", "0.5") as (server, _):
        assert server.get("/health") == (200, {"status": "busy"})
        with server.begin_post("/embed", {"inputs": "stalled"}, unsent=3):
            server.process.terminate()
            assert server.process.wait(PATIENCE) == 0
        assert "stopped at --shutdown-timeout" in server.log


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_listening_and_finishes_what_has_begun(number):
    with serving("--model", TINY, "--shutdown-timeout", "600") as server, server.connect():
        expected = server.answer("/embed", inputs="tea")
        with server.begin_post("/embed", {"inputs": "tea"}, unsent=2) as connection:
            wait_until(lambda: server.metric("http_memory_bytes") > 0)
            server.process.send_signal(number)
            wait_until(lambda: not server.is_listening())
            connection.sendall(b'"}')
            assert read_response(connection) == (200, expected)
        assert server.process.wait(PATIENCE) == 0 and "Traceback" not in server.log


def test_clients_that_stall_are_dropped_and_their_memory_returns():
    with serving("--model", TINY, "--client-timeout", "0.5") as server:
        with server.connect() as silent, server.connect() as half_a_header:
            half_a_header.sendall(b"POST /embed HTT")
            assert silent.recv(1) == half_a_header.recv(1) == b""
        with server.begin_post("/embed", {"inputs": "tea"}, unsent=2) as half_a_body:
            assert read_response(half_a_body)[0] == 408
        with server.begin_post("/tokenize", {"inputs": "a " * 500_000}) as not_reading:
            assert not_reading.recv(12) == b"HTTP/1.1 200"
            wait_until(server.is_idle)


def test_a_connection_past_the_limit_gets_429_and_monitors_are_still_answered():
    with serving("--model", TINY, "--max-connections", "2") as server:
        with server.connect(), server.connect():
            assert server.post("/embed", {"inputs": "tea"})[1]["error_type"] == "Overloaded"
            assert server.get("/health")[0] == 200 and server.metric("http_connections") == 2
        wait_until(lambda: server.post("/embed", {"inputs": "tea"})[0] == 200)


def test_a_body_past_the_limit_gets_413_however_it_is_sent():
    body = b'{"inputs": "tea"}'.ljust(MIB)
    with serving("--model", TINY, "--max-body-mib", "1") as server:
        assert server.post("/embed", body)[0] == 200
        assert server.post("/embed", body + b" ")[0] == server.post("/embed", body * 40)[0] == 413
        assert server.post("/embed", iter([body, b" "]))[0] == 413
        with server.connect() as connection:
            connection.sendall(b"POST /embed HTTP/1.1\r\nHost: test\r\nContent-Length: 99999999999\r\n\r\n")
            assert read_response(connection)[0] == 413


def test_an_answer_that_could_never_fit_gets_413_and_one_that_must_wait_for_memory_429():
    with serving("--model", TINY, "--max-memory-mib", "2") as server:
        status, error = server.post("/embed", {"inputs": [""] * 10_000})
        assert status == 413 and "split it" in error["error"]
        with server.begin_post("/embed", {"inputs": " " * 1_000_000}, unsent=2):
            wait_until(lambda: server.metric("http_memory_bytes") > 2_000_000)
            assert server.post("/embed", {"inputs": [""] * 200})[0] == 429
        wait_until(lambda: server.post("/embed", {"inputs": [""] * 200})[0] == 200)


def largest(make):
    """The body that `make` gives for the most characters, if each takes that many bytes of JSON."""

    def encode(count):
        return json.dumps(make(count), ensure_ascii=False, separators=(",", ":")).encode()

    step = len(encode(2)) - len(encode(1))
    return encode(1 + (16 * MIB - len(encode(1))) // step)


def test_under_a_memory_cap_a_crowd_gets_right_answers_or_4xx_and_memory_returns():
    with cushare.Encoder(TINY, truncate=True) as encoder:
        tea, teas = encoder.embed(["tea"]), encoder.embed(["tea " * 1000])
        blank, unknown = encoder.embed([""]), encoder.embed(["é" * 1000])

    def embed(inputs):
        return {"inputs": inputs, "normalize": False}

    # A path, a body, and the vector of each input if it can be served.
    largest_bodies = [
        ("/embed", largest(lambda count: embed("tea " * count)), teas),
        ("/embed", largest(lambda count: embed(" " * count)), blank),
        ("/embed", largest(lambda count: embed("é" * count)), unknown),
        ("/embed", largest(lambda count: embed(["tea " * count] * 2000)), teas),
        ("/embed", largest(lambda count: embed([""] * count)), None),
        ("/embed", largest(lambda count: embed([1] * count)), None),
        ("/embed", largest(lambda count: embed("tea " * count))[:-1], None),
        ("/tokenize", largest(lambda count: {"inputs": "!" * count}), None),
    ]
    # 64 of these are ten times the limit on waiting inputs.
    many_inputs = ("/embed", json.dumps(embed(["tea"] * 5120)).encode(), tea)

    with serving("--model", TINY, "--truncate", "--allow-token-ids") as server:

        def call(case):
            path, body, expected = case
            status, answer = server.post(path, body)
            if status == 200:
                close(answer, expected.repeat(len(answer), 0))
                assert len(answer) in (1, 2000, 5120)
            return status

        def hang_up(caller):
            with server.begin_post("/embed", embed(["tea " * 100] * 5000), unsent=caller % 2) as connection:
                connection.shutdown(socket.SHUT_RDWR)

        def send_rubbish(caller):
            with server.connect() as connection:
                connection.sendall([b"\x16\x03\x01" * 9999, b"GET / HTTP/1.1\r\nA: " + b"a" * 99_999][caller % 2])
                return int(connection.recv(12)[9:])

        call(many_inputs)
        resident = server.mib("VmRSS")
        cap = int((server.mib("VmSize") + 1024) * MIB)
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (cap, cap))

        assert [call(case) for case in largest_bodies] == [200, 200, 200, 200, 413, 413, 400, 413]
        with ThreadPoolExecutor(64) as threads:
            large = Counter(threads.map(call, largest_bodies * 8))
            many = Counter(threads.map(call, [many_inputs] * 64))
            list(threads.map(hang_up, range(64)))
            assert set(threads.map(send_rubbish, range(64))) == {400, 431}
        assert set(large) <= {200, 400, 413, 429} and set(many) <= {200, 429} and many[200] > 0

        wait_until(server.is_idle)
        wait_until(lambda: server.mib("VmRSS") < resident + 24)
        assert call(many_inputs) == 200 and "refused" not in server.log
        print(
            f"resident: {resident:.0f} MiB before, {server.mib('VmHWM'):.0f} at most, {server.mib('VmRSS'):.0f} after"
        )


def test_under_a_memory_cap_huge_texts_that_begin_with_long_blanks_do_no_harm():
    widening = "".join("a" + " " * 2**power for power in range(8, 19))
    texts = [widening + ("a" + " " * 2**18) * gaps + "\ufdfa" * 1_500_000 for gaps in (2, 16)] * 3
    with serving("--model", FOLDERS / "whitespace_unigram", "--truncate") as server:
        server.answer("/embed", inputs="a")
        cap = int((server.mib("VmSize") + 1024) * MIB)
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (cap, cap))
        with ThreadPoolExecutor(len(texts)) as threads:
            statuses = list(threads.map(lambda text: server.post("/embed", {"inputs": text})[0], texts))
        assert statuses == [200, 413] * 3
