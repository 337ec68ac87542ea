"""The examples and the pages about other libraries. ci/test-examples installs what they need."""

import ast
import importlib
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cushare
from encoder_answers import MODELS, assert_close
from support import ROOT, python, same, samples, wait_until, with_release
from test_encoder_sharing import TEXTS

EXAMPLES = ROOT / "examples/python"


def test_a_pipeline_per_device_uses_every_device():
    result = python(EXAMPLES / "per_device.py")
    assert result.returncode == 0, result.stderr
    served = [int(count) for count in re.findall(r"device \d+ served (\d+)", result.stdout)]
    assert len(served) == len(cushare.devices()) and min(served) > 0 and sum(served) == 64
    assert "all 64 results are right" in result.stdout


def test_threads_that_wait_for_a_device_share_packs(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("per_device")
    requests = [np.arange(count, dtype=np.float32) for count in range(1, 17)]
    with example.make_pipeline(0) as pipeline, ThreadPoolExecutor(1) as thread:
        with ExitStack() as leases:
            for _ in range(example.LANES):
                leases.enter_context(pipeline.acquire(requests[0], requests[0]))
            results = thread.submit(example.serve_all, [pipeline], requests)
            wait_until(lambda: pipeline.metrics().waiting == 16)
        for request, result in zip(requests, results.result(), strict=True):
            same(result, request * request)
        assert (pipeline.metrics().requests, pipeline.metrics().packs) == (16, 2)


def with_local_ray(home, *arguments):
    # Without this file Ray asks the clouds' metadata services where it is, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # A short path, since sockets go in it.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        # Usage statistics are off, which also stops Ray Data from querying a Prometheus server.
        local = {"HOME": str(home), "RAY_TMPDIR": folder, "RAY_ADDRESS": "local", "RAY_USAGE_STATS_ENABLED": "0"}
        # Despite its name, this keeps Ray on the loopback address on every system.
        result = python(*arguments, cwd=EXAMPLES, seconds=400, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", **local)
    assert result.returncode == 0, result.stderr


@pytest.mark.simulator
@pytest.mark.timeout(420)  # Ray Data starts a dozen processes, which is slow on a small, busy machine.
def test_ray_data_gives_each_row_the_vector_of_its_own_text(tmp_path):
    model, documents, index = MODELS / "folders/prompt_not_asked_for", tmp_path / "documents", tmp_path / "index"
    texts = [*TEXTS, "", "thé " * 1000]
    documents.mkdir()
    for part in range(4):
        ids = range(part, len(texts), 4)
        pq.write_table(pa.table({"id": ids, "text": texts[part::4]}), documents / f"{part}.parquet")

    with_local_ray(tmp_path, "ray_index.py", documents, index, "--model", model, "--gpus", "2")

    rows = pq.read_table(index).sort_by("id")
    assert rows["text"].to_pylist() == texts
    with cushare.Encoder(model, truncate=True) as encoder:
        assert rows["embedding"].type == pa.list_(pa.float32(), encoder.dimensions)
        assert_close(np.float32(rows["embedding"].to_pylist()), encoder.embed(texts, prompt="passage: "))


@pytest.mark.gpu
@pytest.mark.parametrize("page", with_release("pytorch.md"))
def test_the_samples_of_the_pytorch_page_run_in_order(page, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "samples.py").write_text("\n".join(samples(page)))
    result = python("samples.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.simulator
def test_cushare_torch_says_when_pytorch_has_no_gpu():
    hide = "import torch; torch.cuda.is_available = lambda: False"
    result = python("-c", f"{hide}; import cushare.torch; cushare.torch.pipeline(torch.neg)")
    assert "NoDeviceError: PyTorch sees no GPU" in result.stderr


@pytest.mark.parametrize(("page", "mark"), [("pytorch.md", "# Needs a GPU"), ("tensorrt.md", "# Not run.")])
def test_samples_that_ci_cannot_run_parse_and_say_so(page, mark):
    for sample in samples(f"docs/{page}"):
        assert sample.startswith(mark) and ast.parse(sample).body
