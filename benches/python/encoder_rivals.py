"""The encoder benchmark's rivals, and the models' own answers. All of them need PyTorch."""

import contextlib
import io
import json
import shutil
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sentence_transformers
import torch
import transformers

import callers_model
import callers_padded
from callers_load import Job, Options
from callers_model import DEVICE
from encoder_workload import LONGEST, PASSAGES, QUERY, Figure, Workload, used_device_mib

CHECKED = {"list": 256, "long": 8}


def write_model(workload: Workload, tokenizer_file: Path) -> None:
    """Writes the embedder and the reranker, with their answers."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    network = callers_model.build(workload.model).float()
    with torch.device(DEVICE):
        reranker = transformers.BertForSequenceClassification(type(network.config)(**_sizes(network), num_labels=1))
    for folder, model in ((workload.embedder, network), (workload.reranker, reranker)):
        model.half().save_pretrained(folder)
        shutil.copy(tokenizer_file, folder / "tokenizer.json")
        settings = {"tokenizer_class": "BertTokenizer", "model_max_length": LONGEST}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))

    embedder = _embedder(workload, torch.float32)
    for case, count in CHECKED.items():
        np.save(workload.expected(case), embedder.encode(workload.read(case)[:count]))
    np.save(workload.expected("rerank"), _reranker(workload, torch.float32).predict(_pairs(workload)))


def _sizes(network: Any) -> dict[str, int]:
    names = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
    return {name: getattr(network.config, name) for name in names}


def _embedder(workload: Workload, dtype: torch.dtype) -> Any:
    return sentence_transformers.SentenceTransformer(str(workload.embedder), device=DEVICE).to(dtype)


def _reranker(workload: Workload, dtype: torch.dtype) -> Any:
    return sentence_transformers.CrossEncoder(str(workload.reranker), device=DEVICE).to(dtype)


def _pairs(workload: Workload) -> list[tuple[str, str]]:
    return [(QUERY, passage) for passage in workload.read("list")[:PASSAGES]]


def _median_time(work: Callable[[], object], repeats: int) -> tuple[float, float]:
    """The seconds of one call, and the cores that it uses."""
    times = []
    cpu_start = time.process_time()
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times), round((time.process_time() - cpu_start) / sum(times), 1)


def _best_batches(work: Callable[..., object], sizes: list[int], repeats: int) -> tuple[float, float, str]:
    """The seconds of one call at its best batch size, the cores that it uses, and that size."""
    return min((*_median_time(partial(work, batch_size=size), repeats), f"batches of {size}") for size in sizes)


def sentence_transformers_in_float16(workload: Workload) -> list[Figure]:
    torch.set_num_threads(torch.get_num_interop_threads())
    subject, before = "sentence-transformers", used_device_mib()
    embedder, texts = _embedder(workload, torch.float16), workload.read("list")[:4096]
    workload.check("list", embedder.encode(texts[:512], batch_size=128))
    seconds, cores, note = _best_batches(partial(embedder.encode, texts), [128, 512], 1)
    memory = used_device_mib() - before
    embedding = Figure(workload.model, "list", subject, len(texts) / seconds, None, None, cores, memory, note)

    reranker, pairs = _reranker(workload, torch.float16), _pairs(workload)
    workload.check_scores(reranker.predict(pairs))
    seconds, cores, note = _best_batches(partial(reranker.predict, pairs), [32, 50, 100], 7)
    return [embedding, Figure(workload.model, "rerank", subject, 1 / seconds, seconds * 1e6, None, cores, None, note)]


def padded_batcher(workload: Workload, callers: list[int]) -> list[Figure]:
    """The best rival of the callers workload, from ids of the same lengths, which checks its own results."""
    options = Options([], workload.seconds / 3, workload.repeats, None, None, [workload.model], [], callers, [])
    job = Job("callers", "padded", workload.model, options, callers_model.single_results(workload.model))
    with contextlib.redirect_stdout(io.StringIO()) as lines:
        (callers_padded.graphs_with_cudnn if DEVICE == "cuda" else callers_padded.eager)(job)
    figures = []
    for line in map(json.loads, lines.getvalue().splitlines()):
        measured = (
            statistics.median(line["rps"]),
            line["p50_us"],
            line["p99_us"],
            line["cpu_cores"],
            line["device_MiB"],
        )
        figures.append(
            Figure(workload.model, f"{line['callers']} callers", "padded batcher", *measured, line["settings"])
        )
    return figures
