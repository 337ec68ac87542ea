"""The callers benchmark's load, checks and rivals. ci/test-examples installs what they need."""

import asyncio
import importlib
import json
import math

import numpy as np
import pytest

import cushare
import driver
from support import ROOT, python

SCRIPTS = ROOT / "benches/python"
BRIEFLY = ["--models", "minilm", "--seconds", "0.02", "--repeats", "2", "--tasks", "1,8", "--blocking", "4"]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    # PyTorch leaves a context current on any thread that uses it.
    with cushare.preserve_context():
        yield importlib.import_module


def numbered(count):
    requests = [np.full(3, number, np.float32) for number in range(count)]
    return requests, dict(enumerate(requests))


def test_the_load_has_one_request_in_flight_for_each_task(script):
    in_flight = []
    most = 0

    async def echo(request):
        nonlocal most
        in_flight.append(request)
        most = max(most, len(in_flight))
        await asyncio.sleep(0)
        in_flight.pop()
        return request

    measured = script("callers_load").Traffic(*numbered(5)).from_tasks(lambda: echo, 7, requests=100)
    assert (most, measured.requests, len(measured.latencies)) == (7, 100, 100)


@pytest.mark.parametrize("spoil", [lambda x: x + 1, lambda x: x * np.nan, lambda x: x.astype("f2"), lambda x: x[None]])
def test_a_wrong_result_fails_its_subject(script, spoil):
    load = script("callers_load")

    async def submit(request):
        return spoil(request)

    with pytest.raises(load.WrongResult):
        load.Traffic(*numbered(5)).from_tasks(lambda: submit, 2, requests=5)
    with pytest.raises(load.WrongResult):
        load.Traffic(*numbered(5)).from_threads(spoil, 2, 0)


def test_a_pack_counts_and_is_checked_as_its_requests(script):
    load = script("callers_load")
    requests, expected = numbered(4)
    traffic = load.Traffic([np.stack(requests[:2]), np.stack(requests[2:])], expected, batch=2)
    assert traffic.from_threads(np.copy, 2, 0).requests == 4
    with pytest.raises(load.WrongResult):
        traffic.from_threads(np.flipud, 2, 0)


@pytest.mark.parametrize(
    ("batch_cost", "plan"), [(128, [(1, 512), (8, 24)]), (100_000, [(12, 512)]), (1, [(1, 512), (4, 24), (4, 16)])]
)
def test_the_padded_batcher_splits_a_group_where_that_saves_enough_padding(script, batch_cost, plan):
    padded = script("callers_padded")
    assert padded.split([500, 24, 20, 20, 17, 16, 9, 9, 4], padded.GRAPH_SHAPES, batch_cost) == plan


def test_the_padded_batcher_wastes_little_on_the_real_lengths(script):
    padded = script("callers_padded")
    lengths = sorted(map(int, (ROOT / "benches/ragged/rows.txt").read_text().split()[:256]), reverse=True)
    plan = padded.split(lengths, padded.GRAPH_SHAPES, 128)
    assert sum(lengths) < sum(map(math.prod, plan)) < 1.25 * sum(lengths)


@pytest.mark.skipif(not driver.SIMULATED, reason="on a GPU machine, the benchmark itself is run")
@pytest.mark.parametrize(
    ("workload", "figures"),
    [
        ("callers-minilm-cold", {"cushare": [64], "padded-eager": [64]}),
        ("callers-minilm", {"cushare": [1, 8], "cushare-threads": [4], "padded-eager": [1, 8]}),
        ("callers-waiting", {"cushare": [8], "cushare-undeclared": [8]}),
    ],
)
def test_each_subject_reports_its_figures(workload, figures):
    result = python(SCRIPTS / "callers.py", *BRIEFLY, "--only", workload, "--subjects", "cushare,padded-eager")
    assert result.returncode == 0, result.stderr
    reported = {}
    for figure in map(json.loads, result.stdout.splitlines()):
        assert figure["workload"] == workload and min(figure["rps"]) > 0 and figure["p50_us"] <= figure["p99_us"]
        reported.setdefault(figure["subject"], []).append(figure["callers"])
    assert reported == figures


@pytest.mark.skipif(not driver.SIMULATED, reason="on a GPU machine, the benchmark itself is run")
@pytest.mark.timeout(400)
def test_each_onnx_subject_reports_checked_figures():
    result = python(SCRIPTS / "onnx_callers.py", "--seconds", "0.02", "--repeats", "1", seconds=380)
    assert result.returncode == 0, result.stderr
    assert [json.loads(line)["subject"] for line in result.stdout.splitlines()] == ["cushare-python", "one-session"]


def test_a_broken_subject_fails_the_run_and_the_rest_are_reported():
    program = """if True:
        import callers
        callers.SUBJECTS.insert(0, callers.Subject("broken", "math", "sqrt", "callers-waiting", ("",), libraries=()))
        exit(callers.main())
    """
    result = python("-c", program, *BRIEFLY, "--only", "callers-waiting", cwd=SCRIPTS)
    assert result.returncode == 1 and "callers-waiting, broken failed" in result.stderr
    assert len(result.stdout.splitlines()) == 2
