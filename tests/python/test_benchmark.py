"""`benches/run`, on stand-in programs with known figures."""

import json
import re
import sys
from xml.etree import ElementTree

import pytest

from support import ROOT, python

BENCHES = ROOT / "benches"
SVG = "{http://www.w3.org/2000/svg}"


def rate(workload, subject, threads, *rps, **extra):
    return {"workload": workload, "subject": subject, "threads": threads, "rps": rps, "p50_us": 7, "p99_us": 90} | extra


def cost(kind, subject, *ns):
    return {"workload": f"call:{kind}", "subject": subject, "ns": ns}


FIGURES = {
    "rust": [
        rate("dense", "bare-graph", 8, 900, 1000, 4000),
        rate("dense", "bare-graph", 16, 2000),
        rate("dense", "cushare-rust", 8, 1100),
        rate("many-shapes", "cushare-graphs", 8, 300, graphs=256),
        rate("many-shapes", "cushare-direct", 8, 200),
        cost("launch", "bare-driver", 2000),
    ],
    "kotlin": [rate("dense", "cushare-kotlin", 8, 799)],
    "swift": [rate("dense", "cushare-swift", 8, 800)],
    "python": [
        rate("dense", "cushare-python", 8, 900),
        rate("dense", "cupy-graphs", 4, 450),
        rate("dense", "cupy-graphs", 8, 300),
        rate("dense", "cuda-core-streams", 1, 100),
        cost("launch", "cushare-python", 2200),
        cost("launch", "cuda-core", 2200),
    ],
}


class Bundle:
    def __init__(self, folder):
        self.folder, self.out = folder / "a bundle; $x", folder / "out"
        for language, figures in FIGURES.items():
            self.write(language, map(json.dumps, figures))

    def write(self, language, lines, code=0):
        program = self.folder / language / "bench"
        program.parent.mkdir(parents=True, exist_ok=True)
        note = "open(sys.argv[0] + '.arguments', 'w').write(' '.join(sys.argv[1:]))"
        program.write_text(f"#!{sys.executable}\nimport sys\n{note}\nprint(*{[*lines]!r}, sep='\\n')\nexit({code})\n")
        program.chmod(0o755)

    def arguments(self):
        return {path.parent.name: path.read_text() for path in self.folder.glob("*/bench.arguments")}

    def run(self, *arguments, driver=""):
        return python(BENCHES / "run", self.folder, "--out", self.out, *arguments, CUSHARE_DRIVER=driver)


@pytest.fixture
def bundle(tmp_path):
    return Bundle(tmp_path)


def rows(text, first):
    return [line[2:-2].split(" | ")[1:] for line in text.splitlines() if line.startswith(f"| {first} |")]


def test_figures_are_medians_and_ratios_use_the_right_rival(bundle):
    result = bundle.run()
    assert result.returncode == 0, result.stderr
    assert rows(result.stdout, "bare-graph")[0] == ["8", "1,000", "310%", "7", "90"]
    assert rows(result.stdout, "cushare-graphs") == [["8", "300", "0%", "7", "90", "256"]]
    assert rows(result.stdout, "dense, Python, against the best Python rival") == [
        ["900 (cushare-python, 8 threads)", "450 (cupy-graphs, 4 threads)", "2.00", "at least 2.2", "**missed**"]
    ]
    for case, expected in {
        "dense, Rust": [("1.10", "met")],
        "dense, Kotlin": [("0.80", "**missed**")],
        "dense, Swift": [("0.80", "met")],
        "launch, Python": [("1.10", "met"), ("1.00", "**missed**")],
        "many shapes": [("1.50", "met")],
        "many callers": [("", "not measured")],
    }.items():
        assert [(row[2], row[4]) for row in rows(result.stdout, case)] == expected


def test_a_missing_rival_is_never_replaced_by_a_weaker_one(bundle):
    bundle.write("python", [json.dumps(figure) for figure in FIGURES["python"] if "cupy" not in figure["subject"]])
    assert rows(bundle.run().stdout, "dense, Python, against the best Python rival")[0][-1] == "not measured"


def test_a_saved_run_gives_the_same_report(bundle, tmp_path):
    first = bundle.run("--chart")
    again = python(BENCHES / "run", "--chart", "--from", bundle.out / "figures.jsonl", "--out", tmp_path / "again")
    assert again.stdout == first.stdout == (bundle.out / "report.md").read_text()
    assert (tmp_path / "again/chart.svg").read_text() == (bundle.out / "chart.svg").read_text()


def test_two_runs_in_one_file_are_refused(bundle):
    bundle.run()
    saved = bundle.out / "figures.jsonl"
    saved.write_text(saved.read_text() * 2)
    result = python(BENCHES / "run", "--from", saved, "--out", bundle.out)
    assert result.returncode == 1 and "line 16: a second run" in result.stderr


def test_the_chart_has_a_bar_to_scale_for_each_subject_and_keeps_text_as_text(bundle):
    bundle.write("swift", [json.dumps(rate("dense", "<b>&|$x$", 8, 500))])
    assert rows(bundle.run("--chart").stdout, r"\<b>&\|$x$")
    chart = ElementTree.parse(bundle.out / "chart.svg")
    labels = [text.text for text in chart.iter(f"{SVG}text") if re.search(r", \d+ threads?$", text.text)]
    outlines = [path.get("d").split() for path in chart.iter(f"{SVG}path") if path.get("clip-path")]
    # A bar's outline is `M x y L x y ... z`, from its foot to its end and round.
    widths = [float(outline[4]) - float(outline[1]) for outline in outlines if outline[-1] == "z"]
    bars = dict(zip(labels, widths, strict=True))
    assert len(bars) == 7
    assert bars["bare-graph, 16 threads"] == pytest.approx(4 * bars["<b>&|$x$, 8 threads"], rel=0.01)


def test_each_program_gets_the_settings_and_only_its_own_workloads(bundle):
    timing = "--threads 1,8 --seconds 0.5 --repeats 2"
    assert bundle.run(*timing.split(), "--only", "many,callers").returncode == 0
    assert bundle.arguments() == {
        "rust": f"{timing} --only many-shapes,many-callers",
        "python": f"{timing} --only callers",
    }
    assert bundle.run(*timing.split(), "--languages", "swift").returncode == 0
    assert bundle.arguments()["swift"] == timing and "kotlin" not in bundle.arguments()


def test_the_simulator_meets_no_target(bundle):
    text = bundle.run("--chart", driver="sim").stdout
    assert "say nothing about a GPU" in text and "say nothing about a GPU" in (bundle.out / "chart.svg").read_text()
    assert rows(text, "dense, Rust")[0][-1] == "not judged" and "| met |" not in text


@pytest.mark.parametrize(
    ("line", "code", "complaint"),
    [
        ("a result is wrong", 3, "ended with code 3"),
        ('{"workload":"dense"', 0, "it is not JSON"),
        ('{"workload":"dense","subject":"x","rps":[1]}', 0, "it has no 'threads'"),
        (json.dumps(rate("dense", "x", 8, 0)), 0, "positive numbers"),
    ],
)
def test_a_failed_benchmark_fails_the_run_and_the_rest_are_reported(bundle, line, code, complaint):
    bundle.write("kotlin", [line], code)
    result = bundle.run()
    assert result.returncode == 1 and "Failed: the kotlin benchmark" in result.stdout and complaint in result.stdout
    assert rows(result.stdout, "dense, Swift")[0][-1] == "met"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--threads 1,0", "--threads"),
        ("--seconds nan", "--seconds"),
        ("--only dens", "choose from callers, dense"),
        ("--only callers --languages rust", "none of these"),
        ("", "swift/bench: run ci/gpu-bundle"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(bundle, arguments, complaint):
    (bundle.folder / "swift/bench").unlink()
    result = bundle.run(*arguments.split())
    assert result.returncode != 0 and complaint in result.stderr and "Traceback" not in result.stderr
    assert bundle.arguments() == {}


def callers(workload, subject, count, rps, **extra):
    return {"workload": f"callers-{workload}", "subject": subject, "callers": count, "rps": [rps]} | extra


CALLERS = [
    callers("minilm", "cushare", 1, 3000, p50_us=330, p99_us=500),
    callers("minilm", "cushare", 256, 80000, warm_up_seconds=3, device_MiB=1200),
    callers("minilm", "cushare-threads", 1, 3300, p50_us=300),
    callers("minilm", "cushare-threads", 64, 30000),
    callers("minilm", "padded-graphs", 1, 2000, p99_us=400),
    callers("minilm", "padded-graphs", 256, 20000),
    callers("minilm", "padded-graphs-cudnn", 256, 25000),
    callers("minilm", "ready-packs", 64, 60000),
    callers("minilm", "ready-packs", 256, 100000),
    callers("minilm", "unpacked-lanes", 256, 7000, warm_up_seconds=30, device_MiB=2000),
    callers("minilm-cold", "cushare", 64, 9000),
    callers("minilm-cold", "padded-eager", 64, 4500),
    callers("waiting", "cushare", 8, 80, cpu_cores=0.0),
    callers("waiting", "cushare-undeclared", 8, 80, cpu_cores=7.9),
]


def test_targets_for_callers_compare_rates_latencies_and_costs(bundle):
    bundle.write("python", map(json.dumps, CALLERS))
    text = bundle.run().stdout
    assert rows(text, "MiniLM, 256 tasks, against the best padded batcher")[0][:2] == [
        "80,000 (cushare, 256 callers)",
        "25,000 (padded-graphs-cudnn, 256 callers)",
    ]
    for case, expected in {
        "MiniLM, 256 tasks, against the best padded batcher": ("3.20", "**missed**"),
        "MiniLM, 256 tasks, against ready-made packs": ("0.80", "met"),
        "MiniLM, 64 threads, against ready-made packs": ("0.50", "**missed**"),
        "BERT-base, 256 tasks, against ready-made packs": ("", "not measured"),
        "MiniLM, 1 task, against the best padded batcher": ("1.50", "met"),
        "MiniLM, 1 task, against the best padded batcher, p99 in µs": ("1.25", "**missed**"),
        "MiniLM, a lone `run_async` against a lone `run`, p50 in µs": ("1.10", "met"),
        "MiniLM, seconds of warm-up, against unpacked lanes": ("0.10", "met"),
        "MiniLM, MiB of device memory, against unpacked lanes": ("0.60", "**missed**"),
        "MiniLM, the first 2,000 requests, against the eager padded batcher": ("2.00", "met"),
        "CPU cores of 8 threads that wait on 100 ms kernels": ("", "met"),
        "the same with no declared arrays": ("", "**missed**"),
    }.items():
        assert [(row[2], row[4]) for row in rows(text, case)] == [expected]


def test_the_chart_compares_subjects_at_the_same_count_of_callers(bundle):
    bundle.write("python", map(json.dumps, CALLERS))
    bundle.run("--chart", "--only", "callers")
    texts = [text.text for text in ElementTree.parse(bundle.out / "chart.svg").iter(f"{SVG}text")]
    title = texts.index("MiniLM, 64 callers")
    assert texts[title - 4 : title] == ["ready-packs, 64 callers", "cushare-threads, 64 callers", "60,000", "30,000"]
