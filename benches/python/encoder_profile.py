"""Where a full pack's time goes on the GPU, by PyTorch's profiler, which sees every kernel in the process."""

import json
from collections import defaultdict

import numpy as np
import torch

import cushare
from encoder_workload import Figure, Workload

FIRST_KERNEL = "embed"
TEXTS = 4096


def measure(workload: Workload) -> list[Figure]:
    """A figure for each kernel of a list's median pack. With one lane, kernels do not overlap."""
    texts, trace = workload.read("list")[:TEXTS], workload.folder / "trace.json"
    with cushare.Encoder(workload.embedder, lanes=1) as encoder:
        encoder.embed(texts)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
            workload.check("list", encoder.embed(texts))
    profiler.export_chrome_trace(str(trace))
    kernels = [event for event in json.loads(trace.read_text())["traceEvents"] if event.get("cat") == "kernel"]

    packs: list[list[tuple[str, float]]] = []
    for kernel in sorted(kernels, key=lambda kernel: kernel["ts"]):
        if kernel["name"] == FIRST_KERNEL:
            packs.append([])
        if packs:
            packs[-1].append((kernel["name"], kernel["dur"]))
    packs.sort(key=lambda pack: sum(micros for _, micros in pack))

    # The same product serves several steps of a layer, which are told apart by the kernel before each.
    steps: dict[str, list[float]] = defaultdict(list)
    previous = "the start"
    for name, micros in packs[len(packs) // 2]:
        steps[f"{name} after {previous}"].append(micros)
        previous = name
    return [
        Figure(workload.model, "profile", step, 0, float(np.median(times)), note=f"{len(times)} in a pack")
        for step, times in steps.items()
    ]
