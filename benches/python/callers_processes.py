"""Gives each subject a process of its own, so that none inherits another's memory, caches or failure.

All the processes start together, and then run one at a time.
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
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cushare
import measure
from callers_load import Expected, Job, Options

# Seconds after which a process is taken to hang, beyond those that it was asked to measure for.
PATIENCE = 150


@dataclasses.dataclass(frozen=True)
class Subject:
    name: str
    module: str
    function: str
    workload: str = "callers-{model}"
    models: tuple[str, ...] = ("minilm", "base")
    needs_gpu: bool = False
    libraries: tuple[str, ...] = ("torch", "transformers")


def is_available(subject: Subject) -> bool:
    if subject.needs_gpu and measure.is_simulated():
        measure.not_run(subject.name, "it needs a real GPU")
        return False
    for library in subject.libraries:
        if importlib.util.find_spec(library) is None:
            measure.not_run(subject.name, f"it needs the package {library}")
            return False
    return True


def choose_jobs(subjects: list[Subject], options: Options, folder: Path = Path()) -> list[tuple[Subject, Job]]:
    chosen = []
    for model in [*dict.fromkeys(options.models), ""]:
        for subject in subjects:
            job = Job(subject.workload.format(model=model), subject.name, model, options, folder=folder)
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


def run_jobs(jobs: list[tuple[Subject, Job]], options: Options, set_up: Sequence[Callable[[], None]] = ()) -> int:
    """Each of `set_up` runs in a process of its own before any job. Returns the status to exit with."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    measuring = options.seconds * (options.repeats + 4) * len(options.tasks + options.blocking)
    start = time.monotonic()
    failed = False

    with ExitStack() as stack:

        def new_process() -> ProcessPoolExecutor:
            process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            # Exiting takes PyTorch seconds, so all do it at once.
            stack.callback(process.shutdown, wait=False)
            return process

        steps = [new_process().submit(watched, PATIENCE, step) for step in set_up]
        models = {job.model for _, job in jobs if job.model}
        expected = {model: new_process().submit(watched, PATIENCE, single_results, model) for model in models}
        processes = [new_process() for _ in jobs]
        prepared = [
            process.submit(watched, PATIENCE, prepare, subject, job)
            for process, (subject, job) in zip(processes, jobs, strict=True)
        ]
        for future in [*expected.values(), *prepared]:
            future.exception()
        for step in steps:
            if error := step.exception():
                print(f"error: set-up failed:\n{''.join(traceback.format_exception(error))}", file=sys.stderr)
                failed = True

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
