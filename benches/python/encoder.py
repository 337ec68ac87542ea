"""The Encoder beside its rivals, in one run. It prints a line of JSON for each figure, and then a table of ratios.

The parts are `lists` (with the library kernels and the floor), `calls` (with the padded batcher, and the other
languages), `sentence-transformers`, `server` (with the released example service) and `profile`. A missed target is
only reported.
"""

import argparse
import importlib
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import encoder_cushare
import encoder_server
import encoder_workload
import measure
from encoder_workload import Figure, Workload

PARTS = ["lists", "calls", "sentence-transformers", "server", "profile"]
LANGUAGES = ("python", "rust", "kotlin", "swift")
OURS = (*LANGUAGES, "server")


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--tokenizer", type=Path, required=True, help="all-MiniLM-L6-v2's tokenizer.json")
    add("--bundle", type=Path, help="a GPU bundle, whose other languages and server are measured too")
    add(
        "--models", nargs="+", choices=["minilm", "base"], default=["minilm", "base"], help="the shapes of model (both)"
    )
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="what to measure (all)")
    add("--no-rivals", action="store_true", help="measure only the Encoder")
    add("--texts", type=int, default=100_000, help="the length of a list (%(default)s)")
    add("--callers", type=measure.positive_numbers, default=[1, 8, 256], help="counts of callers (1,8,256)")
    add("--scale", type=int, default=1, help="also measure the first model with this many times the texts and callers")
    add("--seconds", type=float, default=1, help="the length of a figure for calls, or for library kernels (1)")
    add("--repeats", type=int, default=3, help="repeats of a list (3)")
    return parser.parse_args()


def call_in_module(module: str, function: str, *arguments: object) -> Any:
    return getattr(importlib.import_module(module), function)(*arguments)


def print_ratios(figures: list[Figure]) -> None:
    print("\n| Model | Case | From | A second | p50, µs | p99, µs | Against |\n|---|---|---|---|---|---|---|")
    for own in (figure for figure in figures if figure.subject in OURS):
        rivals = [
            each for each in figures if (each.model, each.case) == (own.model, own.case) and each.subject not in OURS
        ]
        ratios = [f"{own.per_second / rival.per_second:.2f} of {rival.subject}" for rival in rivals]
        if own.case == "1 callers":
            ratios += [f"{own.p50_us / rival.p50_us:.2f} of its p50" for rival in rivals if own.p50_us and rival.p50_us]
        numbers = [f"{number:,.0f}" if number else "" for number in (own.per_second, own.p50_us, own.p99_us)]
        print("|", " | ".join([own.model, own.case, own.subject, *numbers, ", ".join(ratios)]), "|")


def measure_all(options: argparse.Namespace, folder: Path, rivals: ProcessPoolExecutor) -> list[Figure]:
    figures: list[Figure] = []

    def note(function: Callable[..., list[Figure]], *arguments: object) -> None:
        for figure in function(*arguments):
            print(figure, flush=True)
            figures.append(figure)

    def in_rivals(module: str, function: str, *arguments: object) -> Any:
        return rivals.submit(call_in_module, module, function, *arguments).result()

    def note_rival(*call: object) -> None:
        if not options.no_rivals:
            note(in_rivals, *call)

    workloads = [Workload(folder, model, options.texts, options.seconds, options.repeats) for model in options.models]
    encoder_workload.write_texts(workloads[0], options.tokenizer)
    programs = [options.bundle / language / "bench" for language in LANGUAGES[1:]] if options.bundle else []
    tools = options.bundle / "server" if options.bundle else None
    for workload in workloads:
        scale = options.scale if workload is workloads[0] else 1
        in_rivals("encoder_rivals", "write_model", workload, options.tokenizer)
        if "lists" in options.parts:
            note(encoder_cushare.lists, workload, scale)
            if not measure.is_simulated():
                note_rival("encoder_library", "measure", workload)
        if "calls" in options.parts:
            callers = sorted({*options.callers, scale * max(options.callers)})
            note(encoder_cushare.calls, workload, callers)
            for program in filter(Path.exists, programs):
                note(encoder_cushare.another_language, workload, program, callers)
            note_rival("encoder_rivals", "padded_batcher", workload, options.callers)
        if "sentence-transformers" in options.parts:
            note_rival("encoder_rivals", "sentence_transformers_in_float16", workload)
        if "server" in options.parts and tools and tools.exists() and workload is workloads[0]:
            note(encoder_server.ours, workload, tools)
            if not options.no_rivals:
                note(encoder_server.released_example, workload, tools)
    # The profiler slows whatever its process runs afterwards.
    if "profile" in options.parts and not measure.is_simulated():
        for workload in workloads:
            note(in_rivals, "encoder_profile", "measure", workload)
    return figures


def main() -> int:
    options = read_options()
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1", HF_HUB_OFFLINE="1")
    # PyTorch gets a process of its own, so that the Encoder is measured as users have it: alone.
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as rivals,
    ):
        print_ratios(measure_all(options, Path(folder), rivals))
    return 0


if __name__ == "__main__":
    sys.exit(main())
