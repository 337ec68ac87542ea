"""The file of the ONNX workload, and the two subjects that serve it."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

import callers_model
import cushare
from callers_load import Ids, Job, Traffic, repeat
from callers_model import DEVICE, MAX_TOKENS, Meter

FILE_NAME = "model.onnx"


class _MeanState(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        states: torch.Tensor = self.model(input_ids).last_hidden_state
        return states.mean(1, dtype=torch.float32)


def write_file(model: str, folder: Path) -> None:
    """It takes no mask, since each request runs alone."""
    torch.onnx.export(
        _MeanState(callers_model.build(model).cpu()).eval(),
        (torch.ones(2, 9, dtype=torch.int64),),
        folder / FILE_NAME,
        output_names=["mean_state"],
        dynamic_shapes={"input_ids": {0: "batch", 1: "tokens"}},
        external_data=False,
        verbose=False,
    )


def _traffic(job: Job) -> Traffic:
    return Traffic([ids.astype(np.int64)[None] for ids in callers_model.requests()], job.expected)


def _lengths_from_longest() -> list[int]:
    return sorted(set(map(len, callers_model.requests())), reverse=True)


def from_onnx(job: Job) -> None:
    (threads,) = job.options.blocking
    lengths = _lengths_from_longest()
    out = np.empty((1, callers_model.load(job.model).config.hidden_size), np.float32)
    meter = Meter(job)
    with meter.warming_up():
        pipeline = cushare.Pipeline.from_onnx(
            cushare.Context.primary(0),
            job.folder / FILE_NAME,
            lanes=threads,
            max_sizes={"batch": 1, "tokens": MAX_TOKENS},
            max_graphs=len(lengths),
        )
        for length in lengths:
            pipeline.warm_up(np.ones((1, length), np.int64), out)
        traffic = _traffic(job)
        one_round = functools.partial(traffic.from_threads, lambda ids: pipeline.run(ids)[0], threads)
        # Each graph's first real request is also run directly, to compare the two. Rare lengths take seconds to come.
        one_round(job.options.seconds if DEVICE == "cpu" else 4.0)

    with pipeline:
        rounds = repeat(job.options, one_round)
        stats = pipeline.stats()
        refusal = {"no_graph_because": stats.last_capture_failure} if stats.last_capture_failure else {}
        meter.report(threads, traffic, rounds, "", graphs=stats.graphs, **refusal)


def one_session(job: Job) -> None:
    (threads,) = job.options.blocking
    provider = "CUDAExecutionProvider" if DEVICE == "cuda" else "CPUExecutionProvider"
    meter = Meter(job)
    with meter.warming_up():
        session = onnxruntime.InferenceSession(job.folder / FILE_NAME, providers=[provider])
        if session.get_providers()[0] != provider:
            raise RuntimeError(f"ONNX Runtime did not start its {provider}")
        session.disable_fallback()
        for length in _lengths_from_longest():
            session.run(None, {"input_ids": np.ones((1, length), np.int64)})

    def run(ids: Ids) -> Any:
        return session.run(None, {"input_ids": ids})[0][0]

    traffic = _traffic(job)
    rounds = repeat(job.options, functools.partial(traffic.from_threads, run, threads))
    meter.report(threads, traffic, rounds)
