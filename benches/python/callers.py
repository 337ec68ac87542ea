"""Independent callers, each with one request in flight, on an unchanged Hugging Face BERT in fp16.

The workloads are callers-minilm and callers-base, callers-minilm-cold for the first requests with no warm-up, and
callers-waiting for threads that wait on long kernels. To get ratios, save the output and give it to benches/run --from.

Each subject has a process of its own, so that none inherits another's memory, caches or failure. All the processes
start together, and then run one at a time.
"""

import dataclasses
import faulthandler
import importlib
import importlib.util
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

import cushare
import measure
from callers_load import Expected, Job, Options

MODELS = ["minilm", "base"]
# Seconds after which a process is taken to hang, beyond those that it was asked to measure for.
PATIENCE = 150


@dataclasses.dataclass(frozen=True)
class Subject:
    name: str
    module: str
    function: str
    workload: str = "callers-{model}"
    models: tuple[str, ...] = tuple(MODELS)
    needs_gpu: bool = False
    libraries: tuple[str, ...] = ("torch", "transformers")


COLD = "callers-{model}-cold"
SUBJECTS = [
    Subject("cushare", "callers_cushare", "declared"),
    Subject("padded-graphs", "callers_padded", "graphs", needs_gpu=True),
    Subject("ready-packs", "callers_cushare", "ready_packs", needs_gpu=True),
    Subject("ready-packs-library", "callers_cushare", "ready_packs_of_library", needs_gpu=True),
    Subject("cushare", "callers_cushare", "cold", COLD, ("minilm",)),
    Subject("padded-eager", "callers_padded", "cold", COLD, ("minilm",)),
    Subject("padded-eager", "callers_padded", "eager"),
    Subject("padded-graphs-cudnn", "callers_padded", "graphs_with_cudnn", needs_gpu=True),
    Subject("batched", "callers_padded", "batched", needs_gpu=True, libraries=("torch", "transformers", "batched")),
    Subject("unpacked-lanes", "callers_cushare", "unpacked_lanes", models=("minilm",), needs_gpu=True),
    Subject("cushare", "callers_waiting", "wait", "callers-waiting", models=("",), libraries=()),
]


def read_options() -> Options:
    names = list(dict.fromkeys(subject.name for subject in SUBJECTS))
    parser = measure.parser(__doc__, seconds=0.3)
    parser.epilog = f"The subjects are {', '.join(names)}. --threads has no effect here."
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=MODELS, help="the shapes of model (both)")
    add("--without", nargs="+", choices=names, default=[], metavar="SUBJECT", help="subjects to leave out")
    add("--tasks", type=measure.positive_numbers, default=[1, 8, 64, 256], help="counts of asyncio tasks (1,8,64,256)")
    add("--blocking", type=measure.positive_numbers, default=[1, 64], help="counts of threads that call run (1,64)")
    return Options(**vars(parser.parse_args()))


def is_available(subject: Subject) -> bool:
    if subject.needs_gpu and measure.is_simulated():
        measure.not_run(subject.name, "it needs a real GPU")
        return False
    for library in subject.libraries:
        if importlib.util.find_spec(library) is None:
            measure.not_run(subject.name, f"it needs the package {library}")
            return False
    return True


def choose_jobs(options: Options) -> list[tuple[Subject, Job]]:
    chosen = []
    for model in [*dict.fromkeys(options.models), ""]:
        for subject in SUBJECTS:
            job = Job(subject.workload.format(model=model), subject.name, model, options)
            wanted = options.wants(job.workload, job.subject) and job.subject not in options.without
            if model in subject.models and wanted and is_available(subject):
                chosen.append((subject, job))
    return chosen


def watched(seconds: float, function: Callable[..., Any], *arguments: object) -> Any:
    """If the call hangs, this prints every thread's stack and ends the process."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        return function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()


def prepare(subject: Subject, job: Job) -> None:
    importlib.import_module(subject.module)
    if job.model:
        importlib.import_module("callers_model").load(job.model)


def single_results(model: str) -> Expected:
    results: Expected = importlib.import_module("callers_model").single_results(model)
    return results


def run(subject: Subject, job: Job) -> None:
    getattr(importlib.import_module(subject.module), subject.function)(job)
    # Memory is read for the whole device, so none may come free during the next subject's turn.
    cushare.drain()


def main() -> int:
    options = read_options()
    os.environ.setdefault("DO_NOT_TRACK", "1")
    jobs = choose_jobs(options)
    if not jobs:
        measure.not_run("the callers workload", "none of its subjects is left")
    measuring = options.seconds * (options.repeats + 4) * len(options.tasks + options.blocking)
    start = time.monotonic()
    failed = False

    with ExitStack() as stack:

        def new_process() -> ProcessPoolExecutor:
            process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            # Exiting takes PyTorch seconds, so all do it at once.
            stack.callback(process.shutdown, wait=False)
            return process

        models = {job.model for _, job in jobs if job.model}
        expected = {model: new_process().submit(watched, PATIENCE, single_results, model) for model in models}
        processes = [new_process() for _ in jobs]
        prepared = [
            process.submit(watched, PATIENCE, prepare, subject, job)
            for process, (subject, job) in zip(processes, jobs, strict=True)
        ]
        for future in [*expected.values(), *prepared]:
            future.exception()

        for (subject, job), process, ready in zip(jobs, processes, prepared, strict=True):
            print(f"{time.monotonic() - start:.0f} s: {job.workload}, {job.subject}", file=sys.stderr, flush=True)
            try:
                ready.result()
                if job.model:
                    job = dataclasses.replace(job, expected=expected[job.model].result())
                process.submit(watched, PATIENCE + measuring, run, subject, job).result()
            except Exception:
                print(f"error: {job.workload}, {job.subject} failed:\n{traceback.format_exc()}", file=sys.stderr)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
