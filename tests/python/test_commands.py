"""`python -m cushare`, the code in the docs, the soak and the benchmarks."""

import json
import re
import shutil

import pytest

import driver
import soak
from support import KERNELS, ROOT, no_hub, python, samples, with_release

NEEDS_A_GPU = "# Needs a GPU"
# test_onnx_real.py runs these.
NEEDS_A_MODEL = "# Needs ONNX Runtime"
# test_langchain.py runs this.
NEEDS_LANGCHAIN = "# Needs LangChain"
NEEDS_THE_HUB = "# Downloads"
needs_the_hub = pytest.mark.skipif(not driver.SIMULATED, reason="it is not run on a GPU machine: it downloads a model")


@needs_the_hub
def test_the_demo_searches_and_checks_every_vector():
    result = python("-m", "cushare", "demo", "--threads", "2", "--requests", "3")
    assert result.returncode == 0, result.stderr
    for query, best in [("wifi", "Restart the router"), ("dog", "Our puppy"), ("inflation", "The central bank")]:
        assert re.search(rf"{query}.*\n +0\.\d\d  {best}", result.stdout)
    assert re.search(r"match the list's +6 of 6", result.stdout) and "runs on the CPU" in result.stdout


@needs_the_hub
def test_the_demo_fails_on_wrong_vectors():
    result = python("-c", "from cushare import _demo; _demo.LEAST_COSINE = 1.1; exit(_demo.run(1, 2))")
    assert result.returncode == 1 and re.search(r"match the list's +0 of 2", result.stdout)


def test_with_no_network_the_demo_says_so_and_checks_a_kernel(tmp_path):
    result = python("-m", "cushare", "demo", "--threads", "2", "--requests", "3", **no_hub(tmp_path))
    assert result.returncode == 0 and "cannot be downloaded" in result.stdout, result.stderr
    assert re.search(r"match the CPU +6 of 6", result.stdout) and re.search(r"packs +[1-6],", result.stdout)
    assert ("not measured on the simulator" in result.stdout) == driver.SIMULATED


def test_the_demo_fails_on_wrong_results(tmp_path):
    sabotage = "from cushare import _demo, _dense; _dense.on_cpu = lambda request, _: request; exit(_demo.run(1, 2))"
    result = python("-c", sabotage, CUSHARE_DRIVER="sim", **no_hub(tmp_path))
    assert result.returncode == 1 and re.search(r"match the CPU +0 of 2", result.stdout)


def test_the_demo_never_replaces_a_chosen_driver():
    result = python("-m", "cushare", "demo", CUSHARE_DRIVER="/no/such/libcuda.so")
    assert result.returncode == 1 and "/no/such/libcuda.so" in result.stderr and "Traceback" not in result.stderr


def test_the_doctor_reports_each_topic():
    result = python("-m", "cushare", "doctor")
    assert result.returncode == 0, result.stdout
    topics = set(re.findall(r"^(\w+) +ok", result.stdout, re.MULTILINE))
    assert topics - {"onnxruntime"} == {"cushare", "driver", "devices", "nvrtc", "cache"}
    assert re.search(r"^onnxruntime ", result.stdout, re.MULTILINE)


def test_the_doctor_gives_a_remedy():
    result = python("-m", "cushare", "doctor", CUSHARE_DRIVER="/no/such/libcuda.so")
    assert result.returncode == 1
    assert re.search(r"^driver +PROBLEM .*\n +remedy +\S", result.stdout, re.MULTILINE)


PAGES = ["README.md", "tests/release/readme-kernel.md"]
for name in ("python.md", "kernels.md", "migrating.md", "testing.md"):
    PAGES += with_release(name)


@pytest.mark.parametrize("page", PAGES)
def test_the_samples_of_a_page_run_in_order(page, tmp_path):
    left_out = (NEEDS_A_MODEL, NEEDS_LANGCHAIN, NEEDS_A_GPU if driver.SIMULATED else NEEDS_THE_HUB)
    runnable = [sample for sample in samples(page) if not sample.startswith(left_out)]
    for library, module in {"PyTorch": "torch", "numba-cuda": "numba.cuda"}.items():
        if any(sample.startswith(f"{NEEDS_A_GPU}, and {library}") for sample in runnable):
            pytest.importorskip(module)
    (tmp_path / "samples.py").write_text("\n".join(runnable))
    shutil.copy(KERNELS, tmp_path)
    environment = {"CUSHARE_DRIVER": "sim"} if page.endswith("testing.md") else {}
    result = python("samples.py", cwd=tmp_path, **environment)
    assert result.returncode == 0, result.stderr


def test_a_short_soak():
    options = "--requests 96 --per-thread 4 --lanes 4 --batch 2 --allow-growth"
    result = python("soak.py", *options.split(), CUSHARE_DRIVER="sim")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout.splitlines()[-1])["checked"] == 96


def test_the_soak_sees_growth_only_after_warm_up():
    def host_growth(sizes):
        return soak.growth([dict.fromkeys(soak.SLACK_MIB, 0) | {"host_mib": size} for size in sizes])["host_mib"]

    assert host_growth([10, 500, 900, 900, 900, 900, 900, 900]) == 0
    assert host_growth([10, 500, 900, 920, 940, 960, 980, 1000]) == 80


def test_the_benchmarks_give_a_line_for_each_figure():
    options = (
        "--only dense,calls --subjects cushare-python,cushare-python-packed --threads 2 --seconds 0.05 --repeats 2"
    )
    result = python(ROOT / "benches/python", *options.split(), CUSHARE_DRIVER="sim")
    assert result.returncode == 0, result.stderr
    lines = {line["workload"]: line for line in map(json.loads, result.stdout.splitlines())}
    assert {"dense", "dense-batched", "call:context", "call:stream", "call:launch", "call:alloc"} <= set(lines)
    for line in lines.values():
        assert len(line.get("rps") or line["ns"]) == 2 and line["simulated"]
