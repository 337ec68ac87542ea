"""The command line, and what its flags change."""

import subprocess
import sys
from pathlib import Path

import pytest

import cushare
from servers import FOLDERS, PROGRAM, TOO_LONG, close, serving, wait_until

TINY = FOLDERS / "mean_pooling"
# Runs the wheel's server. Once it has read a line, the driver reports a fault in a kernel.
WITH_A_FAULT = """if True:
    import sys, threading, cushare, cushare.__main__

    def fault():
        sys.stdin.readline()
        cushare.Simulator().fail_call("", 1, 700)

    threading.Thread(target=fault, daemon=True).start()
    sys.exit(cushare.__main__.main())
"""


@pytest.fixture
def tiny():
    with cushare.Encoder(TINY) as encoder:
        yield encoder


def test_it_listens_on_loopback_and_is_healthy(server):
    assert server.host == "127.0.0.1"
    assert server.get("/health") == (200, {"status": "ok"})


def test_the_wheel_installs_a_command(tiny):
    with serving("--model", TINY, program=[Path(sys.executable).with_name("cushare")]) as server:
        close(server.answer("/embed", inputs="tea", normalize=False), tiny.embed(["tea"]))


@pytest.mark.parametrize(("flags", "variables"), [(["--api-key", "sesame"], {}), ([], {"CUSHARE_API_KEY": "sesame"})])
def test_a_key_guards_every_route_but_those_for_monitors(flags, variables):
    with serving("--model", TINY, *flags, **variables) as server:
        for wrong in ("", "sesame", "Bearer ", "Bearer sesam", "Bearer sesame2", "Basic sesame"):
            assert server.post("/embed", {"inputs": "a"}, {"Authorization": wrong})[0] == 401
        assert server.post("/v1/embeddings", {"input": "a"})[1]["error"]["code"] == "invalid_api_key"
        assert server.get("/info")[0] == server.get("/v1/models")[0] == 401
        for right in ("Bearer sesame", "bearer sesame"):
            assert server.post("/embed", {"inputs": "a"}, {"Authorization": right})[0] == 200
        assert server.get("/health")[0] == 200 and server.metric("http_responses_total", status="401") == 9
        assert "sesame" not in server.log


def test_a_flag_cuts_long_texts_unless_the_call_forbids_it(tiny):
    with serving("--model", TINY, "--truncate") as server:
        answer = server.answer("/v1/embeddings", input=TOO_LONG)
        close(answer["data"][0]["embedding"], tiny.embed(TOO_LONG, truncate=True))
        assert answer["usage"]["total_tokens"] == tiny.max_tokens
        assert server.post("/embed", {"inputs": TOO_LONG, "truncate": False})[0] == 413


def test_a_flag_allows_token_ids_which_are_checked_and_never_cut(tiny):
    texts = ["tea", "the train", "is late"]
    ids = [[int(each) for each in tiny.tokenize(text)] for text in texts]
    with serving("--model", TINY, "--allow-token-ids", "--truncate") as server:
        close(server.answer("/embed", inputs=ids[0], normalize=False), tiny.embed(texts[:1]))
        close(server.answer("/embed", inputs=[ids[0], texts[1], ids[2]], normalize=False), tiny.embed(texts))
        for bad, complaint in [([], "no token ids"), ([2**31], "have no row"), ([1] * 9999, "never cut")]:
            status, error = server.post("/v1/embeddings", {"input": [ids[0], bad]})
            assert status == 400 and "text 1 " in error["error"]["message"] and complaint in error["error"]["message"]


def test_a_models_own_flags_follow_it_and_its_name_stays_text():
    name = 'a "name"\\ with\nmarks'
    with serving("--model", TINY, "--model", TINY, "--name", name, "--pooling", "cls", "--max-tokens", "9") as server:
        first, second = server.get("/info")[1]["models"]
        assert (first["model_id"], first["model_type"]["embedding"]["pooling"]) == (str(TINY), "mean")
        assert (second["model_type"]["embedding"]["pooling"], second["max_input_length"]) == ("cls", 9)
        assert server.answer("/v1/embeddings", input="a", model=name)["model"] == name
        assert server.metric("requests_total", model=name) == 1


def test_two_devices_serve_one_model(tiny):
    texts = [f"text {number}" for number in range(500)]
    with serving("--model", TINY) as one, serving("--model", TINY, "--devices", "0,1") as two:
        close(two.answer("/embed", inputs=texts, normalize=False), tiny.embed(texts))
        assert two.metric("pinned_bytes") == 2 * one.metric("pinned_bytes") > 0


def test_after_a_fault_on_the_gpu_health_and_callers_get_503():
    with serving("--model", TINY, program=[sys.executable, "-c", WITH_A_FAULT]) as server:
        server.answer("/embed", inputs="a")
        server.process.stdin.close()
        wait_until(lambda: server.get("/health")[0] == 503)
        assert "restart the process" in server.get("/health")[1]["reason"]
        status, error = server.post("/embed", {"inputs": "a"})
        assert (status, error["error_type"]) == (503, "Unhealthy")
        assert server.metric("requests_total") == 1


def refusal(*flags):
    result = subprocess.run([*PROGRAM, "serve", "--port=0", *flags], capture_output=True, text=True, timeout=60)
    assert result.returncode in (1, 2) and "Traceback" not in result.stderr and "panicked" not in result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--model", "/no/such/folder"], "/no/such/folder"),
        (["--model", FOLDERS / "classify_tokens"], "classifies tokens"),
        (["--model", TINY, "--model", TINY], "two models are called"),
        (["--model", "a", "--model", "b", "--name", "c", "--name", "d"], "after its own --model"),
        (["--model", TINY, "--devices", "7"], "device 7"),
        (["--api-key", ""], "--api-key"),
        (["--max-waiting", "0"], "--max-waiting"),
        (["--client-timeout", "nan"], "number of seconds"),
    ],
)
def test_bad_options_end_it_with_their_cause(flags, complaint):
    assert complaint in refusal(*flags)


def test_a_port_that_is_taken_is_found_before_the_model_is_looked_for(server):
    command = [*PROGRAM, "serve", "--model", "/no/such/folder", "--port", str(server.port)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "cannot listen" in result.stderr
