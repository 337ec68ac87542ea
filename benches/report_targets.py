"""The ratios that the project holds itself to. Both sides of each come from the same run."""

import fnmatch
import operator
from dataclasses import dataclass

from report_figures import Figure, Results

BOUNDS = {"at least": operator.ge, "above": operator.gt, "at most": operator.le, "below": operator.lt}


@dataclass(frozen=True)
class Side:
    """The best figure of some subjects, at one thread count or else at any."""

    workload: str
    subjects: str
    """Patterns, separated by spaces. Each must have been measured, or the best may be missing."""
    threads: int | None = None

    def best(self, results: Results) -> Figure | None:
        figures = [
            figure
            for figure in results.figures
            if figure.workload == self.workload and self.threads in (None, figure.threads)
        ]
        matches = [
            [figure for figure in figures if fnmatch.fnmatchcase(figure.subject, pattern)]
            for pattern in self.subjects.split()
        ]
        if not all(matches):
            return None
        found = (figure for match in matches for figure in match)
        return max(found, key=lambda figure: figure.median if figure.threads else -figure.median)


@dataclass(frozen=True)
class Target:
    title: str
    ours: Side
    rival: Side | None
    """With none, the bound is on our own figure."""
    bound: str
    ratio: float
    quantity: str | None = None
    """What is compared, if it is not the median."""


def _dense(language: str, ratio: float) -> Target:
    ours = Side("dense", f"cushare-{language.lower()}", 8)
    return Target(f"dense, {language}", ours, Side("dense", "bare-graph", 8), "at least", ratio)


def _call(title: str, kind: str, rival: str, bound: str, ratio: float) -> Target:
    return Target(f"{title}, Python", Side(f"call:{kind}", "cushare-python"), Side(f"call:{kind}", rival), bound, ratio)


def _callers(model: str, title: str, lead: float, share: float) -> list[Target]:
    ours = Side(f"callers-{model}", "cushare", 256)
    padded = Side(ours.workload, _PADDED, 256)
    packs = Side(ours.workload, _PACKS, 256)
    return [
        Target(f"{title}, 256 tasks, against the best padded batcher", ours, padded, "at least", lead),
        Target(f"{title}, 256 tasks, against ready-made packs", ours, packs, "at least", share),
    ]


def _few_callers(model: str, title: str) -> list[Target]:
    found = []
    for tasks, counted in {1: "1 task", 8: "8 tasks"}.items():
        ours = Side(f"callers-{model}", "cushare", tasks)
        padded = Side(ours.workload, _PADDED, tasks)
        case = f"{title}, {counted}, against the best padded batcher"
        found.append(Target(case, ours, padded, "at least", 1))
        found.append(Target(f"{case}, p99 in µs", ours, padded, "at most", 1, "p99_us"))
    return found


def _minilm(subject: str, callers: int) -> Side:
    return Side("callers-minilm", subject, callers)


def _warm_up(title: str, ratio: float, quantity: str) -> Target:
    return Target(title, _minilm("cushare", 256), _minilm("unpacked-lanes", 256), "at most", ratio, quantity)


def _waiting(title: str, subject: str) -> Target:
    return Target(title, Side("callers-waiting", subject, 8), None, "at most", 0.5, "cpu_cores")


_PADDED = "padded-graphs*"
_PACKS = "ready-packs*"
_FIXED = [
    *_callers("minilm", "MiniLM", 3.5, 0.75),
    Target(
        "MiniLM, 64 threads, against ready-made packs",
        _minilm("cushare-threads", 64),
        _minilm(_PACKS, 64),
        "at least",
        0.6,
    ),
    *_callers("base", "BERT-base", 2.7, 0.9),
    *_few_callers("minilm", "MiniLM"),
    *_few_callers("base", "BERT-base"),
    Target(
        "MiniLM, a lone `run_async` against a lone `run`, p50 in µs",
        _minilm("cushare", 1),
        _minilm("cushare-threads", 1),
        "at most",
        1.3,
        "p50_us",
    ),
    _warm_up("MiniLM, seconds of warm-up, against unpacked lanes", 0.2, "warm_up_seconds"),
    _warm_up("MiniLM, MiB of device memory, against unpacked lanes", 0.5, "device_MiB"),
    Target(
        "MiniLM, the first 2,000 requests, against the eager padded batcher",
        Side("callers-minilm-cold", "cushare", 64),
        Side("callers-minilm-cold", "padded-eager", 64),
        "at least",
        1,
    ),
    _waiting("CPU cores of 8 threads that wait on 100 ms kernels", "cushare"),
    _waiting("the same with no declared arrays", "cushare-undeclared"),
    Target(
        "an ordinary ONNX export, 8 threads, against one session",
        Side("onnx-ordinary", "cushare-python", 8),
        Side("onnx-ordinary", "one-session", 8),
        "at least",
        3,
    ),
    _dense("Rust", 1.0),
    _dense("Kotlin", 0.8),
    _dense("Swift", 0.8),
    _dense("Python", 0.7),
    Target(
        "dense, Python, against the best Python rival",
        Side("dense", "cushare-python", 8),
        Side("dense", "cupy-* cuda-core-*"),
        "at least",
        2.2,
    ),
    Target(
        "dense, packed",
        Side("dense-batched", "cushare-rust-packed", 8),
        Side("dense-batched", "bare-padded-16", 8),
        "at least",
        1.8,
    ),
    _call("`with ctx:`", "context", "cupy", "at most", 0.6),
    _call("`with stream:`", "stream", "cupy", "at most", 1),
    _call("launch", "launch", "bare-driver", "at most", 1.2),
    _call("launch", "launch", "cuda-core", "below", 1),
    _call("allocate and free", "alloc", "cupy", "at most", 1),
]


def targets(results: Results) -> list[Target]:
    """Under stress, graphs must keep up with no graphs at every thread count that was measured."""
    stressed = []
    for workload in ("many-shapes", "many-callers"):
        counts = sorted({figure.threads or 0 for figure in results.figures if figure.workload == workload})
        for threads in counts or [0]:
            ours, rival = (Side(workload, subject, threads) for subject in ("cushare-graphs", "cushare-direct"))
            stressed.append(Target(workload.replace("-", " "), ours, rival, "at least", 1))
    return _FIXED + stressed
